"""The papers' members: reduced features, a one-versus-all RBF SVM, and the parameter search."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from napari_mmlbp.learn.fitting.member import (
    Member,
    MemberFit,
    Space,
    nearness_across,
    rbf,
    signs,
    squared_distances,
)
from napari_mmlbp.learn.fitting.reduction import select, whiten
from napari_mmlbp.learn.fitting.smo import solve_path

_DECADES = tuple(10.0**power for power in range(-3, 4))
SELECTED_FEATURES = 40


@dataclass(frozen=True)
class Search:
    """The values tried, each rising, and the number of folds that judge them."""

    components: tuple[int, ...]
    gammas: tuple[float, ...]
    costs: tuple[float, ...]
    folds: int


SEARCHES = {
    "coarse": Search((10, 20, 40, 80), (0.003, 0.01, 0.03, 0.1), (1, 10, 100), folds=5),
    "full": Search(tuple(range(10, 501, 10)), _DECADES, _DECADES, folds=10),
}


@dataclass(frozen=True, eq=False)
class SvmLearner:
    """How one member is learned. `reduction` is "ica", "scaled-ica" or "mrmr"."""

    columns: np.ndarray
    reduction: str
    search: Search

    def space(self, features: np.ndarray, truth: np.ndarray) -> Space:
        if self.reduction == "mrmr":
            return select(features, self.columns, truth, SELECTED_FEATURES)
        return whiten(features, self.columns, self.search.components[-1], self.reduction != "ica")

    def fit(self, features: np.ndarray, truth: np.ndarray, folds: np.ndarray) -> MemberFit:
        """Try the whole grid on `folds`, then fit its best point to all tiles."""
        search = self.search
        grid = len(search.components), len(search.gammas), len(search.costs)
        scores = np.zeros((*grid, len(truth), truth.max() + 1), np.float32)
        for fold in range(folds.max() + 1):
            held = folds == fold
            scores[..., held, :] = self._held_out_scores(features, truth, held)
        scores = scores.reshape(-1, *scores.shape[-2:])
        # Ties in accuracy, common in small sets, go to the smaller hinge loss.
        hinge = np.array([np.clip(1 - point * signs(truth), 0, 2).mean(axis=1) for point in scores])
        merit = (scores.argmax(axis=2) == truth) - hinge / (2 * len(truth))
        best = merit.sum(axis=1).argmax()
        without_fold = [merit[:, folds != f].sum(axis=1).argmax() for f in range(folds.max() + 1)]
        test_scores = scores[np.array(without_fold)[folds], np.arange(len(truth))]

        components, gamma, cost = np.unravel_index(best, grid)
        space = self.space(features, truth)
        assert space.axes is not None
        space = replace(space, axes=space.axes[:, : search.components[components]])
        support = space(features).astype(np.float32)
        distances = squared_distances(support, support)
        weights, biases = solve_path(
            rbf(distances, search.gammas[gamma]), signs(truth), np.array(search.costs[: cost + 1])
        )
        member = Member(space, support, np.array(search.gammas[gamma]), weights[-1], biases[-1])
        return MemberFit(
            member, scores[best], test_scores, nearness_across(distances, folds, folds)
        )

    def _held_out_scores(
        self, features: np.ndarray, truth: np.ndarray, held: np.ndarray
    ) -> np.ndarray:
        """`(components, gamma, cost, held tile, class)` scores from the tiles that are not held."""
        space = self.space(features[~held], truth[~held])
        points = space(np.concatenate([features[~held], features[held]]))
        known, targets, costs = (~held).sum(), signs(truth)[~held], np.array(self.search.costs)

        def path(distances: np.ndarray, gamma: float) -> np.ndarray:
            similarity = rbf(distances, gamma)
            weights, biases = solve_path(similarity[:known], targets, costs)
            return similarity[known:].astype(float) @ weights + biases[:, None]

        scores = [
            [path(distances, gamma) for gamma in self.search.gammas]
            for distances in _growing_distances(points, known, self.search.components)
        ]
        return np.array(scores + scores[-1:] * (len(self.search.components) - len(scores)))


def _growing_distances(
    points: np.ndarray, known: int, counts: tuple[int, ...]
) -> Iterator[np.ndarray]:
    """Squared distances to the first `known` points over ever more components, while any remain."""
    distances = np.zeros((len(points), known), np.float32)
    for start, end in zip((0, *counts), counts, strict=False):
        if start < points.shape[1]:
            distances += squared_distances(points[:, start:end], points[:known, start:end])
            yield distances
