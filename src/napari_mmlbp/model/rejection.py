"""Deciding a tile's status: whether its grade can be trusted."""

from dataclasses import dataclass

import numpy as np

from napari_mmlbp.core.predictions import Doubt, Status
from napari_mmlbp.core.tissue_mask import Coverage
from napari_mmlbp.features import quality
from napari_mmlbp.model.screens import Screens
from napari_mmlbp.model.stack import StackFit, StackOutput

_THRESHOLDS = np.arange(85, 93) / 100
_WANTED_ACCURACY = 0.985
_CLASS_ERROR = 0.05
"""The share of a class that may get a wrong grade as `ok`."""
_TWIN_SHARE, _FEWEST_TWIN_TILES = 1 / 3, 5
"""A wrong grade that so much of a class gets is its twin, and never rules that class out."""
_USUAL_CONTRAST = 0.06
_MOST_MISSING = 0.05
DETAIL_MARGIN = 0.2
"""How far a tile's measures of detail may lie beyond those of the training tiles."""


@dataclass(frozen=True, eq=False)
class RejectionThresholds:
    """The bounds of what a model knows, taken from its held-out training tiles.

    Its arrays have the same names in a model file.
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
    plausible: tuple[tuple[float, ...], ...] = ()
    """By grade and class, the probability above which the class cannot be ruled out.

    For the classes that it lacks, as it does all in format 1, that is `1 - confident`.
    """
    screens: Screens | None = None

    def status(
        self, rows: np.ndarray, output: StackOutput, coverage: np.ndarray, spectral: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `Status`, the `Doubt` and the candidate classes of tiles that are not background.

        `coverage` is each tile's `Coverage`; `spectral` marks the members that look at colour.
        """
        detail = rows[:, quality.DETAIL]
        featureless = rows[:, quality.CONTRAST] < self.least_contrast
        strange = _with_mean(output.log_neighbour_distance, self.influence) > self.strangest
        probabilities = output.probabilities
        reasons = {
            Doubt.GLASS: coverage != Coverage.FULL,
            Doubt.MISSING: rows[:, quality.MISSING] > _MOST_MISSING,
            Doubt.GRAIN: (detail > self.detail[1]).any(axis=1),
            Doubt.BLUR: (detail < self.detail[0]).any(axis=1) | featureless,
            Doubt.STAIN: strange[:, :-1][:, spectral].any(axis=1),
            Doubt.TEXTURE: strange.any(axis=1),
            Doubt.FOCUS: np.zeros(len(rows), bool),
        }
        if self.screens:
            for reason, found in self.screens(rows, probabilities.argmax(axis=1)).items():
                reasons[reason] = reasons[reason] | found
        doubt = np.select(list(reasons.values()), list(reasons), Doubt.NONE).astype(np.uint8)
        candidates = self.candidates(probabilities)
        if self.screens:
            candidates[np.ix_(reasons[Doubt.FOCUS], np.flatnonzero(self.screens.severe))] = True
        unfamiliar = ~np.isin(doubt, (Doubt.NONE, Doubt.GLASS, Doubt.FOCUS))
        unsure = (doubt != Doubt.NONE) | ~self.is_sure(probabilities)
        status = np.select([unfamiliar, unsure], (Status.UNFAMILIAR, Status.UNCERTAIN), Status.OK)
        return status.astype(np.uint8), doubt, candidates

    def is_sure(self, probabilities: np.ndarray) -> np.ndarray:
        """True for each tile whose grade is confident, and the only candidate."""
        is_alone = self.candidates(probabilities).sum(axis=1) == 1
        return is_alone & (probabilities.max(axis=1) >= self.confident)

    def candidates(self, probabilities: np.ndarray) -> np.ndarray:
        """`(tile, class)`: true for the likeliest class, and for those not ruled out."""
        likeliest = probabilities == probabilities.max(axis=1, keepdims=True)
        least = self.plausible_for(probabilities.shape[1])
        return likeliest | (probabilities > least[probabilities.argmax(axis=1)])

    def plausible_for(self, classes: int) -> np.ndarray:
        """`plausible` as a `(grade, class)` array for this many classes."""
        least, known = np.full((classes, classes), 1 - self.confident), len(self.plausible)
        least[:known, :known] = self.plausible
        return least


def fit_thresholds(
    rows: np.ndarray, truth: np.ndarray, fit: StackFit, originals: int
) -> RejectionThresholds:
    """Set the bounds. A class that is itself faint, such as fat, lowers that of contrast.

    Each member has a say in what is unfamiliar, even one with no say in the grade: ink over a
    whole tile shows only in the spectrum. The rows after the first `originals` are altered copies.
    """
    contrast = rows[:, quality.CONTRAST]
    faintest = min(np.quantile(contrast[truth == label], 0.25) for label in np.unique(truth))
    influence = fit.stack.meta_learner.influence
    usual, rare, rarest = np.quantile(
        _with_mean(fit.log_neighbour_distance, influence), [0.5, 0.98, 0.995], 0
    )
    strangest = np.r_[(rarest + 0.3 * (rarest - usual))[:-1], rare[-1]] + 0.05
    least, most = np.quantile(rows[:, quality.DETAIL], [0.005, 0.995], axis=0)
    confident = _confident(fit.probabilities, truth)
    plausible = np.minimum(
        conformal_thresholds(fit.probabilities[:originals], truth[:originals], confident),
        conformal_thresholds(fit.probabilities, truth, confident),
    )
    return RejectionThresholds(
        least_contrast=np.array(min(_USUAL_CONTRAST, faintest / 2), np.float32),
        confident=np.array(confident),
        strangest=strangest,
        influence=influence,
        detail=np.array([least - DETAIL_MARGIN, most + DETAIL_MARGIN]),
        plausible=tuple(map(tuple, plausible.tolist())),
    )


def conformal_thresholds(
    probabilities: np.ndarray, truth: np.ndarray, confident: float
) -> np.ndarray:
    """`RejectionThresholds.plausible` from `(tile, class)` held-out probabilities.

    As in class-conditional conformal prediction (Vovk, 2012), a class of n tiles is allowed
    5 % of n + 1, less one, of confident mistakes. Thresholds are lowered to catch the rest, the
    cheapest first, so that a class casts doubt only on the grades that it is mistaken for.
    A grade that a third of the class gets never rules it out: such mistakes come by the case, and
    a few held-out cases do not show how confident they can be.
    """
    classes, grades = probabilities.shape[1], probabilities.argmax(axis=1)
    thresholds = np.full((classes, classes), 1 - confident)
    is_confident = probabilities.max(axis=1) >= confident
    for label in range(classes):
        own = probabilities[:, label]
        mistakes = np.flatnonzero(is_confident & (truth == label) & (grades != label))
        allowed = max(int(_CLASS_ERROR * (np.count_nonzero(truth == label) + 1)) - 1, 0)
        is_right = is_confident & (grades == truth)
        costs = [np.sum(is_right & (grades == grades[m]) & (own >= own[m])) for m in mistakes]
        caught = mistakes[np.lexsort((-own[mistakes], costs))][: max(len(mistakes) - allowed, 0)]
        np.minimum.at(thresholds[:, label], grades[caught], np.nextafter(own[caught], 0))
        given = np.bincount(grades[truth == label], minlength=classes)
        is_twin = given >= max(_TWIN_SHARE * given.sum(), _FEWEST_TWIN_TILES)
        thresholds[is_twin & (np.arange(classes) != label), label] = 0
    return thresholds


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
