"""Deciding a tile's status: whether its grade can be trusted."""

from dataclasses import dataclass

import numpy as np

from napari_mmlbp.core.predictions import Doubt, Status
from napari_mmlbp.core.tissue_mask import Coverage
from napari_mmlbp.features import quality
from napari_mmlbp.model.stack import StackFit, StackOutput

_THRESHOLDS = np.arange(85, 93) / 100
_WANTED_ACCURACY = 0.985
_USUAL_CONTRAST = 0.06
_MOST_MISSING = 0.05
_DETAIL_MARGIN = 0.2


@dataclass(frozen=True, eq=False)
class RejectionThresholds:
    """The bounds of what a model knows, taken from its held-out training tiles.

    The field names are the names of the arrays in a model file.
    """

    least_contrast: np.ndarray
    """Below it a tile is too featureless to be like those of training."""
    confident: np.ndarray
    """The least confidence of a tile that is `ok`."""
    strangest: np.ndarray
    """`(member + 1,)`: the most log neighbour distance for each member, then for their mean."""
    influence: np.ndarray
    """Each member's weight in that mean."""
    detail: np.ndarray
    """`(2, measure)`: the least and the most of each quality measure of detail."""

    def status(
        self, rows: np.ndarray, output: StackOutput, coverage: np.ndarray, spectral: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `Status` and the `Doubt` of tiles that are not background.

        `coverage` is each tile's `Coverage`; `spectral` marks the members that look at colour.
        """
        detail = rows[:, quality.DETAIL]
        featureless = rows[:, quality.CONTRAST] < self.least_contrast
        strange = _with_mean(output.log_neighbour_distance, self.influence) > self.strangest
        reasons = {
            Doubt.GLASS: coverage != Coverage.FULL,
            Doubt.MISSING: rows[:, quality.MISSING] > _MOST_MISSING,
            Doubt.GRAIN: (detail > self.detail[1]).any(axis=1),
            Doubt.BLUR: (detail < self.detail[0]).any(axis=1) | featureless,
            Doubt.STAIN: strange[:, :-1][:, spectral].any(axis=1),
            Doubt.TEXTURE: strange.any(axis=1),
        }
        doubt = np.select(list(reasons.values()), list(reasons), Doubt.NONE).astype(np.uint8)
        unsure = reasons[Doubt.GLASS] | (output.probabilities.max(axis=1) < self.confident)
        choices = Status.UNFAMILIAR, Status.UNCERTAIN
        return np.select([doubt > Doubt.GLASS, unsure], choices, Status.OK).astype(np.uint8), doubt

    def candidates(self, probabilities: np.ndarray) -> np.ndarray:
        """`(tile, class)`: true for the likeliest class, and for those not ruled out."""
        likeliest = probabilities == probabilities.max(axis=1, keepdims=True)
        return likeliest | (probabilities > 1 - self.confident)


def fit_thresholds(rows: np.ndarray, truth: np.ndarray, fit: StackFit) -> RejectionThresholds:
    """Set the bounds. A class that is itself faint, such as fat, lowers that of contrast.

    Each member has a say in what is unfamiliar, even one with no say in the grade: ink over a
    whole tile shows only in the spectrum.
    """
    contrast = rows[:, quality.CONTRAST]
    faintest = min(np.quantile(contrast[truth == label], 0.25) for label in np.unique(truth))
    influence = fit.stack.meta_learner.influence
    usual, rare, rarest = np.quantile(
        _with_mean(fit.log_neighbour_distance, influence), [0.5, 0.98, 0.995], 0
    )
    strangest = np.r_[(rarest + 0.3 * (rarest - usual))[:-1], rare[-1]] + 0.05
    least, most = np.quantile(rows[:, quality.DETAIL], [0.005, 0.995], axis=0)
    return RejectionThresholds(
        least_contrast=np.array(min(_USUAL_CONTRAST, faintest / 2), np.float32),
        confident=np.array(_confident(fit.probabilities, truth)),
        strangest=strangest,
        influence=influence,
        detail=np.array([least - _DETAIL_MARGIN, most + _DETAIL_MARGIN]),
    )


def _with_mean(log_neighbour_distance: np.ndarray, influence: np.ndarray) -> np.ndarray:
    return np.column_stack(
        [log_neighbour_distance, (log_neighbour_distance * influence).sum(axis=1)]
    )


def _confident(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The lowest threshold above which held-out tiles were right often enough, or the highest."""
    above = probabilities.max(axis=1) >= _THRESHOLDS[:, None]
    right = above & (probabilities.argmax(axis=1) == truth)
    enough = right.sum(axis=1) >= _WANTED_ACCURACY * above.sum(axis=1)
    return float(_THRESHOLDS[enough.argmax() if enough.any() else -1])
