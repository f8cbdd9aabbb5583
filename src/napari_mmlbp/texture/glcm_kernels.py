"""Co-occurrence features of single bands, from dense tables of counts."""

import numpy as np
from numpy import uint16, uint32, uint64

from napari_mmlbp.jit import kernel
from napari_mmlbp.texture import pair_counts as pairs
from napari_mmlbp.texture.pair_counts import flat_offsets, n_log_n, wrapped_columns

_SIDE = 32
"""Up to this many levels, a pixel and two partners fit one 15-bit key."""
_TRIPLES_FROM = 6000
"""From this many pixels, halving the increments repays folding the larger tables."""
_BATCH = 1024
_MOST_IN_TRIPLES = 63 * _BATCH
"""The 16-bit counters are folded before they can wrap all the way round."""


@kernel
def glcm_features(
    flat: np.ndarray, width: int, levels: int, distance: int, logs: np.ndarray
) -> np.ndarray:
    """`(band, 4, 8)` features of `(band, pixel)` levels."""
    bands, size = flat.shape
    features = np.empty((bands, 4, 8))
    offsets = flat_offsets(width, distance)
    side = max(levels, _SIDE)
    counts = np.empty((4, side, side), uint32)
    in_triples = levels <= _SIDE and size >= _TRIPLES_FROM
    triples = np.zeros(2 * _SIDE**3 + 32 if in_triples else 32, uint16)
    triples = triples[-np.int64(triples.ctypes.data) % 64 // 2 :]  # from the start of a cache line
    folded = np.zeros((2, 4 * _SIDE**2), uint16)
    head = offsets[3] + (size - offsets[3]) % 4 if in_triples else size
    keys, scratch = np.empty(_BATCH, uint16), np.empty((2, 2 * levels), np.int64)
    for band in range(bands):
        plane = flat[band]
        counts[:] = 0
        for start in range(head, size, _MOST_IN_TRIPLES):
            stop = min(start + _MOST_IN_TRIPLES, size)
            _count_triples(plane, start, stop, offsets, keys, triples)
            _fold_triples(triples, folded, counts)
        for direction in range(4):
            first, last = wrapped_columns(direction, width, distance)
            _count_pairs(plane, head, offsets[direction], width, first, last, counts[direction])
            _describe(counts[direction], levels, logs, scratch, features[band, direction])
    return features


@kernel
def _count_triples(
    plane: np.ndarray, start: int, stop: int, offsets: tuple, keys: np.ndarray, triples: np.ndarray
) -> None:
    """Count each pixel with two partners at once: increments are what limits the speed."""
    fours = keys.view(uint64)
    for table in range(2):
        for first in range(start, stop, _BATCH):
            high, middle = first - offsets[2 * table], first - offsets[2 * table + 1]
            length = min(_BATCH, stop - first)
            for i in range(length):
                partners = plane[uint64(high + i)] << 10 | plane[uint64(middle + i)] << 5
                keys[i] = table << 15 | partners | plane[uint64(first + i)]
            for i in range(length // 4):
                four = fours[i]
                for place in range(4):
                    triples[uint16(four >> uint64(16 * place))] += 1


@kernel
def _fold_triples(triples: np.ndarray, folded: np.ndarray, counts: np.ndarray) -> None:
    """Sum out one partner and then the other, and add what is new since the last fold.

    Emptying the tables would cost as much as folding them, so they just wrap round at 2¹⁶.
    """
    area = _SIDE * _SIDE
    for table in range(2):
        for high in range(_SIDE):
            at = (table * _SIDE + high) * area
            for level in range(_SIDE):
                total = uint16(0)
                for middle in range(_SIDE):
                    total = uint16(total + triples[uint64(at + middle * _SIDE + level)])
                folded[0, uint64(2 * table * area + high * _SIDE + level)] = total
        for i in range(area):
            total = uint16(0)
            for high in range(_SIDE):
                total = uint16(total + triples[uint64((table * _SIDE + high) * area + i)])
            folded[0, uint64((2 * table + 1) * area + i)] = total
    cells = counts.reshape(4 * area)
    for i in range(4 * area):
        cells[i] += uint16(folded[0, i] - folded[1, i])
        folded[1, i] = folded[0, i]


@kernel
def _count_pairs(
    plane: np.ndarray, stop: int, offset: int, width: int, first: int, last: int, counts: np.ndarray
) -> None:
    """Count the pairs of the pixels before `stop`, then take out all that wrap round a side."""
    for i in range(offset, stop):
        counts[plane[uint64(i - offset)], plane[uint64(i)]] += 1
    for column in range(first, last):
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
        row_squares, row_information = 0, 0.0
        for j in range(i + uint64(1), uint64(levels)):
            count = np.int64(counts[i, j] + counts[j, i])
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
