"""Measuring many sliding windows of a block of pixels at once. `maps` makes pictures of them."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import uint64

from napari_mmlbp.core.jobs import kernel
from napari_mmlbp.texture.cooccurrence import DIRECTIONS
from napari_mmlbp.texture.map_settings import EDGES, FLAT, SPOTS, MapSettings

COUNTED = ("energy", "entropy")
"""The features that need a table of counts. The others are means over pairs."""
_FIXED_POINT = 2**32
_SPOT_CONTRAST, _FLAT_CONTRAST = 0.1, 0.04
"""Shares of a band's span of values. They were set by eye, on H&E of bladder and colon."""
_SPOT_SHARE, _FLAT_SHARE = 0.11, 0.5
"""The shares of its pixels that give a window that name."""


class Windows(NamedTuple):
    """Windows of one size on a plane. One starts at each of the rows `ys` and columns `xs`."""

    ys: np.ndarray
    """Never falling, like `xs`."""
    xs: np.ndarray
    height: int
    width: int

    def shrunk(self, rows: int, columns: int) -> "Windows":
        """The windows with the same starts, less high and less wide by so many pixels."""
        return self._replace(height=self.height - rows, width=self.width - columns)

    def sums(self, plane: np.ndarray) -> np.ndarray:
        """The `(y, x)` sum over each window, at a cost that does not depend on their size.

        `plane` holds float64, or whole numbers that fit int32.
        """
        return _sums(np.ascontiguousarray(plane, np.int32 if plane.itemsize <= 4 else float), *self)


def named_patterns(plane: np.ndarray, windows: Windows, radius: int) -> np.ndarray:
    """Name each window `SPOTS`, `FLAT` or `EDGES`, by comparing each pixel with a ring of eight.

    A pixel is in a spot if six of its ring are clearly lighter, or six clearly darker, and flat if
    at most one differs. Unlike LBP this ignores faint differences, so noisy glass is flat.

    Parameters
    ----------
    plane : ndarray of float32, shape (y, x)
        Values whose span is 1, with a margin of `radius + 1` pixels on each side.
    windows : Windows
        Their places do not count the margin.
    radius : int

    Returns
    -------
    ndarray of int, shape (row, column)
    """
    rows = plane[:-2] + plane[1:-1] + plane[2:]
    smooth = (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 9
    centre = smooth[radius:-radius, radius:-radius]
    lighter, darker, unlike = np.zeros((3, *centre.shape), np.uint8)
    for angle in np.arange(8) * np.pi / 4:
        y, x = (radius + round(radius * part) for part in (np.sin(angle), np.cos(angle)))
        step = smooth[y : y + centre.shape[0], x : x + centre.shape[1]] - centre
        lighter += step > _SPOT_CONTRAST
        darker += step < -_SPOT_CONTRAST
        unlike += np.abs(step) > _FLAT_CONTRAST
    spots = np.maximum(_mean(lighter >= 6, windows), _mean(darker >= 6, windows))
    is_flat = _mean(unlike <= 1, windows) > _FLAT_SHARE
    return np.select([spots > _SPOT_SHARE, is_flat], [SPOTS, FLAT], EDGES)


def pair_feature(run: np.ndarray, windows: Windows, settings: MapSettings) -> np.ndarray:
    """The `(y, x)` feature of each window of a `(band, y, x)` run of levels."""
    values = _spectra(run) if settings.feature in COUNTED else run.astype(np.int32)
    directions = list(DIRECTIONS) if settings.direction is None else [settings.direction]
    _, height, width = run.shape
    total = np.zeros((len(windows.ys), len(windows.xs)))
    for degrees in directions:
        dy, dx = (settings.distance * step for step in DIRECTIONS[degrees])
        first = values[..., -dy:, max(-dx, 0) : width - max(dx, 0)]
        second = values[..., : height + dy, max(dx, 0) : width - max(-dx, 0)]
        total += _MEASURES[settings.feature](first, second, windows.shrunk(abs(dy), abs(dx)))
    return total / len(directions)


def _spectra(run: np.ndarray) -> np.ndarray:
    """`(y, x)` numbers that are equal just where all the bands are."""
    numbers = run[0].astype(np.int64)
    for start in range(1, len(run), 4):
        for band in run[start : start + 4]:
            numbers = numbers << 8 | band
        numbers = number_keys(numbers.ravel()).reshape(numbers.shape).astype(np.int64)
    return numbers


def _counted(name: str, first: np.ndarray, second: np.ndarray, windows: Windows) -> np.ndarray:
    keys = np.minimum(first, second) << 31 | np.maximum(first, second)
    cells = number_keys(keys.ravel()).reshape(keys.shape)
    pairs = windows.height * windows.width
    starts = np.zeros(cells.max() + 1, np.uint32)
    starts[cells[first == second]] = pairs
    gains, whole = _gains(name, pairs)
    sums = sums_over_counts(cells, starts, gains, windows)
    return sums / whole if name == "energy" else (whole - sums) / (2 * pairs * _FIXED_POINT)


@lru_cache(maxsize=8)
def _gains(name: str, pairs: int) -> tuple[np.ndarray, int]:
    """The steps of Σ n² or Σ n log2 n, and its value on a flat window.

    A pair of unlike spectra adds one to two cells, and a pair of like ones adds two to one cell.
    The latter count through the second half of the table.
    """
    n = np.arange(2 * pairs + 1)
    worth = n * n if name == "energy" else (n * np.log2(n.clip(1)) * _FIXED_POINT).astype(np.int64)
    return np.concatenate([2 * np.diff(worth[: pairs + 1]), np.diff(worth[::2])]), int(worth[-1])


def _mean(plane: np.ndarray, windows: Windows) -> np.ndarray:
    sums = windows.sums(plane)
    sums /= windows.height * windows.width
    return sums


def _squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("kyx,kyx->yx", values, values)


def _inertia(first: np.ndarray, second: np.ndarray, windows: Windows) -> np.ndarray:
    return _mean(_squares(first - second), windows)


def _homogeneity(first: np.ndarray, second: np.ndarray, windows: Windows) -> np.ndarray:
    return _mean(1 / (1 + _squares(first - second)), windows)


def _inverse_difference(first: np.ndarray, second: np.ndarray, windows: Windows) -> np.ndarray:
    return _mean(1 / (1 + np.abs(first - second).sum(axis=0, dtype=np.int32)), windows)


def _correlation(first: np.ndarray, second: np.ndarray, windows: Windows) -> np.ndarray:
    """From whole numbers, so that a flat window is recognised exactly."""
    count = 2 * windows.height * windows.width
    spread = count * windows.sums(_squares(first) + _squares(second))
    for band in first + second:
        spread -= windows.sums(band) ** 2
    unlike = count * windows.sums(_squares(first - second))
    return 1 - unlike / np.where(spread > 0, spread, np.inf)


def _moment(order: int, first: np.ndarray, second: np.ndarray, windows: Windows) -> np.ndarray:
    """The third or fourth central moment of Σ (i + j), from its powers about the block's mean."""
    s = (first + second).sum(axis=0, dtype=np.int32)
    s -= round(s.mean())
    power = np.ones(s.shape)
    mean, two, three = (_mean(np.multiply(power, s, out=power), windows) for _ in range(3))
    if order == 3:
        return three - mean * (3 * two - 2 * mean * mean)
    four = _mean(np.multiply(power, s, out=power), windows)
    return np.maximum(four - mean * (4 * three - mean * (6 * two - 3 * mean * mean)), 0)


_MEASURES: dict[str, Callable[[np.ndarray, np.ndarray, Windows], np.ndarray]] = {
    "energy": partial(_counted, "energy"),
    "entropy": partial(_counted, "entropy"),
    "inertia": _inertia,
    "homogeneity": _homogeneity,
    "asymmetry": partial(_moment, 3),
    "prominence": partial(_moment, 4),
    "correlation": _correlation,
    "inverse_difference": _inverse_difference,
}


@kernel
def _sums(plane: np.ndarray, ys: np.ndarray, xs: np.ndarray, height: int, width: int) -> np.ndarray:
    """Exact for whole numbers, as long as a row of windows sums to less than 2⁵³."""
    out = np.empty((len(ys), len(xs)))
    columns, running = np.zeros(plane.shape[1]), np.zeros(plane.shape[1] + 1)
    top = bottom = 0
    for row, y in enumerate(ys):
        for entering in range(max(bottom, y), y + height):
            for x in range(len(columns)):
                columns[x] += plane[entering, x]
        for leaving in range(top, min(bottom, y)):
            for x in range(len(columns)):
                columns[x] -= plane[leaving, x]
        top, bottom, total = y, y + height, 0.0
        for x in range(len(columns)):
            total += columns[x]
            running[x + 1] = total
        for column in range(len(xs)):
            out[row, column] = running[uint64(xs[column] + width)] - running[uint64(xs[column])]
    return out


@kernel
def number_keys(keys: np.ndarray) -> np.ndarray:
    """Give each distinct one of the flat, non-negative int64 `keys` a small number."""
    bits = 1
    while 1 << bits < 2 * len(keys):
        bits += 1
    slots = np.zeros(1 << bits, np.uint32)  # open addressing: 0 is free, n + 1 is number n
    known, numbers = np.empty(len(keys), np.int64), np.empty(len(keys), np.uint32)
    found = 0
    for i, key in enumerate(keys):
        slot = uint64(key) * uint64(0x9E3779B97F4A7C15) >> uint64(64 - bits)
        while slots[slot] and known[uint64(slots[slot] - 1)] != key:
            slot = (slot + uint64(1)) & uint64(len(slots) - 1)
        if not slots[slot]:
            known[found] = key
            found += 1
            slots[slot] = found
        numbers[i] = slots[slot] - 1
    return numbers


@kernel
def sums_over_counts(
    cells: np.ndarray, starts: np.ndarray, gains: np.ndarray, windows: Windows
) -> np.ndarray:
    """For each window, the sum of `gains[n]` over every step of a cell's count from n to n + 1.

    `cells` names each pair's cell, and `starts` holds where each cell starts counting. Moving a
    window down costs two rows of updates; whole-number gains keep the sum free of drift. Four
    windows move abreast, so that the processor need not wait for one count after another.
    """
    ys, xs, height, width = windows
    last = len(xs) - 1
    out, counts = np.empty((len(ys), last + 4), np.int64), np.empty((len(starts), 4), np.uint32)
    for cell in range(len(starts)):
        for window in range(4):
            counts[cell, window] = starts[cell]
    flat = counts.reshape(counts.size)
    for at in range(0, len(xs), 4):
        lefts = xs[at], xs[min(at + 1, last)], xs[min(at + 2, last)], xs[min(at + 3, last)]
        totals, top, bottom = (0, 0, 0, 0), 0, 0
        for row in range(len(ys) + 1):
            y = ys[row] if row < len(ys) else bottom  # a last step empties the counts
            for leaving in range(top, min(bottom, y)):
                totals = _count_row(cells, leaving, lefts, width, flat, gains, totals, -1)
            if row < len(ys):
                for entering in range(max(bottom, y), y + height):
                    totals = _count_row(cells, entering, lefts, width, flat, gains, totals, 1)
                top, bottom = y, y + height
                for window in range(4):
                    out[row, at + window] = totals[window]
    return out[:, : len(xs)]


@register_jitable(forceinline=True)
def _count_row(
    cells: np.ndarray,
    y: int,
    lefts: tuple,
    width: int,
    counts: np.ndarray,
    gains: np.ndarray,
    totals: tuple,
    step: int,
) -> tuple[int, int, int, int]:
    a, b, c, d = totals
    for x in range(width):
        a += _count(counts, 4 * cells[uint64(y), uint64(lefts[0] + x)], gains, step)
        b += _count(counts, 4 * cells[uint64(y), uint64(lefts[1] + x)] + 1, gains, step)
        c += _count(counts, 4 * cells[uint64(y), uint64(lefts[2] + x)] + 2, gains, step)
        d += _count(counts, 4 * cells[uint64(y), uint64(lefts[3] + x)] + 3, gains, step)
    return a, b, c, d


@register_jitable(forceinline=True)
def _count(counts: np.ndarray, cell: int, gains: np.ndarray, step: int) -> int:
    """Move a count by a `step` of 1 or -1, and return what the sum gains by it."""
    before = counts[uint64(cell)]
    counts[uint64(cell)] = after = np.uint32(before + step)
    return gains[before] if step > 0 else -gains[after]
