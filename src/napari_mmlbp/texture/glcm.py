"""The kernels of GLCM: co-occurrence features of single bands, from dense tables of pairs.

Increments are what limits the speed, so most pixels are counted in threes: a pixel with its left
and upper partners holds a pair in three directions, and three in a diagonal line hold two in the
fourth. Summing out one pixel of the three then leaves a table of pairs.
"""

import math

import numpy as np
from numba.extending import register_jitable
from numpy import uint16, uint32, uint64

from napari_mmlbp.texture.simd import (
    LANES,
    add_to,
    aligned,
    kept_per_thread,
    lean_kernel,
    load,
    load_bytes,
    load_word,
    store,
    total,
    zeros,
)

ENERGY, ENTROPY, INERTIA, HOMOGENEITY, ASYMMETRY, PROMINENCE, CORRELATION, INVERSE = range(8)

_N_LOG_N = np.arange(4096) * np.log2(np.arange(4096).clip(1))
_SIDE = 32
"""Up to this many levels, three pixels fit one 16-bit key."""
_AREA = _SIDE**2
_SLAB = _AREA + 112
"""Cells for each level of a triple's first pixel. With 1,024, busy cells would share cache sets."""
_TRIPLES_FROM = 6000
"""From this many pixels, saving increments repays folding the larger tables."""
_KEYS = 1024
"""Made at a time, so that they leave the cache to the table."""
_HALF = 2**16 - 1
"""A cell counts corner triples in its low 16 bits, and diagonal triples in its high 16."""


def glcm_features(flat: np.ndarray, width: int, levels: int, distance: int) -> np.ndarray:
    """`(band, 4, 8)` features of `(band, pixel)` uint8 levels."""
    bands, size = flat.shape
    diagonal = flat_offsets(width, distance)[3]
    in_triples = levels <= _SIDE and size >= _TRIPLES_FROM and 2 * LANES <= diagonal <= _HALF // 2
    head = diagonal + (size - diagonal) % (2 * diagonal) if in_triples else size
    scratch, features = _scratch(levels), np.empty((bands, 4, 8))
    _measure(flat, head, width, levels, distance, *scratch, _N_LOG_N, features)
    return features


@kept_per_thread
def _scratch(levels: int) -> tuple[np.ndarray, ...]:
    """The arrays that `_measure` works in. They need no emptying between tiles."""
    triples, side = aligned(_SIDE * _SLAB, dtype=uint32), max(levels, _SIDE)
    folds = aligned(2, 3, _SIDE, _SIDE, dtype=uint32)
    triples[:] = folds[:] = 0
    pairs, sums = aligned(4, side, side, dtype=uint32), np.empty(2 * levels, np.int64)
    return np.empty(_KEYS + _HALF, uint16), triples, folds, pairs, sums


@register_jitable
def flat_offsets(width: int, distance: int) -> tuple[int, int, int, int]:
    """For each direction, how far before a pixel its partner is in a flattened band."""
    up = distance * width
    return distance, up - distance, up, up + distance


@register_jitable
def wrapped_columns(direction: int, width: int, distance: int) -> tuple[int, int]:
    """The range of columns where that offset runs off the side and into another row."""
    if direction == 1:
        return width - distance, width
    return 0, 0 if direction == 2 else distance


@lean_kernel
def _measure(
    flat: np.ndarray,
    head: int,
    width: int,
    levels: int,
    distance: int,
    keys: np.ndarray,
    triples: np.ndarray,
    folds: np.ndarray,
    pairs: np.ndarray,
    sums: np.ndarray,
    logs: np.ndarray,
    out: np.ndarray,
) -> None:
    """The pixels before `head` are counted pair by pair, and the others in threes."""
    bands, size = flat.shape
    offsets = flat_offsets(width, distance)
    stretch = _HALF - _HALF % (2 * offsets[3])  # too few pixels for a count to pass `_HALF`
    for band in range(bands):
        for at in range(0, pairs.size, LANES):
            store(pairs, at, zeros(pairs))
        start = head
        while start < size:
            stop = start + stretch if start + stretch < size else size
            _count_triples(flat[band], start, stop, offsets, keys, triples)
            _fold_triples(triples, folds[0], folds[1], pairs)
            start = stop
        for direction in range(4):
            _count_rest(flat[band], head, width, distance, direction, pairs[direction])
            _describe(pairs[direction], levels, logs, sums, out[band, direction])


@lean_kernel
def _count_triples(
    plane: np.ndarray, start: int, stop: int, offsets: tuple, keys: np.ndarray, triples: np.ndarray
) -> None:
    left, _, up, diagonal = offsets
    for in_line in range(2):
        high, middle = (-diagonal, diagonal) if in_line else (-left, -up)
        length = diagonal if in_line else 2 * diagonal  # a diagonal triple serves two pixels
        one, waiting = uint32(1 << 16 * in_line), 0
        for line in range(start, stop, 2 * diagonal):
            for first in range(0, length, 2 * LANES):
                i = first if first + 2 * LANES < length else length - 2 * LANES
                key = load_bytes(plane, line + high + i) * _SLAB
                key += load_bytes(plane, line + middle + i) * _SIDE
                store(keys, waiting + i, key + load_bytes(plane, line + i))
            waiting += length
            if waiting >= _KEYS or line + 2 * diagonal == stop:
                for i in range(waiting >> 2):
                    four = load_word(keys, 4 * i)  # one load serves four increments
                    for place in range(4):
                        triples[uint16(four >> uint64(16 * place))] += one
                for i in range(waiting & -4, waiting):
                    triples[keys[i]] += one
                waiting = 0


@lean_kernel
def _fold_triples(
    triples: np.ndarray, folded: np.ndarray, earlier: np.ndarray, pairs: np.ndarray
) -> None:
    """Sum out each pixel of the three in turn, and add to `pairs` what is new since the last fold.

    Emptying `triples` would cost as much as folding them, so `earlier` keeps the last fold's sums.
    """
    for high in range(_SIDE):
        for x in range(0, _SIDE, LANES):
            column = zeros(triples)
            for middle in range(_SIDE):
                column += load(triples, high * _SLAB + middle * _SIDE + x)
            store(folded, high * _SIDE + x, column)
        for middle in range(_SIDE):
            row = zeros(triples)
            for x in range(0, _SIDE, LANES):
                cells = load(triples, high * _SLAB + middle * _SIDE + x)
                add_to(folded, 2 * _AREA + middle * _SIDE + x, cells)
                row += cells
            folded[1, high, middle] = total(row)
    for direction in range(3):
        for cell in range(0, _AREA, LANES):
            at = direction * _AREA + cell
            new = load(folded, at) - load(earlier, at)
            store(earlier, at, load(folded, at))
            store(folded, at, zeros(folded))
            add_to(pairs, at, new & _HALF)
            if direction != 1:  # the two ends of a diagonal triple are no pair
                add_to(pairs, 3 * _AREA + cell, new >> 16)


@lean_kernel
def _count_rest(
    plane: np.ndarray, head: int, width: int, distance: int, direction: int, counts: np.ndarray
) -> None:
    """Count the pairs that no triple holds, then take out all those that wrap round a side."""
    offset = flat_offsets(width, distance)[direction]
    lag = distance if direction == 1 else 0  # a triple's 45° pair ends at its left pixel
    for start, stop in ((offset, head - lag), (len(plane) - lag, len(plane))):
        for i in range(start, stop):
            counts[plane[uint64(i - offset)], plane[uint64(i)]] += 1
    for column in range(*wrapped_columns(direction, width, distance)):
        for i in range(offset + (column - offset) % width, len(plane), width):
            counts[plane[uint64(i - offset)], plane[uint64(i)]] -= 1


@register_jitable(_nrt=False)
def _n_log_n(count: int, logs: np.ndarray) -> float:
    return logs[uint64(count)] if count < len(logs) else count * math.log2(count)


@lean_kernel
def _describe(
    counts: np.ndarray, levels: int, logs: np.ndarray, sums: np.ndarray, out: np.ndarray
) -> None:
    """The features of one table, with each pair taken in both orders.

    `sums` is room for the histogram of i + j.
    """
    for value in range(len(sums)):
        sums[value] = 0
    pairs = squares = information = inertia = homogeneity = inverse = mean = 0.0
    for step in range(levels):
        found, found_squares, found_information = 0, 0, 0.0
        for i in range(levels - step):
            low, high = uint64(i), uint64(i + step)
            count = int(uint32(counts[low, high] + counts[high, low]))  # either may wrap
            sums[uint64(2 * i + step)] += count << (step > 0)
            found += count
            found_squares += count * count
            found_information += _n_log_n(count, logs)
        sides = 2.0 if step else 1.0  # of the table's diagonal
        pairs += sides * found
        squares += sides * found_squares
        information += sides * found_information
        inertia += sides * found * step * step
        homogeneity += sides * found / (1 + step * step)
        inverse += sides * found / (1 + step)
    for value in range(len(sums)):
        mean += sums[value] * value
    mean /= pairs
    second = third = fourth = 0.0
    for value in range(len(sums)):
        s = value - mean
        term = sums[value] * s * s
        second, third, fourth = second + term, third + term * s, fourth + term * s * s
    out[ENERGY] = squares / (pairs * pairs)
    out[ENTROPY] = (_n_log_n(int(pairs), logs) - information) / pairs
    out[INERTIA], out[HOMOGENEITY] = inertia / pairs, homogeneity / pairs
    out[ASYMMETRY], out[PROMINENCE] = third / pairs, fourth / pairs
    out[CORRELATION] = (second - inertia) / (second + inertia) if second + inertia else 1
    out[INVERSE] = inverse / pairs
