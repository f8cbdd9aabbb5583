"""Kernel ridge members for live training, where one more label costs one more row.

Each member's space and kernel width come from a few tiles, chosen by a hash of their features, so
they seldom change. While they do not, the inverse of the last fit's system is updated exactly, by
the rows that came and went. The solution is rounded far above the error of that arithmetic, so it
is the same whether it was reached by updates or afresh.
"""

import zlib
from collections import Counter

import numpy as np

from napari_mmlbp.model.base_learners import (
    PENALTY,
    BaseLearner,
    BaseLearnerFit,
    gamma_for,
    inverse_root,
    log_neighbour_distance,
    rbf,
    ridge_targets,
    squared_distances,
    standardise,
)

TILE_COUNTS = range(400, 2001)
"""Fewer tiles are quick to fit afresh, and the systems of more would take too much memory."""
_STEADY_TILES = 128
_ROUNDING = 2.0**-15
_SPARE = 96  # slots; where more points than this come or go, the system is made afresh
_CHUNK = 32  # rows that are updated at once, so that they stay in the processor's cache

_Name = tuple[bytes, int]
"""A point, and how many equal ones came before it."""


class KernelSystem:
    """The inverse of a ridge system, which changes in place as training points come and go.

    Each point has a slot: a row and a column of `inverse` and of the squared `distances`. In a free
    slot those are 0 and infinite.
    """

    def __init__(self, names: list[_Name], points: np.ndarray, gamma: float) -> None:
        self.gamma, self.slots = gamma, {name: slot for slot, name in enumerate(names)}
        distances = squared_distances(points, points)
        root = self._root(self._kernel(distances))
        self.inverse = np.pad(root @ root.T, (0, _SPARE))
        self.distances = np.pad(distances, (0, _SPARE), constant_values=np.inf)

    def update(self, names: list[_Name], points: np.ndarray, gamma: float) -> bool:
        """Make it the system of these points, unless too much would change. Says if it did."""
        wanted = set(names)
        gone = [name for name in self.slots if name not in wanted]
        new = [place for place, name in enumerate(names) if name not in self.slots]
        if gamma != self.gamma or len(gone) + len(new) > _SPARE or len(names) > len(self.inverse):
            return False
        if gone:
            self._remove([self.slots.pop(name) for name in gone])
        if new:
            free = np.setdiff1d(range(len(self.inverse)), list(self.slots.values()))[: len(new)]
            self.slots.update(zip((names[place] for place in new), free.tolist(), strict=True))
            rows = np.full((len(new), len(self.inverse)), np.inf, np.float32)
            rows[:, [self.slots[name] for name in names]] = squared_distances(points[new], points)
            self._add(free, rows)
        return True

    def _remove(self, slots: list[int]) -> None:
        rows = self.inverse[slots]
        self._add_product(-rows.T, np.linalg.solve(rows[:, slots], rows))
        self.inverse[slots] = self.inverse[:, slots] = 0
        self.distances[slots] = self.distances[:, slots] = np.inf

    def _add(self, slots: np.ndarray, distances: np.ndarray) -> None:
        """By the inverse of a matrix in blocks, through its Schur complement."""
        self.distances[slots], self.distances[:, slots] = distances, distances.T
        rows = self._kernel(distances)
        link = rows @ self.inverse
        root = self._root(rows[:, slots] - link @ rows.T)
        factor = -link.T @ root
        factor[slots] = root
        self._add_product(factor, factor.T)

    def _add_product(self, left: np.ndarray, right: np.ndarray) -> None:
        for top in range(0, len(left), _CHUNK):
            self.inverse[top : top + _CHUNK] += np.dot(left[top : top + _CHUNK], right)

    def _kernel(self, distances: np.ndarray) -> np.ndarray:
        return np.add(rbf(distances, self.gamma), 1, dtype=float)  # the 1 stands for a bias

    @staticmethod
    def _root(kernel: np.ndarray) -> np.ndarray:
        kernel[np.diag_indices_from(kernel)] += PENALTY
        inverse_root(kernel, root := np.zeros_like(kernel))
        return root


def steady_rows(features: np.ndarray) -> np.ndarray:
    """A random few of the `(tile, column)` rows, which seldom change as others come and go."""
    ranks = [zlib.crc32(row[::64].tobytes()) for row in features]
    return features[np.argsort(ranks, kind="stable")[:_STEADY_TILES]]


def fit_live(
    steady: np.ndarray,
    columns: np.ndarray,
    features: np.ndarray,
    truth: np.ndarray,
    folds: np.ndarray,
    systems: dict[int, KernelSystem],
) -> BaseLearnerFit:
    """Fit to all tiles, as `fit_exact` does.

    Parameters
    ----------
    steady : ndarray, shape (tile, column)
        From `steady_rows`. They give the member's space and the width of its kernel.
    columns : ndarray of int
        The member's features.
    features : ndarray of float32, shape (tile, column)
    truth, folds : ndarray of int, shape (tile,)
    systems : dict
        Where the member's last system is looked for, and this one is left.
    """
    space = standardise(steady, columns)
    support, few = space(features), space(steady)
    gamma, seen, names = gamma_for(squared_distances(few, few)), Counter[bytes](), []
    for point in map(bytes, support):
        names.append((point, seen[point]))
        seen[point] += 1
    system = systems.pop(key := int(columns[0]), None)  # so that no other thread can change it
    if system is None or not system.update(names, support, gamma):
        system = KernelSystem(names, support, gamma)

    slots, scores = np.array([system.slots[name] for name in names]), ridge_targets(truth)
    targets = np.zeros((len(system.inverse), scores.shape[1]))
    targets[slots] = scores
    weights, novelty = np.empty_like(scores), np.empty(len(scores))
    for fold in range(folds.max() + 1):
        held = np.flatnonzero(folds == fold)
        rows, distances = system.inverse[slots[held]], system.distances[slots[held]]
        weights[held] = rows @ targets
        scores[held] -= np.linalg.solve(rows.take(slots[held], 1), weights[held])
        distances[:, slots[held]] = np.inf
        novelty[held] = log_neighbour_distance(distances)
    systems[key] = system
    weights, scores = _rounded(weights), _rounded(scores)
    member = BaseLearner(space, support, np.array(gamma), weights, weights.sum(axis=0, dtype=float))
    return BaseLearnerFit(member, scores, scores, novelty)


def _rounded(values: np.ndarray) -> np.ndarray:
    return (np.rint(values / _ROUNDING) * _ROUNDING + 0.0).astype(np.float32)  # + 0 makes -0 into 0
