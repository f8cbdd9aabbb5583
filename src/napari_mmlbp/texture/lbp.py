"""Multispectral multiscale local binary patterns (MMLBP), after Peyret and others (2018).

A pixel's code is `riu2 + 10 * spectral`, from 0 to 39. `riu2` counts which of eight neighbours on
a ring are at least as bright as the pixel, or is 9 where they do not form one arc. `spectral` adds
1 if the previous band is at least as bright there, and 2 if the next is; the first and last bands
are each other's neighbours.

The kernels work on planes of bits: one bit per pixel, 64 to a word. A band is one flat run of
pixels, in which each neighbour is a fixed offset away. Near an edge an offset wraps into the next
row or band; the codes there are never used. `flat` holds the bands one after another, each
`64 * words` long, with `margin` spare values before and after them.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy import float32, uint64
from numpy.typing import ArrayLike

from napari_mmlbp.core.errors import InputError, whole_number
from napari_mmlbp.core.jobs import kernel
from napari_mmlbp.texture.simd import LANES, Mask, count_bits, load, spread
from napari_mmlbp.texture.validation import NOT_FINITE, as_bands, require_side

CODES = 40

LARGEST = 1e36
"""Beyond this, sums of differences could overflow. Such values only ever mark missing pixels."""


def mmlbp_codes(data: ArrayLike, radius: int) -> np.ndarray:
    """Compute the code of every pixel. Beyond the edge, the edge pixels are repeated.

    Parameters
    ----------
    data : array_like, shape (band, y, x)
    radius : int
        Of the ring, in pixels.

    Returns
    -------
    ndarray of uint8, shape (band, y, x)

    Raises
    ------
    InputError
        If `data` has another shape, or holds NaN or infinity.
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
    """Compute the share of each code in a tile.

    Only pixels whose whole ring lies in the tile are counted, so each histogram sums to 1 and
    depends on this tile alone.

    Parameters
    ----------
    data : array_like, shape (band, y, x)
    radii : iterable of int
        Of the rings, in pixels.

    Returns
    -------
    ndarray, shape (radius, band, 40)

    Raises
    ------
    InputError
        If the tile holds NaN or infinity, or is too small for a ring.
    """
    array = as_bands(data)
    whole = [whole_number("radius", radius, 1) for radius in radii]
    if not whole:
        raise InputError("MMLBP needs at least one radius.")
    require_side(array, 2 * max(whole) + 1, f"radius {max(whole)}")
    steps = np.array(whole)
    return code_shares(*_bits(array, steps), *array.shape[1:], steps)


def _bits(array: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay the pixels out as `code_bits` wants them, in a float type that holds them exactly."""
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


@kernel
def code_bits(
    flat: np.ndarray, margin: int, words: int, width: int, radii: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """The `(radius, band, 4, word)` bits of riu2 and the `(band, 2, word)` spectral bits.

    Also says whether every value was a usable number.
    """
    size = 64 * words
    bands = (len(flat) - 2 * margin) // size
    riu2 = np.empty((len(radii), bands, 4, words), uint64)
    spectral = np.empty((bands, 2, words), uint64)
    compared = np.empty((8, words + 2 * (margin // 64)), uint64)
    ring = np.empty((8, words), uint64)
    compared_lanes, spectral_lanes = compared.view(Mask), spectral.view(Mask)
    usable = True
    for band in range(bands):
        usable &= _compare_bands(flat, margin, band, spectral_lanes)
        for at in range(len(radii)):
            _compare_cells(flat, margin + band * size, size, width, radii[at], compared_lanes)
            _gather_ring(compared, width, radii[at], ring)
            _ring_to_riu2(ring, riu2[at, band])
    return riu2, spectral, usable


@kernel
def _compare_bands(flat: np.ndarray, margin: int, band: int, out: np.ndarray) -> bool:
    bands, _, groups = out.shape
    size = groups * LANES
    before, after = margin + (band - 1) % bands * size, margin + (band + 1) % bands * size
    low, high = spread(-LARGEST, flat), spread(LARGEST, flat)
    usable = all_lanes = 2**LANES - 1
    for group in range(groups):
        centre = load(flat, margin + band * size + group * LANES)
        out[band, 0, group] = load(flat, before + group * LANES) >= centre
        out[band, 1, group] = load(flat, after + group * LANES) >= centre
        usable &= (centre >= low) & (high >= centre)
    return usable == all_lanes


@register_jitable(forceinline=True)
def _reaches(centre: Any, near: Any, side: Any, other_side: Any, far: Any, weights: Any) -> Any:
    """Whether the bilinear sample among four pixels is at least `centre`.

    Working on differences from the centre makes a flat patch an exact tie in every dtype.
    """
    sides = (side - centre) + (other_side - centre)
    return sides + weights[0] * (near - centre) >= weights[1] * (centre - far)


@kernel
def _compare_cells(
    flat: np.ndarray, start: int, size: int, width: int, radius: int, out: np.ndarray
) -> None:
    """Fill row p of `out` with the bit of neighbour p, filed under the cell that it lies in.

    A cell is 2 × 2 pixels, named by its top-left one. It holds a diagonal neighbour of four
    different centres, so serving all four at once halves the loads, which are what limits speed.
    """
    near = int(radius / math.sqrt(2))
    far, part = near + 1, radius / math.sqrt(2) - near
    weights = spread(float32((1 - part) / part), flat), spread(float32(part / (1 - part)), flat)
    skipped = (out.shape[1] - size // LANES) // 2
    for group in range(size // LANES):
        i, to = start + group * LANES, uint64(skipped + group)
        a, b = load(flat, i), load(flat, i + 1)
        c, d = load(flat, i + width), load(flat, i + width + 1)
        right, below = load(flat, i + radius), load(flat, i + radius * width)
        out[0, to], out[4, to] = right >= a, a >= right
        out[6, to], out[2, to] = below >= a, a >= below
        out[1, to] = _reaches(load(flat, i + far * width - near), c, a, d, b, weights)
        out[3, to] = _reaches(load(flat, i + far * width + far), d, b, c, a, weights)
        out[5, to] = _reaches(load(flat, i - near * width + far), b, a, d, c, weights)
        out[7, to] = _reaches(load(flat, i - near * width - near), a, b, c, d, weights)


@kernel
def _gather_ring(compared: np.ndarray, width: int, radius: int, ring: np.ndarray) -> None:
    """Move each row of bits from the cell that it is filed under to the centre it belongs to."""
    near = int(radius / math.sqrt(2))
    far = near + 1
    ys = (0, -far, -radius, -far, 0, near, 0, near)
    xs = (0, near, 0, -far, -radius, -far, 0, near)
    words = ring.shape[1]
    for p in range(8):
        offset = 32 * (compared.shape[1] - words) + ys[p] * width + xs[p]
        first, shift = offset >> 6, uint64(offset & 63)
        for word in range(words):
            low, high = compared[p, uint64(first + word)], compared[p, uint64(first + word + 1)]
            ring[p, word] = low >> shift | high << uint64(1) << (uint64(63) - shift)


@kernel
def _ring_to_riu2(ring: np.ndarray, out: np.ndarray) -> None:
    """Add up the eight bits in binary; a ring that rises from 0 to 1 twice becomes 9."""
    for word in range(ring.shape[1]):
        ones = twos = fours = eights = rose = rose_twice = uint64(0)
        last = ring[7, word]
        for p in range(8):
            bit = ring[p, word]
            rose_twice |= rose & bit & ~last
            rose |= bit & ~last
            last = bit
            eights |= bit & ones & twos & fours
            fours ^= bit & ones & twos
            twos ^= bit & ones
            ones ^= bit
        out[0, word], out[1, word] = ones | rose_twice, twos & ~rose_twice
        out[2, word], out[3, word] = fours & ~rose_twice, eights | rose_twice


@kernel
def code_shares(
    riu2: np.ndarray, spectral: np.ndarray, height: int, width: int, radii: np.ndarray
) -> np.ndarray:
    """`(radius, band, 40)` histograms of the pixels at least that radius from the edge."""
    shares = np.empty((len(radii), len(spectral), 40))
    inside = np.empty(spectral.shape[2], uint64)
    for at in range(len(radii)):
        _mark_inside(inside, height, width, radii[at])
        pixels = (height - 2 * radii[at]) * (width - 2 * radii[at])
        for band in range(len(spectral)):
            _count_codes(riu2[at, band], spectral[band], inside, pixels, shares[at, band])
    return shares


@kernel
def _mark_inside(inside: np.ndarray, height: int, width: int, radius: int) -> None:
    for word in range(len(inside)):
        inside[word] = 0
    for y in range(radius, height - radius):
        start, stop = y * width + radius, (y + 1) * width - radius
        while start < stop:
            length = min(stop - start, 64 - (start & 63))
            inside[start >> 6] |= ~uint64(0) >> uint64(64 - length) << uint64(start & 63)
            start += length


@kernel
def _count_codes(
    riu2: np.ndarray, spectral: np.ndarray, inside: np.ndarray, pixels: int, out: np.ndarray
) -> None:
    for value in range(10):
        every = before = after = both = uint64(0)
        for word in range(len(inside)):
            found = inside[word]
            for place in range(4):
                found &= riu2[place, word] ^ uint64((value >> place & 1) - 1)
            every += count_bits(found)
            before += count_bits(found & spectral[0, word])
            after += count_bits(found & spectral[1, word])
            both += count_bits(found & spectral[0, word] & spectral[1, word])
        out[value] = (every + both - before - after) / pixels
        out[value + 10], out[value + 20] = (before - both) / pixels, (after - both) / pixels
        out[value + 30] = both / pixels
