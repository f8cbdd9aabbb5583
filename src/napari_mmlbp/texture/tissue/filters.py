"""Small filters on C-contiguous float32 `(plane, y, x)` stacks. Edge pixels repeat outward."""

import numpy as np

from napari_mmlbp.core.jit import kernel


@kernel
def halved(planes: np.ndarray) -> np.ndarray:
    """The means of 2 × 2 blocks; an odd last row or column is dropped."""
    count, height, width = planes.shape
    out = np.empty((count, height // 2, width // 2), np.float32)
    for plane in range(count):
        for y in range(height // 2):
            top, bottom, row = planes[plane, 2 * y], planes[plane, 2 * y + 1], out[plane, y]
            for x in range(len(row)):
                total = (top[2 * x] + top[2 * x + 1]) + (bottom[2 * x] + bottom[2 * x + 1])
                row[x] = total * np.float32(0.25)
    return out


@kernel
def smoothed(planes: np.ndarray, passes: int) -> np.ndarray:
    """`passes` of the weights 1, 2, 1 along both axes: a Gaussian of variance `passes / 2`."""
    count, height, width = planes.shape
    out = planes.copy()
    across = np.empty((height + 2) * width, np.float32)
    inner, below = across[width:], across[2 * width :]
    for plane in range(count):
        flat = out[plane].ravel()
        middle, right, shifted = flat[1:], flat[2:], inner[1:]
        for _ in range(passes):  # as one long row, which vectorises; the edges are mended after
            for i in range(len(right)):
                shifted[i] = (flat[i] + right[i]) + (middle[i] + middle[i])
            for start in range(0, len(flat), width):
                end = start + width - 1
                inner[start] = np.float32(3) * flat[start] + flat[start + 1]
                inner[end] = np.float32(3) * flat[end] + flat[end - 1]
            for x in range(width):
                across[x], inner[len(flat) + x] = inner[x], across[len(flat) + x]
            for i in range(len(flat)):
                flat[i] = ((across[i] + below[i]) + (inner[i] + inner[i])) * np.float32(1 / 16)
    return out


def _dilated(plane: np.ndarray, sign: np.float32) -> np.ndarray:
    """The greatest of `sign * plane` in each 3 × 3 square."""
    height, width = plane.shape
    out, column = np.empty_like(plane), np.empty(width + 2, np.float32)
    middle, right = column[1:], column[2:]
    for y in range(height):
        above, row, below = plane[max(y - 1, 0)], plane[y], plane[min(y + 1, height - 1)]
        for x in range(width):
            middle[x] = max(sign * above[x], sign * row[x], sign * below[x])
        column[0], column[width + 1] = column[1], column[width]
        target = out[y]
        for x in range(width):
            target[x] = max(column[x], middle[x], right[x])
    return out


dilated = kernel(_dilated, fastmath=True)


def _standardise(planes: np.ndarray) -> np.ndarray:
    """Give each plane mean 0 and variance 1 in place; return `(plane, 2)` old means and spreads."""
    before = np.empty((len(planes), 2))
    for index in range(len(planes)):
        flat = planes[index].ravel()
        total = squares = 0.0
        for i in range(len(flat)):
            total += flat[i]
        mean = np.float32(total / len(flat))
        for i in range(len(flat)):
            flat[i] -= mean
            squares += np.float64(flat[i]) ** 2
        spread = np.sqrt(squares / len(flat))
        scale = np.float32(1 / spread if spread > 1e-6 * abs(mean) + 1e-30 else 0)
        for i in range(len(flat)):
            flat[i] *= scale
        before[index, 0], before[index, 1] = mean, spread
    return before


standardise = kernel(_standardise, fastmath=True)


@kernel
def gradients(planes: np.ndarray) -> np.ndarray:
    """Central differences `(2, plane, y, x)`, along x and then along y."""
    count, height, width = planes.shape
    out = np.empty((2, count, height, width), np.float32)
    half = np.float32(0.5)
    for plane in range(count):
        for y in range(height):
            above, below = planes[plane, max(y - 1, 0)], planes[plane, min(y + 1, height - 1)]
            row, across, down = planes[plane, y], out[0, plane, y], out[1, plane, y]
            for x in range(width - 2):
                across[x + 1] = (row[x + 2] - row[x]) * half
            across[0], across[-1] = (row[1] - row[0]) * half, (row[-1] - row[-2]) * half
            for x in range(width):
                down[x] = (below[x] - above[x]) * half
    return out


def merged(values: np.ndarray, most: int) -> np.ndarray:
    """A float32 copy with adjacent bands averaged, so that at most `most` are left."""
    if len(values) <= most:
        return np.array(values, np.float32, order="C")
    out = np.empty((most, *values.shape[1:]), np.float32)
    size, longer = divmod(len(values), most)  # the first runs take one band more
    cut = longer * (size + 1)
    for means, bands in ((out[:longer], values[:cut]), (out[longer:], values[cut:])):
        if len(means):
            runs = bands.reshape(len(means), -1, *values.shape[1:])
            np.add.reduce(runs, axis=1, dtype=np.float32, out=means)
            means /= np.float32(runs.shape[1])
    return out
