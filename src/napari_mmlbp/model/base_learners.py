"""Base learners, the members of a stack: a map into a feature space, and RBF scores there.

Kernel ridge members are as accurate as SVMs, and give out-of-fold scores in closed form. The
papers' members are in `svm.py`.
"""

from dataclasses import dataclass, replace

import numpy as np

# Standardised features are stored as whole numbers of this step. That makes models a quarter of
# the size, and distances exact, so a tile's grade cannot depend on what it is graded along with.
STEPS_PER_SD = 12
_MOST_STEPS = 64

_SAMPLE = 4000
"""Spaces are learned from at most about this many evenly spaced tiles."""
WIDTH = 0.5
"""`gamma` times the mean squared distance between training tiles."""
PENALTY = 0.03
LANDMARKS = 1500
_JITTER = 1e-4  # keeps the kernel of landmarks that are alike invertible
_CHUNK = 2000
_LAPACK_BLOCK = 80


@dataclass(frozen=True, eq=False)
class Space:
    """Chosen features, centred, scaled, then either projected or rounded to whole steps."""

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray | None = None

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Map `(tile, column)` rows to `(tile, dimension)` points; int8 without `axes`."""
        scaled = pick(features, self.columns) - self.centre
        scaled *= self.scale
        if self.axes is not None:
            return scaled.astype(float) @ self.axes.astype(float)
        return np.rint(scaled.clip(-_MOST_STEPS, _MOST_STEPS, out=scaled), out=scaled).astype(
            np.int8
        )

    def inverse(self, points: np.ndarray) -> np.ndarray:
        """`(tile, len(columns))` feature values that this space maps to `points`."""
        scaled = points if self.axes is None else points @ np.linalg.pinv(self.axes)
        return scaled / self.scale + self.centre


@dataclass(frozen=True, eq=False)
class BaseLearner:
    """`score = exp(-gamma * |space(x) - support|²) @ weights + bias`, one column per class."""

    space: Space
    support: np.ndarray
    gamma: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    copies: np.ndarray | None = None
    """How many of the first support vectors count for scores alone, and make no tile familiar."""

    def familiar_as(self, other: "BaseLearner") -> "BaseLearner":
        """The same scores, but only the tiles of `other`, in the same space, are familiar."""
        return replace(
            self,
            support=np.concatenate([self.support, other.support]),
            weights=np.pad(self.weights, [(0, len(other.support)), (0, 0)]),
            copies=np.array(len(self.support)),
        )

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Squared distances `(tile, support)`."""
        return squared_distances(self.space(features), self.support)

    def scores(self, distances: np.ndarray) -> np.ndarray:
        """`(tile, class)` scores from what `distances` gave."""
        similarity = rbf(distances, float(self.gamma)).astype(float)
        return np.einsum("ts,cs->tc", similarity, np.ascontiguousarray(self.weights.T)) + self.bias


@dataclass(frozen=True, eq=False)
class BaseLearnerFit:
    """A member, and how it did on each training tile while that tile's fold was held out."""

    member: BaseLearner
    scores: np.ndarray
    """`(tile, class)` out-of-fold scores, with the member's final settings."""
    test_scores: np.ndarray
    """The same, with settings chosen without the fold, for an honest accuracy figure."""
    log_neighbour_distance: np.ndarray
    """`log_neighbour_distance` of each tile to the tiles of the other folds."""


def pick(features: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`features[:, columns]`, without a copy where the columns are a run."""
    if (np.diff(columns) == 1).all():
        return features[:, columns[0] : columns[-1] + 1]
    return features.take(columns, axis=1)


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`(len(first), len(second))` squared distances between points; exact for int8."""
    precision: type[np.floating] = np.float32 if first.dtype == np.int8 else np.float64
    left = first.astype(precision)
    right = left if second is first else second.astype(precision)
    distances = left @ right.T
    distances *= -2
    distances += np.einsum("ij,ij->i", left, left)[:, None]
    distances += np.einsum("ij,ij->i", right, right)
    return np.maximum(distances, 0, out=distances)


def rbf(distances: np.ndarray, gamma: float) -> np.ndarray:
    """The float32 kernel `exp(-gamma * distances)` of squared distances."""
    similarity = np.multiply(distances, -gamma, dtype=np.float32)
    return np.exp(similarity.clip(min=-60, out=similarity), out=similarity)  # no slow denormals


def log_neighbour_distance(distances: np.ndarray) -> np.ndarray:
    """The log of each row's least squared distance: large for a tile unlike any other."""
    return np.log(distances.min(axis=1).astype(float) + 1e-6)


def log_neighbour_distance_across(
    distances: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """`log_neighbour_distance` to other folds only; `rows` and `columns` give the folds."""
    return log_neighbour_distance(np.where(rows[:, None] == columns, np.inf, distances))


def signs(truth: np.ndarray) -> np.ndarray:
    """One-versus-all targets `(tile, class)` of +1 and -1."""
    return 2.0 * np.eye(truth.max() + 1)[truth] - 1


def standardise(features: np.ndarray, columns: np.ndarray) -> Space:
    """Unit spread for each feature, short of blowing up those that barely vary."""
    chosen = sampled(features, columns)
    spread = chosen.std(axis=0)
    scale = STEPS_PER_SD / (spread + 0.1 * spread.mean() + 1e-6)
    return Space(columns, chosen.mean(axis=0), scale)


def thinned(rows: np.ndarray) -> np.ndarray:
    """Evenly spaced rows, few enough to learn a space from."""
    return rows[:: 1 + len(rows) // _SAMPLE]


def sampled(features: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Some columns of the `thinned` rows."""
    return pick(thinned(features), columns)


def fit_exact(
    space: Space, features: np.ndarray, truth: np.ndarray, folds: np.ndarray
) -> BaseLearnerFit:
    """Fit to all tiles; one factorisation also gives what each fold would score if left out."""
    support = space(features)
    distances = squared_distances(support, support)
    gamma = gamma_for(distances)
    system = rbf(distances, gamma)
    system += 1  # the constant stands for a bias
    system[np.diag_indices_from(system)] += PENALTY
    root = np.zeros_like(system)
    inverse_root(system, root)
    targets = ridge_targets(truth).astype(np.float32)
    weights = root @ (root.T @ targets)
    weights += root @ (root.T @ (targets - system @ weights))  # wins back what float32 lost
    scores = targets.copy()
    for fold in range(folds.max() + 1):
        held = np.flatnonzero(folds == fold)
        rows = root[held]
        scores[held] -= np.linalg.solve(rows @ rows.T, weights[held])
    member = BaseLearner(space, support, np.array(gamma), weights, weights.sum(axis=0, dtype=float))
    return BaseLearnerFit(
        member, scores, scores, log_neighbour_distance_across(distances, folds, folds)
    )


def inverse_root(system: np.ndarray, root: np.ndarray) -> None:
    """Fill the zeroed `root` with the upper triangle for which `inv(system) = root @ root.T`.

    Only small blocks go to LAPACK: SciPy's holds the GIL, which would freeze the window, and
    NumPy's is several times slower than these matrix products.
    """
    from scipy.linalg import cholesky, lapack  # slow to import

    if len(system) <= _LAPACK_BLOCK:
        root[:] = lapack.dtrtri(cholesky(system.astype(float), check_finite=False))[0]
        return
    first, second = slice(len(system) // 2), slice(len(system) // 2, None)
    inverse_root(system[first, first], root[first, first])
    link = root[first, first].T @ system[first, second]
    inverse_root(system[second, second] - link.T @ link, root[second, second])
    root[first, second] = -(root[first, first] @ link) @ root[second, second]


def fit_approximate(
    space: Space, features: np.ndarray, truth: np.ndarray, folds: np.ndarray
) -> BaseLearnerFit:
    """Fit on Nyström features of `LANDMARKS` tiles, in time and memory linear in the tiles."""
    landmarks = _landmarks(truth, folds)
    support = space(features[landmarks])
    gamma = gamma_for(distances := squared_distances(support, support))
    root = np.zeros(distances.shape)
    inverse_root(np.exp(-gamma * distances.astype(float)) + _JITTER * np.eye(len(root)), root)
    basis = root.astype(np.float32)

    # Each fold keeps its own sums, so leaving one out is a subtraction.
    targets, size, count = ridge_targets(truth), len(support) + 1, folds.max() + 1
    design = np.ones((len(truth), size), np.float32)
    grams, moments = np.zeros((count, size, size)), np.zeros((count, size, targets.shape[1]))
    novelty = np.empty(len(truth))
    for fold in range(count):
        held = np.flatnonzero(folds == fold)
        for rows in np.array_split(held, 1 + len(held) // _CHUNK):
            distances = squared_distances(space(features[rows]), support)
            novelty[rows] = log_neighbour_distance_across(distances, folds[rows], folds[landmarks])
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
    member = BaseLearner(space, support, np.array(gamma), basis @ solution[:-1], solution[-1])
    return BaseLearnerFit(member, scores, scores, novelty)


def ridge_targets(truth: np.ndarray) -> np.ndarray:
    """-1 and +1, but more than +1 for a rare class, which least squares would else drown out."""
    counts = np.maximum(np.bincount(truth), 1)
    return (signs(truth) + 1) * np.cbrt(np.maximum(np.median(counts) / (2 * counts), 1)) - 1


def gamma_for(distances: np.ndarray) -> float:
    """The kernel's `gamma`, from the squared distances between training tiles."""
    return WIDTH / max(float(distances.mean(dtype=float)), 1e-6)


def _landmarks(truth: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """A seeded sample in which rare classes and small folds are well represented."""
    chance = 1 / np.sqrt(np.bincount(truth)[truth] * np.bincount(folds)[folds])
    count = min(LANDMARKS, len(truth))
    return np.random.default_rng(0).choice(len(truth), count, False, chance / chance.sum())
