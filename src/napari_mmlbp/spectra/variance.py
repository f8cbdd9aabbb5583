"""How much of all the bands a few of them can reproduce, by least squares."""

from collections.abc import Sequence

import numpy as np

SLACK = 1.05
"""A step of the search may leave this many times the variance that the best step would leave."""


def variance_kept(covariance: np.ndarray, order: Sequence[int]) -> np.ndarray:
    """The share of the total variance explained by the first one, two, ... bands of `order`."""
    total, left = np.trace(covariance), []
    for band in order:
        covariance = _without(covariance, band)
        left.append(np.trace(covariance))
    return np.clip(1 - np.array(left) / total, 0, 1) if total > 0 else np.ones(len(order))


class VarianceGuard:
    """Limits each step of the MDI search to bands that explain nearly as much as any could.

    Θ rewards a band for sharing little, whether or not it shows much. Left alone it gathers the
    faintest bands that survive screening, and can miss the stains altogether.
    """

    def __init__(self, covariance: np.ndarray) -> None:
        self._covariance = covariance
        self._tolerance = 1e-9 * np.trace(covariance)

    def pairs(self) -> np.ndarray:
        """A `(band, band)` mask of the pairs to start from, each once."""
        bands = np.arange(len(self._covariance))
        left = np.array(
            [_left_by_each(_without(self._covariance, band)) for band in bands.tolist()]
        )
        left[bands[:, None] >= bands] = np.inf
        return self._near_least(left)

    def additions(self, chosen: Sequence[int]) -> np.ndarray:
        """The bands that may join `chosen`."""
        covariance = self._covariance
        for band in chosen:
            covariance = _without(covariance, band)
        left = _left_by_each(covariance)
        left[list(chosen)] = np.inf
        return np.flatnonzero(self._near_least(left))

    def _near_least(self, left: np.ndarray) -> np.ndarray:
        return left <= SLACK * max(left.min(), 0) + self._tolerance


def _without(covariance: np.ndarray, band: int) -> np.ndarray:
    """The covariance of what remains once everything is regressed on `band`."""
    row = covariance[band]
    return covariance - np.outer(row, row / row[band]) if row[band] > 0 else covariance


def _left_by_each(covariance: np.ndarray) -> np.ndarray:
    """The total variance that would remain after regressing on each band alone."""
    own = covariance.diagonal()
    explained = np.einsum("ij,ij->j", covariance, covariance) / np.where(own > 0, own, np.inf)
    return own.sum() - explained
