"""Co-occurrence features: SSGLDM after Khelifi and others (2012), and GLCM as its one-band case.

Single bands are counted in dense tables. For runs of bands the table of pairs is never built:
pixels are sorted so that equal spectra lie together, and the table is counted one row at a time.
The features that are means over pairs come from running sums over the bands, to which each run adds
one band and from which it drops one.
"""

import math
from functools import lru_cache, partial

import numpy as np
from numba.extending import register_jitable
from numpy import int32, uint8, uint16, uint32, uint64
from numpy.typing import ArrayLike

from napari_mmlbp.core.errors import InputError, whole_number
from napari_mmlbp.core.jobs import kernel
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

ENERGY, ENTROPY, INERTIA, HOMOGENEITY, ASYMMETRY, PROMINENCE, CORRELATION, INVERSE = range(8)

N_LOG_N = np.arange(4096) * np.log2(np.arange(4096).clip(1))

_SIDE = 32
"""Up to this many levels, three pixels fit one 15-bit key."""
_AREA, _VOLUME = _SIDE**2, _SIDE**3
_TRIPLES_FROM = 6000
"""From this many pixels, saving increments repays folding the larger tables."""
_MOST_IN_TRIPLES = 2**16 - 1
"""The 16-bit counters are folded before they can wrap all the way round."""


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
        return glcm_features(flat, width, levels, distance, N_LOG_N)
    features = np.empty((len(array) - subset + 1, len(DIRECTIONS), len(FEATURE_NAMES)))
    count_features(flat, width, subset, distance, gains_up_to(2 * flat.shape[1]), features)
    mean_features(flat, width, subset, distance, features)
    return features


def _per_band(limit: ArrayLike, bands: int) -> np.ndarray:
    values = np.asarray(limit, float).ravel()
    if len(values) not in (1, bands):
        raise InputError(f"Quantising got {len(values)} limits for {bands} bands.")
    return np.full(bands, values)


def _flat_levels(array: np.ndarray, levels: int) -> np.ndarray:
    if array[0].size > _MOST_PIXELS:
        raise InputError(f"A tile may have {_MOST_PIXELS:,} pixels at most; cut this one up.")
    kind = array.dtype.kind
    if kind == "f" or array.max() >= levels or (kind == "i" and array.min() < 0):
        raise InputError(
            f"Expected integer levels from 0 to {levels - 1}: quantise the tile first."
        )
    return np.require(array, np.uint8, ["C", "W", "A"]).reshape(len(array), -1)


@kernel
def _to_levels(flat: np.ndarray, levels: int, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    out = np.empty(flat.shape, np.uint8)
    for band in range(len(flat)):
        low, span = lows[band], highs[band] - lows[band]
        for i in range(flat.shape[1]):
            out[band, i] = np.int32(min(max((flat[band, i] - low) / span * levels, 0), levels - 1))
    return out


def gains_up_to(count: int) -> np.ndarray:
    """How much n log2 n grows from each n to the next, for n up to `count` at least."""
    return _gains(1 << count.bit_length())


@lru_cache(maxsize=4)
def _gains(size: int) -> np.ndarray:
    counts = np.arange(size + 1)
    return np.diff(counts * np.log2(counts.clip(1)))


@register_jitable
def n_log_n(count: np.int64, table: np.ndarray) -> float:
    """`count * log2(count)`, from `N_LOG_N` where it reaches."""
    return table[np.uint64(count)] if count < len(table) else count * math.log2(count)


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
    out[ENERGY] = squares / float(total) ** 2
    out[ENTROPY] = (n_log_n(total, logs) - information) / total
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
    out[INERTIA], out[HOMOGENEITY] = inertia / total, homogeneity / total
    out[ASYMMETRY], out[PROMINENCE] = third / total, fourth / total
    out[CORRELATION] = (second - inertia) / (second + inertia) if second + inertia else 1
    out[INVERSE] = inverse / total


@kernel
def count_features(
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
def mean_features(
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
