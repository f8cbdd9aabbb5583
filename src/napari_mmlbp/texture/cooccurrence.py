"""Co-occurrence features: SSGLDM after Khelifi and others (2012), and GLCM as its one-band case."""

import numpy as np
from numpy.typing import ArrayLike

from napari_mmlbp.core.errors import InputError, whole_number
from napari_mmlbp.core.jobs import kernel
from napari_mmlbp.texture.glcm import glcm_features
from napari_mmlbp.texture.ssgldm import ssgldm_features
from napari_mmlbp.texture.validation import as_bands, require_finite, require_side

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
"""Degrees -> the step `(dy, dx)` from a pixel to its partner."""
_MOST_PIXELS = 2**25
"""Per band. The kernels count in 32 bits, and need some 80 bytes a pixel."""


def quantise(data: ArrayLike, levels: int, low: ArrayLike, high: ArrayLike) -> np.ndarray:
    """Reduce values to levels: `clip(floor((data - low) / (high - low) * levels), 0, levels - 1)`.

    Parameters
    ----------
    data : array_like, shape (band, y, x)
    levels : int
        From 2 to 256.
    low, high : float or array_like of shape (band,)
        Fix them once for a model and never take them from the tile, or a level would mean
        something else in each.

    Returns
    -------
    ndarray of uint8, shape (band, y, x)

    Raises
    ------
    InputError
        If a value or limit is not finite, or `high` is not above `low`.
    """
    array, levels = as_bands(data), whole_number("number of levels", levels, 2, 256)
    require_finite(array)
    lows, highs = _per_band(low, len(array)), _per_band(high, len(array))
    if not (np.isfinite(highs - lows) & (highs > lows)).all():
        raise InputError("Quantising needs finite limits, with the high one above the low one.")
    values = np.require(array, np.promote_types(array.dtype, np.float32), ["C", "W", "A"])
    return _to_levels(values.reshape(len(array), -1), levels, lows, highs).reshape(array.shape)


def cooccurrence_features(
    quantised: ArrayLike, levels: int, subset: int = 1, distance: int = 1
) -> np.ndarray:
    """Compute the co-occurrence features of a tile.

    Pairs of pixels are counted in both orders, and only where both lie in the tile.

    Parameters
    ----------
    quantised : array_like of int, shape (band, y, x)
        As `quantise` gives it.
    levels : int
    subset : int
        How many adjacent bands make a run. 1 is GLCM.
    distance : int
        Between the pixels of a pair.

    Returns
    -------
    ndarray, shape (bands - subset + 1, 4, 8)
        By run, `DIRECTIONS` and `FEATURE_NAMES`.

    Raises
    ------
    InputError
        If the values are not levels, or the tile is too small or too large.
    """
    array, levels = as_bands(quantised), whole_number("number of levels", levels, 2, 256)
    subset = whole_number("number of bands in a run", subset, 1, len(array))
    distance = whole_number("distance", distance, 1)
    require_side(array, distance + 1, f"distance {distance}")
    flat, width = _flat_levels(array, levels), array.shape[2]
    if subset == 1:
        return glcm_features(flat, width, levels, distance)
    return ssgldm_features(flat, width, subset, distance)


def _per_band(limit: ArrayLike, bands: int) -> np.ndarray:
    values = np.asarray(limit, float).ravel()
    if len(values) not in (1, bands):
        raise InputError(f"Quantising got {len(values)} limits for {bands} bands.")
    return np.full(bands, values)


def _flat_levels(array: np.ndarray, levels: int) -> np.ndarray:
    if array.size // len(array) > _MOST_PIXELS:
        raise InputError(f"A tile may have {_MOST_PIXELS:,} pixels at most; cut this one up.")
    kind = array.dtype.kind
    if kind == "f" or array.max() >= levels or (kind == "i" and array.min() < 0):
        raise InputError(
            f"Expected integer levels from 0 to {levels - 1}: quantise the tile first."
        )
    return array.astype(np.uint8, "C", copy=not array.flags.writeable).reshape(len(array), -1)


@kernel
def _to_levels(flat: np.ndarray, levels: int, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    out = np.empty(flat.shape, np.uint8)
    for band in range(len(flat)):
        low, span = lows[band], highs[band] - lows[band]
        for i in range(flat.shape[1]):
            out[band, i] = np.int32(min(max((flat[band, i] - low) / span * levels, 0), levels - 1))
    return out
