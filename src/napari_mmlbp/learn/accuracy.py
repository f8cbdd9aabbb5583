"""A model's accuracy with its uncertainty, as figures and in words."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from napari_mmlbp.learn.model import Model

FEWEST_GROUPS, FEWEST_TILES = 5, 10
"""With fewer held-out groups, or fewer tiles of some class, it is too early to give an accuracy."""
_Z = 1.959963984540054  # the 97.5th percentile of the normal distribution
_PERCENT = "\N{NO-BREAK SPACE}%"


def wilson_interval(accuracy: float, groups: int) -> tuple[float, float]:
    """Wilson's 95 % interval, which keeps its width at 0 and 100 %.

    Tiles of one case tend to be right or wrong together, so each group counts as one observation
    however many tiles it has. That errs on the wide side.

    Parameters
    ----------
    accuracy : float
        The share of tiles graded correctly, 0 to 1.
    groups : int
        The number of cases, images or parts of images that were held out.

    Returns
    -------
    low, high : float
        Shares from 0 to 1.
    """
    weight = _Z**2 / groups
    centre = (accuracy + weight / 2) / (1 + weight)
    half = math.sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4) / (1 + weight)
    return max(0.0, min(accuracy, centre - half)), min(1.0, max(accuracy, centre + half))


def interval_in_words(interval: tuple[float, float]) -> str:
    """An interval of shares as "72 to 100 %", rounded outward."""
    return f"{math.floor(100 * interval[0])} to {math.ceil(100 * interval[1])}{_PERCENT}"


def is_too_early(model: "Model") -> bool:
    """Whether the model was tested on too little for its accuracy to mean anything."""
    fewest = min(model.tile_counts.values())
    return model.validation.groups < FEWEST_GROUPS or fewest < FEWEST_TILES


def accuracy_in_words(model: "Model", tested_on: str | None = None) -> str:
    """The accuracy for the panel, as a phrase without a full stop.

    Parameters
    ----------
    model : Model
    tested_on : str, optional
        What it was measured on, as in "on unseen cases". By default, the model's own caption.

    Returns
    -------
    str
        "91 % right (likely 84 to 96 %) on unseen cases", or "Too early to tell its accuracy ...".
    """
    validation = model.validation
    tested_on = tested_on or validation.caption
    if is_too_early(model):
        return f"Too early to tell its accuracy {tested_on}"
    likely = interval_in_words(_interval(model))
    return f"{100 * validation.accuracy:.0f}{_PERCENT} right (likely {likely}) {tested_on}"


def accuracy_in_brief(model: "Model") -> str:
    """The accuracy for a list of models: its 95 % interval, "84 to 96 %", or "too early"."""
    return "too early" if is_too_early(model) else interval_in_words(_interval(model))


def accuracy_in_full(model: "Model") -> str:
    """The accuracy for reports: "91.2 % on unseen cases (95 % interval 84 to 96 %)"."""
    validation = model.validation
    return f"{100 * validation.accuracy:.1f} % {validation.caption} ({uncertainty(model)})"


def uncertainty(model: "Model") -> str:
    """What follows an accuracy in brackets: its interval, and whether it is too early to tell."""
    early = "; too early to tell" if is_too_early(model) else ""
    return f"95{_PERCENT} interval {interval_in_words(_interval(model))}{early}"


def _interval(model: "Model") -> tuple[float, float]:
    return wilson_interval(model.validation.accuracy, model.validation.groups)
