"""A fitted member of the stack: a map into its own space, and RBF scores there."""

from dataclasses import dataclass

import numpy as np

# Standardised features are stored as whole numbers of this step. That makes models a quarter of
# the size, and distances exact, so a tile's grade cannot depend on what it is graded along with.
STEPS_PER_SD = 12
_MOST_STEPS = 64


@dataclass(frozen=True, eq=False)
class Space:
    """Chosen features, centred, scaled, then either projected or rounded to whole steps."""

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray | None = None

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scaled = pick(features, self.columns) - self.centre
        scaled *= self.scale
        if self.axes is not None:
            return scaled.astype(float) @ self.axes.astype(float)
        return np.rint(scaled.clip(-_MOST_STEPS, _MOST_STEPS, out=scaled), out=scaled).astype(
            np.int8
        )


@dataclass(frozen=True, eq=False)
class Member:
    """`score = exp(-gamma * |space(x) - support|²) @ weights + bias`, one column per class."""

    space: Space
    support: np.ndarray
    gamma: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    def distances(self, features: np.ndarray) -> np.ndarray:
        """Squared distances `(tile, support)`."""
        return squared_distances(self.space(features), self.support)

    def scores(self, distances: np.ndarray) -> np.ndarray:
        similarity = rbf(distances, float(self.gamma)).astype(float)
        return np.einsum("ts,cs->tc", similarity, np.ascontiguousarray(self.weights.T)) + self.bias


@dataclass(frozen=True, eq=False)
class MemberFit:
    """A member, and how it did on each training tile while that tile's fold was held out."""

    member: Member
    scores: np.ndarray
    """`(tile, class)` out-of-fold scores, with the member's final settings."""
    test_scores: np.ndarray
    """The same, with settings chosen without the fold, for an honest accuracy figure."""
    nearness: np.ndarray
    """`nearness` of each tile to the tiles of the other folds."""


def pick(features: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`features[:, columns]`, without a copy where the columns are a run."""
    if (np.diff(columns) == 1).all():
        return features[:, columns[0] : columns[-1] + 1]
    return features.take(columns, axis=1)


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    precision: type[np.floating] = np.float32 if first.dtype == np.int8 else np.float64
    left = first.astype(precision)
    right = left if second is first else second.astype(precision)
    distances = left @ right.T
    distances *= -2
    distances += np.einsum("ij,ij->i", left, left)[:, None]
    distances += np.einsum("ij,ij->i", right, right)
    return np.maximum(distances, 0, out=distances)


def rbf(distances: np.ndarray, gamma: float) -> np.ndarray:
    similarity = np.multiply(distances, -gamma, dtype=np.float32)
    return np.exp(similarity.clip(min=-60, out=similarity), out=similarity)  # no slow denormals


def nearness(distances: np.ndarray) -> np.ndarray:
    """The log of each row's least squared distance: large for a tile unlike any other."""
    return np.log(distances.min(axis=1).astype(float) + 1e-6)


def nearness_across(distances: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`nearness` among the pairs whose folds differ, given the folds of the rows and columns."""
    return nearness(np.where(rows[:, None] == columns, np.inf, distances))


def signs(truth: np.ndarray) -> np.ndarray:
    """One-versus-all targets `(tile, class)` of +1 and -1."""
    return 2.0 * np.eye(truth.max() + 1)[truth] - 1
