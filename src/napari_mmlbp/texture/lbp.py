"""Multispectral multiscale local binary patterns (MMLBP), after Peyret and others (2018).

A pixel's code is `riu2 + 10 * spectral`, from 0 to 39. `riu2` counts which of eight neighbours on
a ring are at least as bright as the pixel, or is 9 where they do not form one arc. `spectral` adds
1 if the previous band is at least as bright there, and 2 if the next is; the first and last bands
are each other's neighbours.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from napari_mmlbp.errors import InputError
from napari_mmlbp.texture.checks import NOT_FINITE, as_bands, require_side
from napari_mmlbp.texture.lbp_kernels import code_bits, code_shares
from napari_mmlbp.texture.whole import whole_number

CODES = 40


def mmlbp_codes(data: ArrayLike, radius: int) -> np.ndarray:
    """The `(band, y, x)` uint8 code of every pixel of `(band, y, x)` data, for display.

    Beyond the edge, the edge pixels are repeated. NaN and infinity raise `InputError`.
    """
    array, radius = as_bands(data), whole_number("radius", radius, 1, 1000)
    padded = np.pad(array, ((0, 0), (radius, radius), (radius, radius)), mode="edge")
    riu2, spectral = _bits(padded, np.array([radius]))
    codes = np.zeros((len(padded), padded[0].size), np.uint8)
    for planes, worths in ((riu2[0], (1, 2, 4, 8)), (spectral, (10, 20))):
        for place, worth in enumerate(worths):
            packed = planes[:, place].view(np.uint8)
            codes += worth * np.unpackbits(packed, 1, codes.shape[1], bitorder="little")
    return codes.reshape(padded.shape)[:, radius:-radius, radius:-radius].copy()


def mmlbp_histograms(data: ArrayLike, radii: Iterable[int] = (1, 2, 3, 4)) -> np.ndarray:
    """The `(radius, band, 40)` share of each code in a `(band, y, x)` tile.

    Only pixels whose whole ring lies in the tile are counted, so each histogram sums to 1 and
    depends on this tile alone. NaN, infinity and a tile with no such pixel raise `InputError`.
    """
    array = as_bands(data)
    whole = [whole_number("radius", radius, 1) for radius in radii]
    if not whole:
        raise InputError("MMLBP needs at least one radius.")
    require_side(array, 2 * max(whole) + 1, f"radius {max(whole)}")
    steps = np.array(whole)
    return code_shares(*_bits(array, steps), *array.shape[1:], steps)


def _bits(array: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay the pixels out as `lbp_kernels` wants them, in a float type that holds them exactly."""
    bands, height, width = array.shape
    words = (height * width + 63) // 64
    margin = ((max(radii.tolist()) + 1) * (width + 1) // 64 + 2) * 64
    narrow = array.itemsize <= 2 or (array.dtype.kind == "f" and array.itemsize == 4)
    flat = _aligned(bands * words * 64 + 2 * margin, np.float32 if narrow else np.float64)
    planes = flat[margin:-margin].reshape(bands, -1)
    flat[:margin] = flat[-margin:] = planes[:, height * width :] = 0
    planes[:, : height * width].reshape(array.shape)[:] = array
    riu2, spectral, usable = code_bits(flat, margin, words, width, radii)
    if not usable:
        raise InputError(NOT_FINITE)
    return riu2, spectral


def _aligned(size: int, dtype: type) -> np.ndarray:
    """An empty array that starts on a cache line, so that fewer vector loads straddle two."""
    spare: np.ndarray = np.empty(size + 16, dtype)
    start = -spare.ctypes.data % 64 // spare.itemsize
    return spare[start : start + size]
