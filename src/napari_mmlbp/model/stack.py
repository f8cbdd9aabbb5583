"""Stacking: base learners (members) on their own features, under a logistic meta-learner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from napari_mmlbp.core.jobs import Progress, no_progress, parallel_map
from napari_mmlbp.core.odds import softmax
from napari_mmlbp.learn.recipes import BaseLearnerPlan
from napari_mmlbp.model.base_learners import (
    BaseLearner,
    BaseLearnerFit,
    Space,
    fit_approximate,
    fit_exact,
    log_neighbour_distance,
    standardise,
)
from napari_mmlbp.model.folds import assign_folds
from napari_mmlbp.model.live_fitting import TILE_COUNTS, KernelSystem, fit_live, steady_rows
from napari_mmlbp.model.svm import SvmLearner, find_search

_TYPICAL_WEIGHT = 3.0
"""The total weight that members have before any tile is seen."""
_EVEN_PULL, _TOTAL_PULL = 1.0, 0.1

EXACT_TILES = 4000
"""Above this many tiles every member is a ridge fit on Nyström features."""
_RIDGE_FOLDS = 10
VOTE_SHARPNESS = 2.5
_CHUNK = 1024
_LARGE_FITS_AT_ONCE = 3  # each may take 650 MB


@dataclass(frozen=True, eq=False)
class MetaLearner:
    """`probabilities = softmax(scores @ weights + bias)` for `(tile, member, class)` scores."""

    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """`(tile, class)` probabilities from `(tile, member, class)` scores."""
        return softmax(np.einsum("tmc,mck->tk", scores, self.weights) + self.bias, axis=1)

    @property
    def influence(self) -> np.ndarray:
        """Each member's share of the weight."""
        sizes = np.linalg.norm(self.weights, axis=(1, 2)) + 1e-9
        return sizes / sizes.sum()


def fit_free(scores: np.ndarray, truth: np.ndarray) -> MetaLearner:
    """The paper's meta-learner: every score may speak for every class."""
    from sklearn.linear_model import LogisticRegression

    _, members, classes = scores.shape
    weights, bias = np.zeros((members * classes, classes)), np.full(classes, -30.0)
    present = np.unique(truth)
    bias[present[0]] = 0
    if len(present) > 1:
        fitted = LogisticRegression(max_iter=1000).fit(scores.reshape(len(scores), -1), truth)
        modelled = present[-len(fitted.coef_) :]  # with two classes, only the second
        weights[:, modelled], bias[modelled] = fitted.coef_.T, fitted.intercept_
    return MetaLearner(weights.reshape(members, classes, classes), bias)


def smoothed_targets(truth: np.ndarray, classes: int) -> np.ndarray:
    """`(tile, class)` probabilities that stop short of certainty, as in Platt's scaling."""
    smoothing = 1 / (len(truth) + 2)
    return np.eye(classes)[truth] * (1 - smoothing) + smoothing / classes


def fit_tied(scores: np.ndarray, truth: np.ndarray) -> MetaLearner:
    """One weight per member, never negative, and no bias.

    So few parameters can be learned from five tiles a class. Out-of-fold scores lean away from
    the classes of the case that is held out; a bias or a negative weight would mistake that for
    a signal.
    """
    tiles, members, classes = scores.shape
    targets = smoothed_targets(truth, classes)
    design = np.ascontiguousarray(scores.transpose(1, 2, 0))  # (member, class, tile)
    flat = design.reshape(members, -1)
    prior = np.full(members, _TYPICAL_WEIGHT / members)
    pull = _EVEN_PULL * (np.eye(members) - 1 / members) + _TOTAL_PULL

    def fit_at(weights: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = softmax((weights @ flat).reshape(classes, tiles).T, axis=1)
        penalty = (weights - prior) @ pull @ (weights - prior) / 2
        return penalty - (targets * np.log(probabilities + 1e-300)).sum(), probabilities.T

    weights = prior
    loss, probabilities = fit_at(weights)
    for _ in range(50):  # Newton's method, projected onto the bound
        gradient = flat @ (probabilities - targets.T).ravel() + pull @ (weights - prior)
        weighted = design * probabilities
        means = weighted.sum(axis=1)
        hessian = weighted.reshape(flat.shape) @ flat.T - means @ means.T + pull
        free = (weights > 0) | (gradient < 0)
        step = np.zeros(members)
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        if step @ gradient < 1e-6:
            break
        for length in 0.5 ** np.arange(20):
            trial = (weights - length * step).clip(min=0)
            trial_loss, probabilities = fit_at(trial)
            if trial_loss <= loss:
                break
        weights, loss = trial, trial_loss
    return MetaLearner(weights[:, None, None] * np.eye(classes), np.zeros(classes))


@dataclass(frozen=True, eq=False)
class StackOutput:
    """What a stack says about some tiles.

    Attributes
    ----------
    probabilities : ndarray, shape (tile, class)
    votes : ndarray, shape (tile, member, class)
        Each member's own probabilities.
    log_neighbour_distance : ndarray, shape (tile, member)
        How far each tile lies from the nearest training tile, in each member's space.
    """

    probabilities: np.ndarray
    votes: np.ndarray
    log_neighbour_distance: np.ndarray

    @property
    def margin_uncertainty(self) -> np.ndarray:
        """How much each tile's label would teach: 1 less the margin between its top two classes."""
        second, first = np.sort(self.probabilities, axis=1)[:, -2:].T
        return np.maximum(1 - first + second, 1e-9)


@dataclass(frozen=True, eq=False)
class Stack:
    """Fitted base learners, and the meta-learner that combines their scores."""

    members: tuple[BaseLearner, ...]
    meta_learner: MetaLearner

    def __call__(self, features: np.ndarray) -> StackOutput:
        """Classify `(tile, column)` rows of features."""
        scores = np.empty((len(features), len(self.members), len(self.meta_learner.bias)))
        novelty = np.empty(scores.shape[:2])
        for start in range(0, len(features), _CHUNK):
            rows = slice(start, start + _CHUNK)
            for index, member in enumerate(self.members):
                distances = member.distances(features[rows])
                scores[rows, index] = member.scores(distances)
                novelty[rows, index] = log_neighbour_distance(distances[:, member.copies :])
        return StackOutput(
            self.meta_learner(scores), softmax(VOTE_SHARPNESS * scores, axis=2), novelty
        )


@dataclass(frozen=True, eq=False)
class StackFit:
    """A stack, with each training tile's out-of-fold probabilities and neighbour distances."""

    stack: Stack
    probabilities: np.ndarray
    log_neighbour_distance: np.ndarray


def fit_stack(
    features: np.ndarray,
    truth: np.ndarray,
    groups: np.ndarray,
    plans: Sequence[BaseLearnerPlan],
    search: str = "coarse",
    progress: Progress = no_progress,
    most_exact: int | None = None,
    spaces: Sequence[Space] | None = None,
    systems: dict[int, KernelSystem] | None = None,
) -> StackFit:
    """Fit the base learners, then the meta-learner to their out-of-fold scores.

    Parameters
    ----------
    features : ndarray of float32, shape (tile, column)
    truth, groups : ndarray of int, shape (tile,)
        Each tile's class and group, counted from 0. Folds keep each group whole.
    plans : sequence of BaseLearnerPlan
    search : {"coarse", "full"}, optional
        The parameter grid of SVM members.
    progress : Progress, optional
    most_exact : int, optional
        In place of `EXACT_TILES`.
    spaces : sequence of Space, optional
        For ridge members, one for each plan, in place of standardising `features`.
    systems : dict, optional
        Makes it a live fit, which builds on the last one that was given this dict.
    """
    all_ridge = all(plan.learner == "ridge" for plan in plans)
    folds = assign_folds(groups, truth, _RIDGE_FOLDS if all_ridge else find_search(search).folds)
    fits: list[BaseLearnerFit] = []
    progress("Training", 0, len(plans))
    at_once = _LARGE_FITS_AT_ONCE if len(truth) > EXACT_TILES // 2 else len(plans)
    exact = len(truth) <= (most_exact or EXACT_TILES)
    given = dict(zip(plans, spaces, strict=True)) if spaces else {}
    work = partial(_fit, search, exact, given, features, truth, folds)
    if systems is not None and all_ridge and len(truth) in TILE_COUNTS:
        work = partial(_fit_live, systems, steady_rows(features), features, truth, folds)
    for fit in parallel_map(work, plans, most_threads=at_once):
        fits.append(fit)
        progress("Training", len(fits), len(plans))

    fit_meta_learner = fit_tied if all_ridge else fit_free
    scores = np.stack([fit.scores for fit in fits], axis=1).astype(float)
    test_scores = np.stack([fit.test_scores for fit in fits], axis=1).astype(float)
    probabilities = np.empty_like(scores[:, 0])
    for part in np.unique(folds % 5):
        held = folds % 5 == part
        probabilities[held] = fit_meta_learner(scores[~held], truth[~held])(test_scores[held])
    stack = Stack(tuple(fit.member for fit in fits), fit_meta_learner(scores, truth))
    return StackFit(
        stack, probabilities, np.stack([fit.log_neighbour_distance for fit in fits], axis=1)
    )


def _fit_live(
    systems: dict[int, KernelSystem],
    steady: np.ndarray,
    features: np.ndarray,
    truth: np.ndarray,
    folds: np.ndarray,
    plan: BaseLearnerPlan,
) -> BaseLearnerFit:
    return fit_live(steady, plan.columns, features, truth, folds, systems)


def _fit(
    search: str,
    exact: bool,
    spaces: dict[BaseLearnerPlan, Space],
    features: np.ndarray,
    truth: np.ndarray,
    folds: np.ndarray,
    plan: BaseLearnerPlan,
) -> BaseLearnerFit:
    if plan.learner == "ridge":
        space = spaces.get(plan) or standardise(features, plan.columns)
        return (fit_exact if exact else fit_approximate)(space, features, truth, folds)
    grid = find_search(search)
    if plan.cost:
        grid = replace(grid, costs=(plan.cost,))
    if plan.learner == "mrmr":
        grid = replace(grid, components=(len(plan.columns),))
    learner = SvmLearner(plan.columns, plan.learner, grid)
    if exact:
        return learner.fit(features, truth, folds)
    return fit_approximate(learner.space(features, truth), features, truth, folds)
