"""The colour of each piece of tissue, the same on the screen as in an exported picture."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_mmlbp.review.shown import Shown

RAMP = ("#440154", "#3B528B", "#21918C", "#5EC962", "#FDE725")
"""Viridis at five points, for values from 0 to 1."""
_FAINTEST = 0.3
_TISSUE = "#00C853"


@dataclass(frozen=True)
class Look:
    """What the overlay shows."""

    mode: Literal["grade", "confidence", "probability", "tissue"] = "grade"
    of_class: str | None = None
    """Whose probability."""
    threshold: float = 0.0
    """Cells of lower confidence are left clear."""
    opacity: float = 0.5
    visible: bool = True


def rgb(colour: str) -> np.ndarray:
    """`#RRGGBB` as three numbers from 0 to 1."""
    return np.frombuffer(bytes.fromhex(colour[1:7]), np.uint8) / 255


def piece_colours(shown: Shown, look: Look | None = None) -> np.ndarray:
    """`(piece + 1, 4)` RGBA from 0 to 1, before `look.opacity`, for `shown.pieces_at`."""
    look, numbers = look or Look(), shown.piece_numbers
    probabilities = np.nan_to_num(shown.piece_probabilities)
    confidence, names = probabilities.max(axis=1, initial=0), [e.name for e in shown.classes]
    colours = np.ones((len(numbers), 4), np.float32)
    if look.mode == "tissue":
        colours[:, :3] = rgb(_TISSUE)
        colours[len(shown.grid) :, 3] = numbers[len(shown.grid) :] > 0
        return colours
    if look.mode == "confidence":
        colours[:, :3] = _ramp(confidence)
    elif look.mode == "probability" and look.of_class in names:
        colours[:, :3] = _ramp(probabilities[:, names.index(look.of_class)])
    else:
        colours[:, :3] = np.array([rgb(each.colour) for each in shown.legend])[numbers - 1]
        colours[:, 3] = np.where(numbers > len(names), 1, _FAINTEST + (1 - _FAINTEST) * confidence)
    colours[(numbers == 0) | (confidence < look.threshold), 3] = 0
    return colours


def _ramp(values: np.ndarray) -> np.ndarray:
    stops, channels = np.linspace(0, 1, len(RAMP)), np.array([rgb(each) for each in RAMP]).T
    return np.stack([np.interp(values, stops, channel) for channel in channels], axis=1)
