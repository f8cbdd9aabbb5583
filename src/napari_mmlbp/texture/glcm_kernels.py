"""Co-occurrence features of single bands, from dense tables of counts."""

import numpy as np
from numba.extending import register_jitable
from numpy import uint16, uint64

from napari_mmlbp.jit import kernel
from napari_mmlbp.texture import pair_counts as pairs
from napari_mmlbp.texture.pair_counts import flat_offsets, n_log_n, wrapped_columns

_SIDE = 32
"""Up to this many levels, three pixels fit one 15-bit key."""
_AREA, _VOLUME = _SIDE**2, _SIDE**3
_TRIPLES_FROM = 6000
"""From this many pixels, saving increments repays folding the larger tables."""
_MOST_IN_TRIPLES = 2**16 - 1
"""The 16-bit counters are folded before they can wrap all the way round."""


@kernel
def glcm_features(
    flat: np.ndarray, width: int, levels: int, distance: int, logs: np.ndarray
) -> np.ndarray:
    """`(band, 4, 8)` features of `(band, pixel)` levels.

    Increments are what limits the speed, so most pixels are counted in threes: a pixel with its
    left and upper partners holds a pair in three directions, and three in a diagonal line hold two
    in the fourth. The pixels before `head` are counted pair by pair.
    """
    bands, size = flat.shape
    offsets = flat_offsets(width, distance)
    stretch = 2 * offsets[3]
    in_triples = levels <= _SIDE and size >= _TRIPLES_FROM and stretch <= _MOST_IN_TRIPLES
    head = offsets[3] + (size - offsets[3]) % stretch if in_triples else size
    between_folds = max(_MOST_IN_TRIPLES // stretch, 1) * stretch
    triples = np.zeros(2 * _VOLUME + 32 if in_triples else 32, uint16)
    triples = triples[-np.int64(triples.ctypes.data) % 64 // 2 :]  # from the start of a cache line
    keys = np.empty(min(size, 2**16) // 4 * 4 + 4, uint16)
    folded, earlier = np.zeros(5 * _AREA, uint16), np.zeros(5 * _AREA, uint16)
    counts = np.empty((4, max(levels, _SIDE), max(levels, _SIDE)), np.int32)
    scratch, features = np.empty((2, 2 * levels), np.int64), np.empty((bands, 4, 8))
    for band in range(bands):
        plane = flat[band]
        counts[:] = 0
        for start in range(head, size, between_folds):
            _count_triples(plane, start, min(start + between_folds, size), offsets, keys, triples)
            _fold_triples(triples, folded, earlier, counts.ravel())
            folded, earlier = earlier, folded
        for direction in range(4):
            _count_rest(plane, head, width, distance, direction, counts[direction])
            _describe(counts[direction], levels, logs, scratch, features[band, direction])
    return features


@kernel
def _count_triples(
    plane: np.ndarray, start: int, stop: int, offsets: tuple, keys: np.ndarray, triples: np.ndarray
) -> None:
    left, _, up, diagonal = offsets
    _make_keys(plane, start - left, start - up, start, stop - start, keys, 0)
    _increment(keys, stop - start, triples)
    for line, first in enumerate(range(start, stop, 2 * diagonal)):
        _make_keys(
            plane, first - diagonal, first + diagonal, first, diagonal, keys, line * diagonal
        )
    _increment(keys, (stop - start) // 2, triples[_VOLUME:])


@register_jitable(forceinline=True)
def _make_keys(
    plane: np.ndarray, high: int, middle: int, low: int, count: int, keys: np.ndarray, to: int
) -> None:
    for i in range(count):
        partners = plane[uint64(high + i)] << 10 | plane[uint64(middle + i)] << 5
        keys[uint64(to + i)] = partners | plane[uint64(low + i)]


@kernel
def _increment(keys: np.ndarray, count: int, table: np.ndarray) -> None:
    fours = keys.view(uint64)  # one load serves four increments
    for i in range(count // 4):
        four = fours[i]
        for place in range(4):
            table[uint16(four >> uint64(16 * place))] += 1
    for i in range(count // 4 * 4, count):
        table[keys[i]] += 1


@kernel
def _fold_triples(
    triples: np.ndarray, folded: np.ndarray, earlier: np.ndarray, cells: np.ndarray
) -> None:
    """Sum out each pixel of the three in turn, and add what is new since the last fold.

    `folded` gets a table for each of the first three directions, and two for the fourth.
    Emptying the tables would cost as much as folding them, so they just wrap round at 2¹⁶.
    """
    for table in range(2):
        for high in range(_SIDE):
            for low in range(_SIDE):
                at = table * _VOLUME + high * _AREA + low
                folded[uint64(3 * table * _AREA + high * _SIDE + low)] = _sum(triples, at, _SIDE)
        for i in range(_AREA):
            folded[uint64((2 + 2 * table) * _AREA + i)] = _sum(triples, table * _VOLUME + i, _AREA)
    for i in range(_AREA):
        folded[_AREA + i] = _sum(triples, i * _SIDE, 1)
    for part in range(5):
        for i in range(_AREA):
            new = folded[uint64(part * _AREA + i)] - earlier[uint64(part * _AREA + i)]
            cells[uint64(min(part, 3) * _AREA + i)] += uint16(new)


@register_jitable(forceinline=True)
def _sum(triples: np.ndarray, start: int, step: int) -> np.uint16:
    total = uint16(0)
    for i in range(_SIDE):
        total = uint16(total + triples[uint64(start + i * step)])
    return total


@kernel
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
        for i in range(column, len(plane), width):
            if i >= offset:
                counts[plane[uint64(i - offset)], plane[uint64(i)]] -= 1


@kernel
def _describe(
    counts: np.ndarray, levels: int, logs: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> None:
    """The features of one table, with each pair taken in both orders."""
    scratch[:] = 0
    squares = information = 0.0
    for i in range(uint64(levels)):
        same = 2 * np.int64(counts[i, i])
        scratch[0, 0] += same
        scratch[1, i + i] += same
        row_squares, row_information = np.int64(0), 0.0
        for j in range(i + uint64(1), uint64(levels)):
            count = np.int64(counts[i, j] + counts[j, i])  # either may be negative
            scratch[0, j - i] += 2 * count
            scratch[1, i + j] += 2 * count
            row_squares += count * count
            row_information += n_log_n(count, logs)
        squares += float(same) ** 2 + 2 * row_squares
        information += n_log_n(same, logs) + 2 * row_information
    total = scratch[0].sum()
    out[pairs.ENERGY] = squares / float(total) ** 2
    out[pairs.ENTROPY] = (n_log_n(total, logs) - information) / total
    _describe_means(scratch[0, :levels], scratch[1], total, out)


@kernel
def _describe_means(differences: np.ndarray, sums: np.ndarray, total: int, out: np.ndarray) -> None:
    """The other six features, from the histograms of |i - j| and of i + j."""
    inertia = homogeneity = inverse = mean = second = third = fourth = 0.0
    for step, count in enumerate(differences):
        inertia += count * step**2
        homogeneity += count / (1 + step**2)
        inverse += count / (1 + step)
    for value, count in enumerate(sums):
        mean += count * value
    mean /= total
    for value, count in enumerate(sums):
        s = value - mean
        second += count * s**2
        third += count * s**3
        fourth += count * s**4
    out[pairs.INERTIA], out[pairs.HOMOGENEITY] = inertia / total, homogeneity / total
    out[pairs.ASYMMETRY], out[pairs.PROMINENCE] = third / total, fourth / total
    out[pairs.CORRELATION] = (second - inertia) / (second + inertia) if second + inertia else 1
    out[pairs.INVERSE] = inverse / total
