"""Kernel ridge members for live training, where one more label costs one more row.

Each member's space and kernel width come from a few tiles, chosen by a hash of their features, so
they seldom change. While they do not, the inverse of the last fit's system is updated exactly, by
the rows that came and went. The solution is rounded far above the error of that arithmetic, so it
is the same whether it was reached by updates or afresh.
"""

import zlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from napari_mmlbp.model.base_learners import (
    PENALTY,
    BaseLearner,
    BaseLearnerFit,
    gamma_for,
    inverse_root,
    log_neighbour_distance_across,
    rbf,
    ridge_targets,
    squared_distances,
    standardise,
)

TILE_COUNTS = range(400, 2001)
"""Fewer tiles are quick to fit afresh, and the systems of more would take too much memory."""
_STEADY_TILES = 128
_ROUNDING = 2.0**-15
_MOST_CHANGED = 0.2  # the share of rows beyond which starting afresh is quicker

_Name = tuple[bytes, int]
"""A point, and how many equal ones came before it."""


@dataclass(frozen=True, eq=False)
class KernelSystem:
    """Training points in the order of their arrival, and the inverse of their ridge system."""

    gamma: float
    names: list[_Name]
    distances: np.ndarray
    inverse: np.ndarray

    def keeping(self, is_kept: np.ndarray) -> "KernelSystem":
        """The system of some of the points."""
        if is_kept.all():
            return self
        kept, gone = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
        link = _part(self.inverse, gone, kept)
        inverse = _part(self.inverse, kept, kept)
        inverse -= link.T @ np.linalg.solve(_part(self.inverse, gone, gone), link)
        names = [self.names[index] for index in kept]
        return KernelSystem(self.gamma, names, _part(self.distances, kept, kept), inverse)

    def adding(self, names: list[_Name], distances: np.ndarray) -> "KernelSystem":
        """With more points, given their squared distances to the old ones, then to each other."""
        if not names:
            return self
        old, rows = len(self.names), rbf(distances, self.gamma).astype(float)
        rows += 1  # the constant stands for a bias
        link = rows[:, :old] @ self.inverse
        schur = rows[:, old:] + PENALTY * np.eye(len(names)) - link @ rows[:, :old].T
        root = np.zeros_like(schur)
        inverse_root(schur, root)
        every = distances
        if old:
            root = np.r_[-link.T @ root, root]
            every = np.block([[self.distances, distances[:, :old].T], [distances]])
        inverse = root @ root.T if len(names) > 1 else root * root.T
        inverse[:old, :old] += self.inverse
        return KernelSystem(self.gamma, self.names + names, every, inverse)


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
    tile_of = {name: tile for tile, name in enumerate(names)}

    system = systems.get(key := int(columns[0]))
    changed = len(tile_of.keys() ^ set(system.names)) if system else 0
    if system is None or system.gamma != gamma or changed > _MOST_CHANGED * len(names):
        system = KernelSystem(gamma, [], np.zeros((0, 0), np.float32), np.zeros((0, 0)))
    system = system.keeping(np.array([name in tile_of for name in system.names], bool))
    known = set(system.names)
    new = [name for name in names if name not in known]
    tiles = np.array([tile_of[name] for name in system.names + new])
    points = support[tiles]
    distances = squared_distances(points[len(known) :] if known else points, points)
    systems[key] = system = system.adding(new, distances)

    targets, folds, places = ridge_targets(truth)[tiles], folds[tiles], np.argsort(tiles)
    weights, scores = system.inverse @ targets, targets.copy()
    for fold in range(folds.max() + 1):
        held = np.flatnonzero(folds == fold)
        scores[held] -= np.linalg.solve(_part(system.inverse, held, held), weights[held])
    weights, scores = (_rounded(each[places]) for each in (weights, scores))
    member = BaseLearner(space, support, np.array(gamma), weights, weights.sum(axis=0, dtype=float))
    novelty = log_neighbour_distance_across(system.distances, folds, folds)
    return BaseLearnerFit(member, scores, scores, novelty[places])


def _part(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix.take(rows, 0).take(columns, 1)


def _rounded(values: np.ndarray) -> np.ndarray:
    return (np.rint(values / _ROUNDING) * _ROUNDING + 0.0).astype(np.float32)  # + 0 makes -0 into 0
