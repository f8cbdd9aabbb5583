"""The stack: members on their own features, blended by logistic regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from napari_mmlbp.jobs import Progress, no_progress, parallel_map
from napari_mmlbp.learn.fitting import ridge
from napari_mmlbp.learn.fitting.blend import Blend, fit_free, fit_tied, softmax
from napari_mmlbp.learn.fitting.member import Member, MemberFit, nearness
from napari_mmlbp.learn.fitting.reduction import standardise
from napari_mmlbp.learn.fitting.svm import SEARCHES, SvmLearner
from napari_mmlbp.learn.folds import assign_folds

EXACT_TILES = 4000
"""Above this many tiles every member is a ridge fit on Nyström features."""
_RIDGE_FOLDS = 10
VOTE_SHARPNESS = 2.5
_CHUNK = 1024
_LARGE_FITS_AT_ONCE = 3  # each may take 650 MB


@dataclass(frozen=True, eq=False)
class MemberPlan:
    """A member's feature columns and learner: "ridge", or a reduction of `SvmLearner`."""

    columns: np.ndarray
    learner: str
    cost: float | None = None
    """A fixed C, where the search is not to choose one."""


@dataclass(frozen=True, eq=False)
class Opinion:
    """A stack's output: `(tile, class)`, `(tile, member, class)` and `(tile, member)`."""

    probabilities: np.ndarray
    votes: np.ndarray
    nearness: np.ndarray

    @property
    def teaching(self) -> np.ndarray:
        """How much each tile's label would teach: 1 less the margin between its top two classes."""
        second, first = np.sort(self.probabilities, axis=1)[:, -2:].T
        return np.maximum(1 - first + second, 1e-9)


@dataclass(frozen=True, eq=False)
class Stack:
    members: tuple[Member, ...]
    blend: Blend

    def __call__(self, features: np.ndarray) -> Opinion:
        scores = np.empty((len(features), len(self.members), len(self.blend.bias)))
        near = np.empty(scores.shape[:2])
        for start in range(0, len(features), _CHUNK):
            rows = slice(start, start + _CHUNK)
            for index, member in enumerate(self.members):
                distances = member.distances(features[rows])
                scores[rows, index], near[rows, index] = (
                    member.scores(distances),
                    nearness(distances),
                )
        return Opinion(self.blend(scores), softmax(VOTE_SHARPNESS * scores), near)


@dataclass(frozen=True, eq=False)
class StackFit:
    """A stack, with each training tile's probabilities and nearness while it was held out."""

    stack: Stack
    probabilities: np.ndarray
    nearness: np.ndarray


def fit_stack(
    features: np.ndarray,
    truth: np.ndarray,
    groups: np.ndarray,
    plans: Sequence[MemberPlan],
    search: str = "coarse",
    progress: Progress = no_progress,
) -> StackFit:
    """Fit to `(tile, feature)` float32 rows, with folds that keep each of `groups` whole."""
    all_ridge = all(plan.learner == "ridge" for plan in plans)
    folds = assign_folds(groups, truth, _RIDGE_FOLDS if all_ridge else SEARCHES[search].folds)
    fits: list[MemberFit] = []
    progress("Training", 0, len(plans))
    at_once = _LARGE_FITS_AT_ONCE if len(truth) > EXACT_TILES // 2 else len(plans)
    work = partial(_fit, search, features, truth, folds)
    for fit in parallel_map(work, plans, most_threads=at_once):
        fits.append(fit)
        progress("Training", len(fits), len(plans))

    fit_blend = fit_tied if all_ridge else fit_free
    scores = np.stack([fit.scores for fit in fits], axis=1).astype(float)
    test_scores = np.stack([fit.test_scores for fit in fits], axis=1).astype(float)
    probabilities = np.empty_like(scores[:, 0])
    for part in np.unique(folds % 5):
        held = folds % 5 == part
        probabilities[held] = fit_blend(scores[~held], truth[~held])(test_scores[held])
    stack = Stack(tuple(fit.member for fit in fits), fit_blend(scores, truth))
    return StackFit(stack, probabilities, np.stack([fit.nearness for fit in fits], axis=1))


def _fit(
    search: str, features: np.ndarray, truth: np.ndarray, folds: np.ndarray, plan: MemberPlan
) -> MemberFit:
    exact = len(truth) <= EXACT_TILES
    if plan.learner == "ridge":
        space = standardise(features, plan.columns)
        return (ridge.fit_exact if exact else ridge.fit_approximate)(space, features, truth, folds)
    grid = SEARCHES[search]
    if plan.cost:
        grid = replace(grid, costs=(plan.cost,))
    if plan.learner == "mrmr":
        grid = replace(grid, components=(len(plan.columns),))
    learner = SvmLearner(plan.columns, plan.learner, grid)
    if exact:
        return learner.fit(features, truth, folds)
    return ridge.fit_approximate(learner.space(features, truth), features, truth, folds)
