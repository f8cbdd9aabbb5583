"""Deciding a tile's status: whether its grade can be trusted."""

from dataclasses import dataclass

import numpy as np

from napari_mmlbp.learn import vitals
from napari_mmlbp.learn.fitting.stack import Opinion, StackFit
from napari_mmlbp.learn.grades import Status

CONFIDENT = 0.85
_GLASS_CONTRAST = 0.08
_MOST_MISSING, _MOSTLY_MISSING = 0.05, 0.5


@dataclass(frozen=True, eq=False)
class Trust:
    """What held-out training tiles looked like, as the bounds of what the model knows."""

    least_contrast: np.ndarray
    """Below it a tile is background."""
    confident: np.ndarray
    influence: np.ndarray
    """`(member,)` weights that turn the members' nearness into one strangeness."""
    strangest: np.ndarray
    detail: np.ndarray
    """`(2, sign)`: the least and the most of each sign of detail."""

    def status(self, rows: np.ndarray, opinion: Opinion) -> np.ndarray:
        detail = rows[:, vitals.DETAIL]
        unfamiliar = (
            ((opinion.nearness * self.influence).sum(axis=1) > self.strangest)
            | ((detail < self.detail[0]) | (detail > self.detail[1])).any(axis=1)
            | (rows[:, vitals.MISSING] > _MOST_MISSING)
        )
        uncertain = opinion.probabilities.max(axis=1) < self.confident
        choices = Status.UNFAMILIAR, Status.UNCERTAIN
        return np.select([unfamiliar, uncertain], choices, Status.OK).astype(np.uint8)

    def is_background(self, rows: np.ndarray) -> np.ndarray:
        empty = rows[:, vitals.CONTRAST] < float(self.least_contrast)
        return empty | (rows[:, vitals.MISSING] > 1 - (1 - _MOSTLY_MISSING) ** 2)


def learn_trust(rows: np.ndarray, truth: np.ndarray, fit: StackFit) -> Trust:
    """Set the bounds. A class that is itself faint, such as fat, lowers the bar for background."""
    contrast = rows[:, vitals.CONTRAST]
    faintest = min(np.median(contrast[truth == label]) for label in np.unique(truth))
    influence = fit.stack.blend.influence
    detail = rows[:, vitals.DETAIL]
    return Trust(
        least_contrast=np.array(min(_GLASS_CONTRAST, faintest / 3), np.float32),
        confident=np.array(CONFIDENT),
        influence=influence,
        strangest=np.array(np.quantile(fit.nearness @ influence, 0.98) + 0.05),
        detail=np.quantile(detail, [0.005, 0.995], axis=0) + np.array([[-0.2], [0.2]]),
    )
