"""Kernel ridge members: as accurate as an SVM, with out-of-fold scores in closed form."""

import numpy as np
from scipy.linalg import cholesky, lapack

from napari_mmlbp.learn.fitting.member import (
    Member,
    MemberFit,
    Space,
    nearness_across,
    rbf,
    signs,
    squared_distances,
)

WIDTH = 0.5
"""`gamma` times the mean squared distance between training tiles."""
PENALTY = 0.03
LANDMARKS = 1500
_CHUNK = 2000
_LAPACK_BLOCK = 80


def fit_exact(
    space: Space, features: np.ndarray, truth: np.ndarray, folds: np.ndarray
) -> MemberFit:
    """Fit to all tiles; one factorisation also gives what each fold would score if left out."""
    support = space(features)
    distances = squared_distances(support, support)
    gamma = _gamma(distances)
    system = rbf(distances, gamma)
    system += 1  # the constant stands for a bias
    system[np.diag_indices_from(system)] += PENALTY
    root = np.zeros_like(system)
    _inverse_root(system, root)
    targets = _targets(truth).astype(np.float32)
    weights = root @ (root.T @ targets)
    weights += root @ (root.T @ (targets - system @ weights))  # wins back what float32 lost
    scores = targets.copy()
    for fold in range(folds.max() + 1):
        held = np.flatnonzero(folds == fold)
        rows = root[held]
        scores[held] -= np.linalg.solve(rows @ rows.T, weights[held])
    member = Member(space, support, np.array(gamma), weights, weights.sum(axis=0, dtype=float))
    return MemberFit(member, scores, scores, nearness_across(distances, folds, folds))


def _inverse_root(system: np.ndarray, root: np.ndarray) -> None:
    """Fill the zeroed `root` with the upper triangle for which `inv(system) = root @ root.T`.

    Only small blocks go to LAPACK: SciPy's holds the GIL, which would freeze the window, and
    NumPy's is several times slower than these matrix products.
    """
    if len(system) <= _LAPACK_BLOCK:
        root[:] = lapack.dtrtri(cholesky(system.astype(float), check_finite=False))[0]
        return
    first, second = slice(len(system) // 2), slice(len(system) // 2, None)
    _inverse_root(system[first, first], root[first, first])
    link = root[first, first].T @ system[first, second]
    _inverse_root(system[second, second] - link.T @ link, root[second, second])
    root[first, second] = -(root[first, first] @ link) @ root[second, second]


def fit_approximate(
    space: Space, features: np.ndarray, truth: np.ndarray, folds: np.ndarray
) -> MemberFit:
    """Fit on Nyström features of `LANDMARKS` tiles, in time and memory linear in the tiles."""
    from sklearn.kernel_approximation import Nystroem

    landmarks = _landmarks(truth, folds)
    support = space(features[landmarks])
    gamma = _gamma(squared_distances(support, support))
    nystroem = Nystroem(gamma=gamma, n_components=len(support), random_state=0)
    nystroem.fit(support.astype(float))
    support, landmarks = (
        support[nystroem.component_indices_],
        landmarks[nystroem.component_indices_],
    )
    basis = nystroem.normalization_.T.astype(np.float32)

    # Each fold keeps its own sums, so leaving one out is a subtraction.
    targets, size, count = _targets(truth), len(support) + 1, folds.max() + 1
    design = np.ones((len(truth), size), np.float32)
    grams, moments = np.zeros((count, size, size)), np.zeros((count, size, targets.shape[1]))
    nearness = np.empty(len(truth))
    for fold in range(count):
        held = np.flatnonzero(folds == fold)
        for rows in np.array_split(held, 1 + len(held) // _CHUNK):
            distances = squared_distances(space(features[rows]), support)
            nearness[rows] = nearness_across(distances, folds[rows], folds[landmarks])
            design[rows, :-1] = rbf(distances, gamma) @ basis
            part = design[rows].astype(float)
            grams[fold] += part.T @ part
            moments[fold] += part.T @ targets[rows]
    gram, moment = grams.sum(axis=0) + PENALTY * np.eye(size), moments.sum(axis=0)
    scores = np.empty_like(targets)
    for fold in range(count):
        without = np.linalg.solve(gram - grams[fold], moment - moments[fold])
        scores[folds == fold] = design[folds == fold] @ without
    solution = np.linalg.solve(gram, moment)
    member = Member(space, support, np.array(gamma), basis @ solution[:-1], solution[-1])
    return MemberFit(member, scores, scores, nearness)


def _targets(truth: np.ndarray) -> np.ndarray:
    """-1 and +1, but more than +1 for a rare class, which least squares would else drown out."""
    counts = np.maximum(np.bincount(truth), 1)
    return (signs(truth) + 1) * np.cbrt(np.maximum(np.median(counts) / (2 * counts), 1)) - 1


def _gamma(distances: np.ndarray) -> float:
    return WIDTH / max(float(distances.mean(dtype=float)), 1e-6)


def _landmarks(truth: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """A seeded sample in which rare classes and small folds are well represented."""
    chance = 1 / np.sqrt(np.bincount(truth)[truth] * np.bincount(folds)[folds])
    count = min(LANDMARKS, len(truth))
    return np.random.default_rng(0).choice(len(truth), count, False, chance / chance.sum())
