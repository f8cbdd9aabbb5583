"""Kernels over many windows of one plane. A window starts at each of `ys` and each of `xs`."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import uint64

from napari_mmlbp.core.jit import kernel


class Windows(NamedTuple):
    ys: np.ndarray
    """Never falling, like `xs`."""
    xs: np.ndarray
    height: int
    width: int

    def shrunk(self, rows: int, columns: int) -> "Windows":
        return self._replace(height=self.height - rows, width=self.width - columns)

    def sums(self, plane: np.ndarray) -> np.ndarray:
        """The `(y, x)` sum over each window, at a cost that does not depend on their size.

        `plane` holds float64, or whole numbers that fit int32.
        """
        return _sums(np.ascontiguousarray(plane, np.int32 if plane.itemsize <= 4 else float), *self)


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
