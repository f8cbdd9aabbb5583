"""Resizing a tile with a Lanczos filter. The values are Pillow's, several times as quickly."""

from functools import lru_cache

import numpy as np

from napari_mmlbp.core.jobs import kernel

_LOBES = 3


def resize(values: np.ndarray, side: int) -> np.ndarray:
    """`(band, y, x)` values as float32 at `side` pixels square, without aliasing."""
    for _ in "xy":  # the kernel works down the columns, so each pass turns the tile first
        values = np.ascontiguousarray(values.transpose(0, 2, 1), np.float32)
        if values.shape[1] != side:
            values = _weighted_rows(values, *_lanczos(values.shape[1], side))
    return values


@lru_cache(maxsize=32)
def _lanczos(length: int, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of `side` new rows: the first and the end of its old rows, and their weights."""
    scale = length / side
    width = max(scale, 1)
    centres = (np.arange(side) + 0.5) * scale
    first, end = (
        (centres + reach * width + 0.5).astype(int).clip(0, length) for reach in (-_LOBES, _LOBES)
    )
    rows = first[:, None] + np.arange((end - first).max())
    apart = (rows - centres[:, None] + 0.5) * (1 / width)
    is_used = (rows < end[:, None]) & (apart >= -_LOBES) & (apart < _LOBES)
    weights = np.sinc(apart) * np.sinc(apart / _LOBES) * is_used
    return first, end, weights / weights.cumsum(axis=1)[:, -1:]


@kernel
def _weighted_rows(
    values: np.ndarray, first: np.ndarray, end: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Sums are in float64, so that an even area stays exactly even: LBP would see any ripple."""
    bands, _, width = values.shape
    out, sums = np.empty((bands, len(first), width), np.float32), np.empty(width)
    for band in range(bands):
        for y in range(len(first)):
            for x in range(width):
                sums[x] = 0
            for source in range(first[y], end[y]):
                row, weight = values[band, source], weights[y, source - first[y]]
                for x in range(width):
                    sums[x] += row[x] * weight
            target = out[band, y]
            for x in range(width):
                target[x] = sums[x]
    return out
