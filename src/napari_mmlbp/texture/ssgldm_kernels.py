"""Co-occurrence features of runs of bands, in time and memory that do not depend on their length.

The table of pairs is never built. Pixels are sorted so that equal spectra lie together, and the
table is counted one row at a time. The features that are means over pairs come from running sums
over the bands, to which each run adds one band and from which it drops one.
"""

from functools import partial

import numpy as np
from numpy import int32, uint8, uint32, uint64

from napari_mmlbp.jit import kernel
from napari_mmlbp.texture import pair_counts as pairs
from napari_mmlbp.texture.pair_counts import flat_offsets, n_log_n, wrapped_columns


@kernel
def count_features(
    flat: np.ndarray, width: int, subset: int, distance: int, logs: np.ndarray, out: np.ndarray
) -> None:
    """Fill in energy and entropy of `(run, 4, 8)` features, from `(band, pixel)` levels."""
    bands, size = flat.shape
    height, pitch = size // width, width + distance
    places = np.empty(size, uint32)  # in `spectra`, which has a border of zeros all round
    for y in range(height):
        for x in range(width):
            places[y * width + x] = (y + distance) * pitch + distance + x
    spectra = np.zeros((height + 2 * distance) * pitch + 2 * distance, uint32)
    order, spare = np.arange(size).astype(uint32), np.empty(size, uint32)
    ends, sorted_places = np.empty(size + 1, uint32), np.empty(size, uint32)
    row, partners = np.zeros(size + 1, uint32), np.empty(2 * size, uint32)
    offsets = flat_offsets(pitch, distance)
    for band in range(bands):
        _sort_by(flat[band], order, spare)
        order, spare = spare, order
        run = band - subset + 1
        if run < 0:
            continue
        groups = _group(flat[run : band + 1], order, ends)
        for group in range(groups):
            for i in range(ends[group], ends[group + 1]):
                sorted_places[i] = places[order[i]]
                spectra[sorted_places[i]] = group + 1
        for direction in range(4):
            total, squares, information = _count_rows(
                spectra, sorted_places, ends[: groups + 1], offsets[direction], row, partners, logs
            )
            out[run, direction, pairs.ENERGY] = squares / float(total) ** 2
            out[run, direction, pairs.ENTROPY] = (n_log_n(total, logs) - information) / total


@kernel
def _sort_by(plane: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    """A stable counting sort: after one per band, pixels that agree in the last few are adjacent."""
    starts = np.zeros(257, uint32)
    for level in plane:
        starts[level + 1] += 1
    for level in range(256):
        starts[level + 1] += starts[level]
    for pixel in order:
        out[starts[plane[pixel]]] = pixel
        starts[plane[pixel]] += 1


@kernel
def _group(run: np.ndarray, order: np.ndarray, ends: np.ndarray) -> int:
    """Note in `ends` where the spectrum changes along `order`; return the number of spectra."""
    groups, ends[0] = 1, 0
    for i in range(1, len(order)):
        for band in range(len(run)):
            if run[band, order[i]] != run[band, order[i - 1]]:
                ends[groups] = i
                groups += 1
                break
    ends[groups] = len(order)
    return groups


@kernel
def _count_rows(
    spectra: np.ndarray,
    places: np.ndarray,
    ends: np.ndarray,
    offset: int,
    row: np.ndarray,
    partners: np.ndarray,
    logs: np.ndarray,
) -> tuple[int, int, float]:
    """Σ n, Σ n² and Σ n log2 n over the table, a row for each spectrum."""
    total, squares, information = 0, 0, 0.0
    for group in range(len(ends) - 1):
        found = uint64(0)
        for i in range(ends[group], ends[group + 1]):
            for partner in (
                spectra[uint64(places[i] - offset)],
                spectra[uint64(places[i] + offset)],
            ):
                partners[found] = partner
                found += uint64(row[partner] == 0)
                row[partner] += 1
        row[0] = 0  # partners beyond the edge
        for i in range(found):
            count = np.int64(row[partners[i]])
            row[partners[i]] = 0
            total += count
            squares += count * count
            information += n_log_n(count, logs)
    return total, squares, information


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
            spread = features[pairs.INERTIA] / (2 * variance) if variance > 0 else 0
            features[pairs.CORRELATION] = 1 - spread


@kernel
def _band_moments(
    plane: np.ndarray, offset: int, counted: np.ndarray, count: int
) -> tuple[float, float]:
    """The mean and variance of one band over both ends of the counted pairs."""
    total = squares = 0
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
    out[pairs.INERTIA], out[pairs.HOMOGENEITY] = inertia / count, homogeneity / count
    out[pairs.ASYMMETRY], out[pairs.PROMINENCE] = third / count, fourth / count
    out[pairs.INVERSE] = inverse / count
