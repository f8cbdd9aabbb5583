"""What each pixel of one pyramid level looks like, averaged onto a coarser grid."""

import numpy as np

from napari_mmlbp.core.jit import kernel
from napari_mmlbp.texture.tissue.filters import dilated, smoothed

(
    EDGE, DARK_BLOB, LIGHT_BLOB, LIGHT_SPECK, DARK_SPECK, TINT_EDGE, TINT_LOW_BLOB, TINT_HIGH_BLOB,
    TINT_ALONG, ACTIVITY, BEND_SIGNED, BEND_SQUARED, TENSOR_COS, TENSOR_SIN, TENSOR_SIZE,
) = range(15)  # fmt: skip
_COUNT = 15
WIDEST = 336
"""Rows of sums lie this far apart. A constant lets LLVM prove that they do not overlap."""


def _derivatives(
    above: np.ndarray, row: np.ndarray, below: np.ndarray, x: int
) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """At `x + 1` of padded rows: the gradient, and the sum and difference of the curvatures."""
    half = np.float32(0.5)
    horizontal, vertical = row[x] + row[x + 2], above[x + 1] + below[x + 1]
    twist = ((below[x + 2] + above[x]) - (below[x] + above[x + 2])) * half
    unequal = horizontal - vertical
    return (
        (row[x + 2] - row[x]) * half,
        (below[x + 1] - above[x + 1]) * half,
        horizontal + vertical - np.float32(4) * row[x + 1],
        np.sqrt(unequal * unequal + twist * twist),
    )


_derivatives_at = kernel(_derivatives, fastmath=True, inline="always")


@kernel
def _padded(plane: np.ndarray) -> np.ndarray:
    height, width = plane.shape
    out = np.empty((height + 2, width + 2), np.float32)
    for y in range(height + 2):
        source, target = plane[min(max(y - 1, 0), height - 1)], out[y]
        for x in range(width):
            target[x + 1] = source[x]
        target[0], target[width + 1] = source[0], source[width - 1]
    return out


def _responses(planes: np.ndarray, pool: int) -> tuple[np.ndarray, np.ndarray]:
    """The means over `pool` × `pool` blocks of each response above, and the smoothed planes.

    `planes` are brightness and tint. Specks are top-hats: what a 3 × 3 opening or closing removes.
    """
    _, height, width = planes.shape
    if width > WIDEST:
        raise ValueError("The level is too wide.")
    smooth = smoothed(planes, 1)
    light, tint = _padded(smooth[0]), _padded(smooth[1])
    plus, minus, zero = np.float32(1), np.float32(-1), np.float32(0)
    opened = dilated(dilated(planes[0], minus), minus)
    negated_closed = dilated(dilated(planes[0], plus), minus)
    out = np.empty((_COUNT, height // pool, width // pool), np.float32)
    sums = np.zeros(_COUNT * WIDEST, np.float32)
    for y in range(height):
        above, row, below = light[y], light[y + 1], light[y + 2]
        for x in range(min(width, WIDEST)):
            dx, dy, bend, unequal = _derivatives_at(above, row, below, x)
            edge = np.sqrt(dx * dx + dy * dy)
            sums[EDGE * WIDEST + x] += edge
            sums[DARK_BLOB * WIDEST + x] += max(bend - unequal, zero)
            sums[LIGHT_BLOB * WIDEST + x] += max(-bend - unequal, zero)
            sums[ACTIVITY * WIDEST + x] += edge + unequal
            sums[BEND_SIGNED * WIDEST + x] += bend * abs(bend)
            sums[BEND_SQUARED * WIDEST + x] += bend * bend
            sums[TENSOR_COS * WIDEST + x] += dx * dx - dy * dy
            sums[TENSOR_SIN * WIDEST + x] += (dx + dx) * dy
            sums[TENSOR_SIZE * WIDEST + x] += dx * dx + dy * dy
        tint_above, tint_row, tint_below = tint[y], tint[y + 1], tint[y + 2]
        for x in range(min(width, WIDEST)):
            dx, dy, _, _ = _derivatives_at(above, row, below, x)
            tx, ty, bend, unequal = _derivatives_at(tint_above, tint_row, tint_below, x)
            edge = np.sqrt(tx * tx + ty * ty)
            both = np.sqrt(edge * np.sqrt(dx * dx + dy * dy) + np.float32(1e-4))
            sums[TINT_EDGE * WIDEST + x] += edge
            sums[TINT_LOW_BLOB * WIDEST + x] += max(bend - unequal, zero)
            sums[TINT_HIGH_BLOB * WIDEST + x] += max(-bend - unequal, zero)
            sums[TINT_ALONG * WIDEST + x] += (tx * dx + ty * dy) / both
        raw, low, negated_high = planes[0, y], opened[y], negated_closed[y]
        for x in range(min(width, WIDEST)):
            sums[LIGHT_SPECK * WIDEST + x] += raw[x] - low[x]
            sums[DARK_SPECK * WIDEST + x] -= raw[x] + negated_high[x]
        if (y + 1) % pool == 0:
            _pool_row(sums, out, y // pool, pool)
    return out, smooth


@kernel
def _pool_row(sums: np.ndarray, out: np.ndarray, y: int, pool: int) -> None:
    """Average `sums` into row `y` of `out` over 1, 2 or 4 columns, and clear them."""
    for response in range(_COUNT):
        row, target = sums[response * WIDEST :], out[response, y]
        if pool == 4:
            for x in range(len(target)):
                total = (row[4 * x] + row[4 * x + 1]) + (row[4 * x + 2] + row[4 * x + 3])
                target[x] = total * np.float32(1 / 16)
        elif pool == 2:
            for x in range(len(target)):
                target[x] = (row[2 * x] + row[2 * x + 1]) * np.float32(1 / 4)
        else:
            for x in range(len(target)):
                target[x] = row[x]
        for x in range(pool * len(target)):
            row[x] = 0


responses = kernel(_responses, fastmath=True)
