"""Multispectral multiscale local binary patterns (MMLBP), after Peyret and others (2018).

A pixel's code is `riu2 + 10 * spectral`, from 0 to 39. `riu2` counts which of eight neighbours on
a ring are at least as bright as the pixel, or is 9 where they do not form one arc. `spectral` adds
1 if the previous band is at least as bright there, and 2 if the next is; the first and last bands
are each other's neighbours.

The kernels work on planes of bits: one bit per pixel, 64 to a word. A band is one flat run of
pixels, in which each neighbour is a fixed offset away. Near an edge an offset wraps into the next
row or band; the codes there are never used. `flat` holds the bands one after another, with `margin`
zeros before and after them.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy import float32, uint64
from numpy.typing import ArrayLike

from napari_mmlbp.core.errors import InputError, whole_number
from napari_mmlbp.texture.filters import halve
from napari_mmlbp.texture.simd import (
    LANES,
    WORDS,
    Mask,
    aligned,
    count_bits,
    kept_per_thread,
    lean_kernel,
    load,
    store,
    total,
    zeros,
)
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
    tile = _laid_out(padded, (radius,))
    if not tile.compare():
        raise InputError(NOT_FINITE)
    codes = np.zeros((len(padded), padded[0].size), np.uint8)
    for planes, worths in ((tile.riu2[0], (1, 2, 4, 8)), (tile.spectral, (10, 20))):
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
    tile, shares = _laid_out(array, tuple(whole)), np.empty((len(whole), len(array), CODES))
    if not tile.compare():
        raise InputError(NOT_FINITE)
    tile.count(shares)
    return shares


def pyramid_histograms(bands: np.ndarray, levels: int, radii: np.ndarray) -> np.ndarray:
    """`(level, radius, band, 40)`: `mmlbp_histograms` of float32 bands, and of their halvings.

    It is NaN where that function would refuse the level.
    """
    out = np.full((levels, len(radii), len(bands), CODES), np.nan)
    tiles = _pyramid(bands.shape, levels, tuple(radii.tolist()))
    for level, tile in enumerate(tiles):
        if level:
            halve(tiles[level - 1].bands, tile.bands)
        else:
            tile.bands[:] = bands
        if not tile.compare():
            break
        tile.count(out[level])
    return out


class _Tile:
    """Room for the `(band, y, x)` values `bands` as the kernels want them, and for their bits."""

    def __init__(self, shape: tuple[int, ...], radii: tuple[int, ...], dtype: type) -> None:
        bands, height, width = shape
        size, margin = height * width, ((max(radii) + 1) * (width + 1) // 64 + 2 + WORDS) * 64
        words = -(size // -(64 * WORDS)) * WORDS
        flat = aligned(bands * size + 2 * margin, dtype=dtype)
        flat[:margin] = flat[-margin:] = 0
        self.bands = flat[margin:-margin].reshape(shape)
        self.riu2 = np.empty((len(radii), bands, 4, words), uint64)
        self.spectral = np.empty((bands, 2, words), uint64)
        self._layout, self._sizes = (flat, margin, size), (height, width, radii, words)
        compared = np.empty((8, words + margin // 32), uint64)
        self._rings = width, np.array(radii), compared.view(Mask), compared

    def compare(self) -> bool:
        """Fill `riu2` and `spectral`, and say whether every value was a usable number."""
        _compare_rings(*self._layout, *self._rings, self.riu2)
        return _compare_bands(*self._layout, self.spectral.view(Mask))

    def count(self, out: np.ndarray) -> None:
        """After `compare`, fill in the `(radius, band, 40)` histograms."""
        _count_codes(self.riu2, self.spectral, _inside(*self._sizes), out)


def _laid_out(array: np.ndarray, radii: tuple[int, ...]) -> _Tile:
    """A copy, in a float type that holds the values exactly."""
    narrow = array.itemsize <= 2 or (array.dtype.kind == "f" and array.itemsize == 4)
    tile = _Tile(array.shape, radii, float32 if narrow else np.float64)
    tile.bands[:] = array
    return tile


@kept_per_thread
def _pyramid(shape: tuple[int, ...], levels: int, radii: tuple[int, ...]) -> list[_Tile]:
    """Room for each level that is large enough for the rings."""
    bands, height, width = shape
    shapes = [(bands, height >> level, width >> level) for level in range(levels)]
    return [_Tile(each, radii, float32) for each in shapes if min(each[1:]) > 2 * max(radii)]


@lru_cache(maxsize=16)
def _inside(height: int, width: int, radii: tuple[int, ...], words: int) -> np.ndarray:
    """`(radius, word)` bits of the pixels whose ring lies in the tile."""
    flags = np.zeros((len(radii), 64 * words), bool)
    for row, radius in zip(flags, radii, strict=True):
        row[: height * width].reshape(height, width)[radius:-radius, radius:-radius] = True
    return np.packbits(flags, axis=1, bitorder="little").view(uint64)


@lean_kernel
def _compare_bands(flat: np.ndarray, margin: int, size: int, out: np.ndarray) -> bool:
    bands, _, groups = out.shape
    usable = all_lanes = 2**LANES - 1
    for band in range(bands):
        before = margin + (band - 1 if band else bands - 1) * size
        after = margin + (band + 1 if band + 1 < bands else 0) * size
        for group in range(groups):
            centre = load(flat, margin + band * size + group * LANES)
            out[band, 0, group] = load(flat, before + group * LANES) >= centre
            out[band, 1, group] = load(flat, after + group * LANES) >= centre
            usable &= (centre >= -LARGEST) & (LARGEST >= centre)  # noqa: SIM300 (vectors lack <=)
    return usable == all_lanes


@register_jitable(forceinline=True, _nrt=False)
def _reaches(centre: Any, near: Any, side: Any, other_side: Any, far: Any, weights: Any) -> Any:
    """Whether the bilinear sample among four pixels is at least `centre`.

    Working on differences from the centre makes a flat patch an exact tie in every dtype.
    """
    sides = (side - centre) + (other_side - centre)
    return sides + weights[0] * (near - centre) >= weights[1] * (centre - far)


@lean_kernel
def _compare_rings(
    flat: np.ndarray,
    margin: int,
    size: int,
    width: int,
    radii: np.ndarray,
    masks: np.ndarray,
    compared: np.ndarray,
    riu2: np.ndarray,
) -> None:
    """Fill `riu2`. `masks` and `compared` are two views of the same scratch bits.

    Row p of those gets the bit of neighbour p, filed under the cell that it lies in. A cell is
    2 × 2 pixels, named by its top-left one. It holds a diagonal neighbour of four different
    centres, so serving all four at once halves the loads.
    """
    rings, bands, _, words = riu2.shape
    for band in range(bands):
        for ring in range(rings):
            radius = radii[ring]
            near = int(radius / math.sqrt(2))
            far, part = near + 1, radius / math.sqrt(2) - near
            weights = float32((1 - part) / part), float32(part / (1 - part))
            start, groups = margin + band * size, 64 // LANES * words
            for group in range(groups if near else 0):
                i, to = start + group * LANES, uint64(margin // LANES + group)
                a, b = load(flat, i), load(flat, i + 1)
                c, d = load(flat, i + width), load(flat, i + width + 1)
                right, below = load(flat, i + radius), load(flat, i + radius * width)
                masks[0, to], masks[4, to] = right >= a, a >= right
                masks[6, to], masks[2, to] = below >= a, a >= below
                masks[1, to] = _reaches(load(flat, i + far * width - near), c, a, d, b, weights)
                masks[3, to] = _reaches(load(flat, i + far * width + far), d, b, c, a, weights)
                masks[5, to] = _reaches(load(flat, i - near * width + far), b, a, d, c, weights)
                masks[7, to] = _reaches(load(flat, i - near * width - near), a, b, c, d, weights)
            for group in range(0 if near else groups):  # radius 1: the centres are the corners
                i, to = start + group * LANES, uint64(margin // LANES + group)
                a, b = load(flat, i), load(flat, i + 1)
                c, d = load(flat, i + width), load(flat, i + width + 1)
                ab, ac, bd, dc = a - b, a - c, b - d, d - c
                rising, falling = weights[1] * (c - b), weights[1] * (d - a)
                masks[0, to], masks[4, to] = b >= a, a >= b
                masks[6, to], masks[2, to] = c >= a, a >= c
                masks[1, to], masks[3, to] = ac + dc >= rising, bd - dc >= falling
                masks[5, to], masks[7, to] = rising >= bd - ab, falling >= ab + ac
            _ring_to_riu2(compared, margin, width, radius, near, riu2[ring, band])


@register_jitable(_nrt=False)
def _ring_to_riu2(
    compared: np.ndarray, margin: int, width: int, radius: int, near: int, out: np.ndarray
) -> None:
    far, pitch, words = near + 1, compared.shape[1], out.shape[1]

    # Move each row of bits to the start, from its cells to the centres they belong to.
    ys = (0, -far, -radius, -far, 0, near, 0, near)
    xs = (0, near, 0, -far, -radius, -far, 0, near)
    for p in range(8):
        offset = margin + ys[p] * width + xs[p]
        first, shift = p * pitch + (offset >> 6), offset & 63
        for word in range(0, words, WORDS):
            low, high = load(compared, first + word), load(compared, first + word + 1)
            store(compared, p * pitch + word, low >> shift | high << 1 << (63 - shift))

    # Add up the eight bits in binary; a ring that rises from 0 to 1 twice becomes 9.
    for word in range(0, words, WORDS):
        ones = twos = fours = eights = rose = rose_twice = zeros(compared)
        last = load(compared, 7 * pitch + word)
        for p in range(8):
            bit = load(compared, p * pitch + word)
            rises, last = bit & (last ^ -1), bit
            rose_twice, rose = rose_twice | rose & rises, rose | rises
            carry = bit & ones
            eights, fours = eights | carry & twos & fours, fours ^ carry & twos
            twos, ones = twos ^ carry, ones ^ bit
        uniform = rose_twice ^ -1
        store(out, word, ones | rose_twice)
        store(out, word + words, twos & uniform)
        store(out, word + 2 * words, fours & uniform)
        store(out, word + 3 * words, eights | rose_twice)


@lean_kernel
def _count_codes(
    riu2: np.ndarray, spectral: np.ndarray, inside: np.ndarray, out: np.ndarray
) -> None:
    """Fill in the `(radius, band, 40)` shares of each code among the pixels `inside`."""
    rings, bands, _, words = riu2.shape
    for ring in range(rings):
        counted = zeros(inside)
        for word in range(0, words, WORDS):
            counted += count_bits(load(inside, ring * words + word))
        pixels = total(counted)
        for band in range(bands):
            for value in range(10):
                neither = before = after = both = zeros(inside)
                for word in range(0, words, WORDS):
                    found = load(inside, ring * words + word)
                    for place in range(4):
                        bits = load(riu2, ((ring * bands + band) * 4 + place) * words + word)
                        found = found & (bits ^ (value >> place & 1) - 1)
                    previous = found & load(spectral, 2 * band * words + word)
                    following = load(spectral, (2 * band + 1) * words + word)
                    others = found ^ previous
                    neither += count_bits(others & (following ^ -1))
                    before += count_bits(previous & (following ^ -1))
                    after += count_bits(others & following)
                    both += count_bits(previous & following)
                out[ring, band, value] = total(neither) / pixels
                out[ring, band, value + 10] = total(before) / pixels
                out[ring, band, value + 20] = total(after) / pixels
                out[ring, band, value + 30] = total(both) / pixels
