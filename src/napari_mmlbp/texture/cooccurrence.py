"""Co-occurrence features: SSGLDM after Khelifi and others (2012), and GLCM as its one-band case."""

import numpy as np
from numpy.typing import ArrayLike

from napari_mmlbp.errors import InputError
from napari_mmlbp.texture.checks import as_bands, require_finite, require_side, whole_number

FEATURE_NAMES = (
    "energy",
    "entropy",
    "inertia",
    "homogeneity",
    "asymmetry",
    "prominence",
    "correlation",
    "inverse_difference",
)
DIRECTIONS = {0: (0, 1), 45: (-1, 1), 90: (-1, 0), 135: (-1, -1)}


def quantise(data: ArrayLike, levels: int, low: ArrayLike, high: ArrayLike) -> np.ndarray:
    array = as_bands(data)
    require_finite(array)
    low, high = (np.asarray(limit, float).reshape(-1, 1, 1) for limit in (low, high))
    if not np.all(high > low):
        raise InputError("Quantising needs a high limit above the low one.")
    return np.clip(np.floor((array - low) / (high - low) * levels), 0, levels - 1).astype(np.uint8)


def cooccurrence_features(
    quantised: ArrayLike, levels: int, subset: int = 1, distance: int = 1
) -> np.ndarray:
    array = as_bands(quantised).astype(np.int64)
    subset = whole_number("number of bands in a run", subset, 1, len(array))
    require_side(array, distance + 1, f"distance {distance}")
    _, height, width = array.shape
    out = np.empty((len(array) - subset + 1, 4, 8))
    for run in range(len(out)):
        ids = np.zeros((height, width), np.int64)
        for band in array[run : run + subset]:
            _, where, ids = np.unique(ids * levels + band, return_index=True, return_inverse=True)
        vectors = array[run : run + subset].reshape(subset, -1)[:, where]
        for direction, (dy, dx) in enumerate(DIRECTIONS.values()):
            dy, dx = dy * distance, dx * distance
            a = ids[-dy:, max(-dx, 0) : width - max(dx, 0)]
            b = ids[: height + dy, max(dx, 0) : width - max(-dx, 0)]
            cells, n = np.unique([a * len(where) + b, b * len(where) + a], return_counts=True)
            p, i, j = n / n.sum(), vectors[:, cells // len(where)], vectors[:, cells % len(where)]
            mean = (i @ p)[:, None]
            square, s = ((i - j) ** 2).sum(0), (i + j - 2 * mean).sum(0)
            variance = ((i - mean) ** 2).sum(0) @ p
            out[run, direction] = (
                p @ p,
                -p @ np.log2(p),
                p @ square,
                p @ (1 / (1 + square)),
                p @ s**3,
                p @ s**4,
                1 - p @ square / 2 / variance if variance > 0 else 1,
                p @ (1 / (1 + abs(i - j).sum(0))),
            )
    return out
