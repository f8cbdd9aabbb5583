"""Multispectral multiscale local binary patterns (MMLBP), after Peyret and others (2018)."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from napari_mmlbp.jit import kernel
from napari_mmlbp.texture.checks import as_bands, require_finite, require_side, whole_number

CODES = 40


def mmlbp_codes(data: ArrayLike, radius: int) -> np.ndarray:
    """The `(band, y, x)` uint8 code of each pixel."""
    radius = whole_number("radius", radius, 1)
    padded = np.pad(_pixels(data), ((0, 0), (radius, radius), (radius, radius)), mode="edge")
    return _codes(padded, radius)[:, radius:-radius, radius:-radius]


def mmlbp_histograms(data: ArrayLike, radii: Iterable[int] = (1, 2, 3, 4)) -> np.ndarray:
    """The `(radius, band, 40)` share of each code."""
    pixels = _pixels(data)
    radii = [whole_number("radius", radius, 1) for radius in radii]
    require_side(pixels, 2 * max(radii) + 1, f"radius {max(radii)}")
    return np.stack([_shares(_codes(pixels, radius), radius) for radius in radii])


def _pixels(data: ArrayLike) -> np.ndarray:
    array = as_bands(data)
    require_finite(array)
    return np.require(array, np.promote_types(array.dtype, np.float32), "CWA")


@kernel
def _shares(codes: np.ndarray, radius: int) -> np.ndarray:
    bands, height, width = codes.shape
    counts = np.zeros((bands, CODES))
    for band in range(bands):
        for y in range(radius, height - radius):
            for x in range(radius, width - radius):
                counts[band, codes[band, y, x]] += 1
    return counts / ((height - 2 * radius) * (width - 2 * radius))


@kernel
def _codes(pixels: np.ndarray, radius: int) -> np.ndarray:
    bands, height, width = pixels.shape
    flat = pixels.reshape(bands, -1)
    codes = np.zeros(flat.shape, np.uint8)
    start = radius * width + radius
    count = height * width - 2 * start
    near = int(radius / math.sqrt(2))
    part = radius / math.sqrt(2) - near
    inner, outer = np.float32((1 - part) / part), np.float32(part / (1 - part))
    for band in range(bands):
        centre, out = flat[band, start:], codes[band, start:]
        for p, (dy, dx) in enumerate(((0, 1), (-1, 0), (0, -1), (1, 0))):
            other = flat[band, start + radius * (dy * width + dx) :]
            for i in range(count):
                out[i] |= (other[i] >= centre[i]) << (2 * p)
        for p, (dy, dx) in enumerate(((-1, 1), (-1, -1), (1, -1), (1, 1))):
            at = start + near * (dy * width + dx)
            a, b = flat[band, at:], flat[band, at + dx :]
            d, e = flat[band, at + dy * width :], flat[band, at + dy * width + dx :]
            for i in range(count):
                c = centre[i]
                bit = (b[i] - c) + (d[i] - c) + inner * (a[i] - c) >= outer * (c - e[i])
                out[i] |= bit << (2 * p + 1)
        before, after = flat[band - 1, start:], flat[(band + 1) % bands, start:]
        for i in range(count):
            ring = out[i]
            turns = ring ^ (ring >> 1 | (ring & 1) << 7)
            turns &= turns - 1
            ones = (ring & 0x55) + (ring >> 1 & 0x55)
            ones = (ones & 0x33) + (ones >> 2 & 0x33)
            riu2 = 9 if turns & (turns - 1) else (ones & 15) + (ones >> 4)
            out[i] = riu2 + 10 * (before[i] >= centre[i]) + 20 * (after[i] >= centre[i])
    return codes.reshape(pixels.shape)
