"""The kernels of SSGLDM: co-occurrence features of runs of adjacent bands.

The table of pairs is never built: pixels are sorted so that equal spectra lie together, and the
table is counted one row at a time. The features that are means over pairs come from running sums
over the bands, to which each run adds one band and from which it drops one.
"""

import math
from functools import lru_cache, partial

import numpy as np
from numba.extending import register_jitable
from numpy import int32, uint8, uint32, uint64

from napari_mmlbp.core.jobs import kernel
from napari_mmlbp.texture.glcm import (
    ASYMMETRY,
    CORRELATION,
    ENERGY,
    ENTROPY,
    HOMOGENEITY,
    INERTIA,
    INVERSE,
    PROMINENCE,
    flat_offsets,
    wrapped_columns,
)


def ssgldm_features(flat: np.ndarray, width: int, subset: int, distance: int) -> np.ndarray:
    """`(run, 4, 8)` features of `(band, pixel)` uint8 levels, for runs of `subset` bands."""
    features = np.empty((len(flat) - subset + 1, 4, 8))
    gains = _gains(1 << (2 * flat.shape[1]).bit_length())
    _count_features(flat, width, subset, distance, gains, features)
    _mean_features(flat, width, subset, distance, features)
    return features


@lru_cache(maxsize=4)
def _gains(size: int) -> np.ndarray:
    """How much n log2 n grows from each n to the next, for n below `size`."""
    counts = np.arange(size + 1)
    return np.diff(counts * np.log2(counts.clip(1)))


@kernel
def _count_features(
    flat: np.ndarray, width: int, subset: int, distance: int, gains: np.ndarray, out: np.ndarray
) -> None:
    """Fill in energy and entropy of `(run, 4, 8)` features, from `(band, pixel)` levels."""
    bands, size = flat.shape
    height, pitch = size // width, width + distance
    places = np.empty(size, uint32)  # in `spectra`, which has a border of zeros all round
    for y in range(height):
        for x in range(width):
            places[y * width + x] = (y + distance) * pitch + distance + x
    spectra = np.zeros((height + 2 * distance) * pitch + 2 * distance, uint32)
    order, spare = np.empty(size, uint32), np.empty(size, uint32)
    for pixel in range(size):
        order[pixel] = pixel
    changes, rows = np.empty(size, uint8), np.empty(2 * size + 2, uint32)
    sorted_at, offsets = np.empty((2, size), uint32), flat_offsets(pitch, distance)
    for band in range(bands):
        _sort_by(flat[band], order, spare)
        order, spare = spare, order
        run = band - subset + 1
        if run < 0:
            continue
        _mark_changes(flat[run : band + 1], order, changes)
        found = _number_spectra(changes, order, places, spectra, sorted_at)
        for first in (0, 2):
            rows[: 2 * found + 2] = 0
            sums = _count_rows(spectra, sorted_at, offsets[first], offsets[first + 1], rows, gains)
            for direction, (repeats, information) in enumerate(sums, first):
                tall, wide = direction > 0, direction != 2
                total = 2.0 * (height - distance * tall) * (width - distance * wide)
                out[run, direction, ENERGY] = (2 * repeats + total) / total**2
                out[run, direction, ENTROPY] = max(math.log2(total) - information / total, 0)


@kernel
def _sort_by(plane: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    """A stable counting sort: after one per band, pixels alike in the last few are adjacent."""
    starts = np.zeros(257, uint32)
    for level in plane:
        starts[level + 1] += 1
    for level in range(256):
        starts[level + 1] += starts[level]
    for pixel in order:
        level = plane[pixel]
        at = starts[level]
        starts[level] = at + 1
        out[at] = pixel


@kernel
def _mark_changes(run: np.ndarray, order: np.ndarray, changes: np.ndarray) -> None:
    """Make `changes` non-zero where the spectrum differs from the one before it in `order`."""
    for i in range(len(order)):
        changes[i] = i == 0
    for band in range(len(run)):
        last = uint8(0)
        for i in range(len(order)):
            level = run[band, order[i]]
            changes[i] |= level ^ last
            last = level


@kernel
def _number_spectra(
    changes: np.ndarray, order: np.ndarray, places: np.ndarray, spectra: np.ndarray, out: np.ndarray
) -> int:
    """Number the distinct spectra from 1 in `spectra`, and return how many there are.

    For each pixel in order, `out` gets its place, and how many partners earlier spectra can have.
    """
    found = before = 0
    for i in range(len(order)):
        found += changes[i] != 0
        before = 2 * i if changes[i] else before
        place = places[order[i]]
        spectra[place], out[0, i], out[1, i] = found, place, before
    return found


@kernel
def _count_rows(
    spectra: np.ndarray,
    sorted_at: np.ndarray,
    one: int,
    two: int,
    rows: np.ndarray,
    gains: np.ndarray,
) -> tuple[tuple[np.uint64, float], tuple[np.uint64, float]]:
    """Σ n (n - 1) / 2 and Σ n log2 n over the tables of two offsets, whose work overlaps well.

    `rows` is never emptied: each spectrum counts up from a floor that no earlier one has passed.
    """
    repeats_one = repeats_two = uint64(0)
    information_one = information_two = 0.0
    for i in range(sorted_at.shape[1]):
        place, floor = sorted_at[0, i], sorted_at[1, i]
        a = _tally(rows, 0, spectra[uint64(place - one)], floor)
        b = _tally(rows, 1, spectra[uint64(place - two)], floor)
        c = _tally(rows, 0, spectra[uint64(place + one)], floor)
        d = _tally(rows, 1, spectra[uint64(place + two)], floor)
        repeats_one += a + c
        repeats_two += b + d
        information_one += gains[a] + gains[c]
        information_two += gains[b] + gains[d]
    return (repeats_one, information_one), (repeats_two, information_two)


@register_jitable(forceinline=True)
def _tally(rows: np.ndarray, table: int, partner: int, floor: int) -> np.uint64:
    """Count one more of `partner`, unless it is the border, and return its count before that."""
    cell = uint64(2 * partner + table)
    reached = max(rows[cell], floor)
    rows[cell] = reached + (partner != 0)
    return uint64(reached - floor)


@kernel
def _mean_features(
    flat: np.ndarray, width: int, subset: int, distance: int, out: np.ndarray
) -> None:
    """Fill in the other six features."""
    bands, size = flat.shape
    terms = np.empty((3, size), int32)
    counted, nothing = np.empty(size, uint8), np.zeros(size, uint8)
    means, variances = np.empty(bands), np.empty(bands)
    for direction, offset in enumerate(flat_offsets(width, distance)):
        first, last = wrapped_columns(direction, width, distance)
        count = 0
        for i in range(size - offset):
            counted[i] = 1
        for column in range(first, last):
            for i in range(column, size, width):
                if i >= offset:
                    counted[i - offset] = 0
        for i in range(size - offset):
            count += counted[i]
            terms[0, i] = terms[1, i] = terms[2, i] = 0
        for band in range(bands):
            run = band - subset + 1
            means[band], variances[band] = _band_moments(flat[band], offset, counted, count)
            _add_band(flat[band], flat[run - 1] if run > 0 else nothing, offset, terms)
            if run < 0:
                continue
            mean = variance = 0.0
            for member in range(run, band + 1):
                mean += means[member]
                variance += variances[member]
            features = out[run, direction]
            _average(terms, counted[: size - offset], count, 2 * mean, features)
            spread = features[INERTIA] / (2 * variance) if variance > 0 else 0
            features[CORRELATION] = 1 - spread


@kernel
def _band_moments(
    plane: np.ndarray, offset: int, counted: np.ndarray, count: int
) -> tuple[float, float]:
    """The mean and variance of one band over both ends of the counted pairs."""
    total = squares = np.int64(0)
    for i in range(len(plane) - offset):
        a, b = plane[i], plane[uint64(i + offset)]
        total += int32(counted[i] * (a + b))
        squares += int32(counted[i] * (a * a + b * b))
    mean = total / (2 * count)
    return mean, squares / (2 * count) - mean * mean


@kernel
def _add_band(entering: np.ndarray, leaving: np.ndarray, offset: int, terms: np.ndarray) -> None:
    """Update each pair's Σ (i - j)², Σ |i - j| and Σ (i + j) over the bands of the run."""
    for i in range(len(entering) - offset):
        a, b = entering[i], entering[uint64(i + offset)]
        c, d = leaving[i], leaving[uint64(i + offset)]
        new, old = uint8(max(a, b) - min(a, b)), uint8(max(c, d) - min(c, d))
        terms[0, i] += int32(new * new - old * old)
        terms[1, i] += int32(new - old)
        terms[2, i] += int32(a + b - c - d)


@partial(kernel, fastmath={"reassoc", "contract"})
def _average(
    terms: np.ndarray, counted: np.ndarray, count: int, mean: float, out: np.ndarray
) -> None:
    inertia = homogeneity = inverse = third = fourth = 0.0
    for i in range(len(counted)):
        weight, square, step = float(counted[i]), float(terms[0, i]), float(terms[1, i])
        s = weight * (terms[2, i] - mean)
        both = weight / ((1 + square) * (1 + step))  # one division serves two features
        inertia += weight * square
        homogeneity += both * (1 + step)
        inverse += both * (1 + square)
        third += s * s * s
        fourth += s * s * s * s
    out[INERTIA], out[HOMOGENEITY] = inertia / count, homogeneity / count
    out[ASYMMETRY], out[PROMINENCE] = third / count, fourth / count
    out[INVERSE] = inverse / count
