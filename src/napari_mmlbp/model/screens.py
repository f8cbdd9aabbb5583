"""Screens: linear detectors of spoilt tiles, foreign tissue and foci. They only withhold `ok`."""

from dataclasses import dataclass, replace

import numpy as np

from napari_mmlbp.core.predictions import Doubt
from napari_mmlbp.features import quality
from napari_mmlbp.features.augmentation import Augmentation, Change, OtherTissue
from napari_mmlbp.features.extraction import FeatureTable
from napari_mmlbp.model.base_learners import STEPS_PER_SD, standardise
from napari_mmlbp.model.folds import assign_folds

_FOLDS = 4
_MOST_EXAMPLES = 2500
"""Of good tiles, for each screen but that of foci."""
_PENALTY = 0.2
"""For each standardised feature."""
_FALSE_ALARMS = 0.01
"""The share of good held-out tiles that may be taken for spoilt, by each screen."""
_FALSE_FOREIGN = 0.03
"""The same for foreign tissue, which the most altered copies come close to."""
_FALSE_FOCI = 0.04
"""The share of held-out benign tiles that may lose `ok` to a focus that is not there."""
_MOST_SUSPECTED = 0.15
"""The same, counting those too that would not be `ok` anyway."""
_FEWEST_EXAMPLES = 20
_ROUNDING = 1e-4
"""More than a score changes with the order of its sum."""
_SPOILT = {Doubt.STAIN: Change.INKED, Doubt.BLUR: Change.BLURRED, Doubt.GRAIN: Change.NOISY}
_Examples = tuple[np.ndarray, np.ndarray]
"""Rows of features, and the fold of each."""


@dataclass(frozen=True, eq=False)
class Screens:
    """A screen finds a tile where `row @ weights + bias > 0`.

    The field names are the names of the arrays in a model file.

    Attributes
    ----------
    doubts : ndarray of Doubt, shape (screen,)
        What each screen finds.
    weights : ndarray, shape (screen, column)
    bias : ndarray, shape (screen,)
    benign, severe : ndarray of 0 and 1, shape (class,)
        The grades under which a focus is looked for, and the classes that it may be of.
    """

    doubts: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    benign: np.ndarray
    severe: np.ndarray

    def __call__(self, rows: np.ndarray, grades: np.ndarray) -> dict[Doubt, np.ndarray]:
        """For each screen, true for the tiles that it finds. `grades` are class indices."""
        scores = np.einsum("tf,sf->st", rows, self.weights) + self.bias[:, None]
        found = dict(zip(map(Doubt, self.doubts.tolist()), scores > 0, strict=True))
        if Doubt.FOCUS in found:
            found[Doubt.FOCUS] &= np.isin(grades, np.flatnonzero(self.benign))
        return found

    def accepting(self, rows: np.ndarray) -> "Screens":
        """These screens, eased until they take few of these good tiles for spoilt or foreign."""
        excess = np.quantile(rows @ self.weights.T + self.bias, 0.95, axis=0, method="higher")
        eased = self.bias - (excess + _ROUNDING).clip(min=0) * (self.doubts != Doubt.FOCUS)
        return replace(self, bias=eased)


def fit_screens(
    table: FeatureTable,
    copies: Augmentation,
    groups: np.ndarray,
    is_ok: np.ndarray,
    other: OtherTissue | None = None,
) -> Screens | None:
    """Fit each screen for which there are enough examples; None if that is none.

    Parameters
    ----------
    table : FeatureTable
    copies : Augmentation
    groups : ndarray of int, shape (tile,)
        Thresholds are set on groups that are held out whole.
    is_ok : ndarray of bool, shape (tile,)
        Whether each tile was graded rightly and with confidence while it was held out.
    other : OtherTissue, optional
    """
    truth, described = table.tiles.truth, table.tiles.class_descriptions
    folds = assign_folds(groups, truth, _FOLDS)
    benign = np.array([each.is_benign for each in described], np.int8)
    severe = np.array([each.is_neoplastic for each in described], np.int8)

    def examples(change: Change) -> _Examples:
        rows, sources = copies.of(change)
        return rows, folds[sources]

    screens = {}
    good = _joined((table.rows, folds), examples(Change.ALTERED))
    spoilt = {doubt: examples(change) for doubt, change in _SPOILT.items()}
    if other:
        foreign, other_folds = other.truth < 0, other.groups % _FOLDS
        good = _joined(good, (other.rows[~foreign], other_folds[~foreign]))
        spoilt[Doubt.TEXTURE] = other.rows[foreign], other_folds[foreign]
    chosen = np.random.default_rng(0).permutation(len(good[0]))[:_MOST_EXAMPLES]
    good = good[0][chosen], good[1][chosen]
    for doubt, bad in spoilt.items():
        if len(bad[0]) >= _FEWEST_EXAMPLES:
            weights, bias, of_good, of_bad = _fit(good, bad)
            alarms = _FALSE_FOREIGN if doubt == Doubt.TEXTURE else _FALSE_ALARMS
            least = np.quantile(of_good, 1 - alarms, method="higher")
            midway = (least + np.quantile(of_bad, _FALSE_ALARMS)) / 2
            screens[doubt] = weights, bias - max(least, midway)

    pure, foci = np.flatnonzero(benign[truth]), examples(Change.FOCUS)
    if len(foci[0]) >= _FEWEST_EXAMPLES:
        rows, sources = copies.of(Change.ALTERED)
        altered = rows[kept := benign[truth[sources]] > 0], folds[sources[kept]]
        without = _joined((table.rows[pure], folds[pure]), examples(Change.SEAM), altered)
        if other:
            kept = np.isin(other.truth, np.flatnonzero(benign))
            without = _joined(without, (other.rows[kept], other_folds[kept]))
        weights, bias, of_without, _ = _fit(without, foci)
        of_pure = of_without[: len(pure)]
        at_stake = np.where(is_ok[pure], of_pure, of_pure.min())
        screens[Doubt.FOCUS] = (
            weights,
            bias
            - max(
                np.quantile(at_stake, 1 - _FALSE_FOCI, method="higher"),
                np.quantile(of_pure, 1 - _MOST_SUSPECTED),
            ),
        )
    if not screens:
        return None
    all_weights, biases = map(np.array, zip(*screens.values(), strict=True))
    return Screens(np.array(list(screens), np.int8), all_weights, biases, benign, severe)


def _joined(*parts: _Examples) -> _Examples:
    rows, folds = map(np.concatenate, zip(*parts, strict=True))
    return rows, folds


def _fit(good: _Examples, bad: _Examples) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
    """Ridge regression to 0 and 1: weights, bias, and the out-of-fold scores of both sides."""
    from sklearn.linear_model import Ridge

    rows, folds = _joined(good, bad)
    is_bad = (np.arange(len(rows)) >= len(good[0])).astype(np.float32)
    space = standardise(rows, np.arange(len(quality.NAMES), rows.shape[1]))
    points = space(rows) / np.float32(STEPS_PER_SD)
    ridge = Ridge(_PENALTY * points.shape[1], solver="lsqr", tol=1e-3)
    scores = np.empty(len(rows))
    for fold in np.unique(folds):
        held = folds == fold
        scores[held] = ridge.fit(points[~held], is_bad[~held]).predict(points[held])
    ridge.fit(points, is_bad)
    weights = np.zeros(rows.shape[1])
    weights[space.columns] = ridge.coef_ * space.scale / STEPS_PER_SD
    bias = ridge.intercept_ - weights[space.columns] @ space.centre
    return weights, float(bias), scores[is_bad == 0], scores[is_bad == 1]
