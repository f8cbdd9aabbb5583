"""The colour of each cell, the same on the screen as in an exported picture."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_mmlbp.learn.grades import Status
from napari_mmlbp.review.shown import GREY, VIOLET, Shown

RAMP = ("#440154", "#3B528B", "#21918C", "#5EC962", "#FDE725")
"""Viridis at five points, for values from 0 to 1."""
_FAINTEST = 0.3


@dataclass(frozen=True)
class Look:
    """What the overlay shows."""

    mode: Literal["grade", "confidence", "probability"] = "grade"
    of_class: str | None = None
    """Whose probability."""
    threshold: float = 0.0
    """Cells of lower confidence are left clear."""
    opacity: float = 0.5
    visible: bool = True


def rgb(colour: str) -> np.ndarray:
    """`#RRGGBB` as three numbers from 0 to 1."""
    return np.frombuffer(bytes.fromhex(colour[1:7]), np.uint8) / 255


def cell_colours(shown: Shown, look: Look | None = None) -> np.ndarray:
    """`(cell, 4)` RGBA from 0 to 1, before `look.opacity`. Unfamiliar cells also get a slash."""
    look = look or Look()
    colours = np.ones((len(shown.grid), 4), np.float32)
    if look.mode == "confidence":
        colours[:, :3] = _ramp(shown.confidence)
    elif look.mode == "probability" and look.of_class in [each.name for each in shown.classes]:
        colours[:, :3] = _ramp(shown.probability(look.of_class))
    else:
        palette = np.array([rgb(each.colour) for each in shown.classes] + [rgb(GREY)])
        colours[:, :3] = palette[shown.grade]
        colours[:, 3] = _FAINTEST + (1 - _FAINTEST) * shown.confidence
        colours[shown.status == Status.UNCERTAIN] = *rgb(GREY), 1
        colours[shown.status == Status.UNFAMILIAR] = *rgb(VIOLET), 1
    colours[(shown.grade < 0) | (shown.confidence < look.threshold), 3] = 0
    return colours


def _ramp(values: np.ndarray) -> np.ndarray:
    stops, channels = np.linspace(0, 1, len(RAMP)), np.array([rgb(each) for each in RAMP]).T
    return np.stack([np.interp(values, stops, channel) for channel in channels], axis=1)
