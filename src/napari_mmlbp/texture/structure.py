"""Structure maps: a tile's edges, blobs, specks and alignment at four scales, and their summary.

`brightness_and_tint` reduces any bands to two planes, `structure_maps` measures those, and
`summarise` turns the maps into numbers. No map changes with brightness, contrast, flips or quarter
turns. The filters take C-contiguous float32 `(plane, y, x)` stacks, and repeat edge pixels outward.
"""

from functools import partial

import numpy as np

from napari_mmlbp.core.jobs import kernel
from napari_mmlbp.texture.lbp import code_bits, code_shares

_EOSIN_NM, _HAEMATOXYLIN_NM = (490, 570), (570, 690)
_SHORT_SHARE = 0.4

LEVELS = 4
_SCALES = [f"at {2**level} px" for level in range(LEVELS)]
_AMOUNTS = (
    "edges", "dark blobs", "light blobs", "light specks", "dark specks",
    "tint edges", "low tint blobs", "high tint blobs",
)  # fmt: skip
_SHARES = ("edge share", "dark blob share", "light blob share", "polarity")
_FLOWS = ("grain along outlines", "grain turning", "grain toward light", "grain radiating")
_PAIRS = np.triu_indices(LEVELS, 1)

MAP_NAMES = (
    *("brightness", "tint", "light parts", "high tint", "dark parts", "low tint"),
    *("brightness nearby", "brightness around"),
    *(f"{name} {scale}" for scale in _SCALES for name in _AMOUNTS),
    *("edges nearby", "fine dark blobs nearby", "dark blobs nearby"),
    *(f"{name} {scale}" for name in _SHARES for scale in _SCALES[:-1]),
    *(f"{name} {scale}" for name in ("tint along edges", "coherence") for scale in _SCALES),
    *(f"alignment {_SCALES[i]} and {_SCALES[j]}" for i, j in zip(*_PAIRS, strict=True)),
    *(f"{name} {scale}" for name in _FLOWS for scale in _SCALES[:2]),
)
_NEARBY = MAP_NAMES.index("brightness nearby")
_ONCE = np.int64(1)
"""Passes of smoothing. For each plain number, numba would compile `smoothed` anew."""

MOMENTS = ("mean", "spread", "skew", "tails")
_RIDGE = 0.03

(
    EDGE, DARK_BLOB, LIGHT_BLOB, LIGHT_SPECK, DARK_SPECK, TINT_EDGE, TINT_LOW_BLOB, TINT_HIGH_BLOB,
    TINT_ALONG, ACTIVITY, BEND_SIGNED, BEND_SQUARED, TENSOR_COS, TENSOR_SIN, TENSOR_SIZE,
) = range(15)  # fmt: skip
_COUNT = 15
WIDEST = 336
"""Rows of sums lie this far apart. A constant lets LLVM prove that they do not overlap."""


# Freeing one large block raises glibc's thresholds (mallopt(3)). Without that it hands each tile's
# scratch memory back to the system, and the page faults cost more than the arithmetic.
np.empty(2**24, np.uint8)


def brightness_and_tint(values: np.ndarray, wavelengths: np.ndarray | None) -> np.ndarray:
    """Two standardised planes from a square `(band, y, x)` tile, by rising wavelength.

    Brightness is mostly the red, where only haematoxylin absorbs. Tint is the red against the
    green, less what brightness explains, so it follows eosin. No stain vectors are needed. The
    planes are halved until they fit `structure_maps`, and trimmed evenly to a multiple of 8.
    """
    planes = stain_planes(values, wavelengths)
    while planes.shape[-1] > WIDEST:
        planes = halved(planes)
    side = planes.shape[-1] // 8 * 8
    middle = slice(margin := (planes.shape[-1] - side) // 2, margin + side)
    planes = np.ascontiguousarray(planes[:, middle, middle])
    standardise(planes)
    _to_brightness_and_tint(*planes.reshape(2, -1))
    if standardise(planes)[1, 1] < 1e-3:  # one band, or bands that differ by rounding alone
        planes[1] = 0
    return planes


def stain_planes(values: np.ndarray, wavelengths: np.ndarray | None) -> np.ndarray:
    """`(2, y, x)` float32: the sums of the red bands and of the green, from `(band, y, x)`."""
    planes = np.empty((2, *values.shape[1:]), np.float32)
    for plane, bands in zip(planes, _long_and_short(len(values), wavelengths), strict=True):
        values[bands].sum(axis=0, dtype=np.float32, out=plane)
    return planes


def structure_maps(planes: np.ndarray) -> np.ndarray:
    """The maps in `MAP_NAMES`, at a quarter of the size of `brightness_and_tint` planes.

    The maps are so small that NumPy calls on them would spend their time handing the GIL from
    thread to thread. So a few kernels do it all; each fills the next maps, and returns how many.
    """
    maps = np.empty((len(MAP_NAMES), planes.shape[1] // 4, planes.shape[2] // 4), np.float32)
    levels = _levels(planes)
    done = _stains(planes, maps)
    done += _amounts(levels, maps[done:])
    _grain(levels, maps[_NEARBY : _NEARBY + 1], maps[done:])
    return maps


def summarise(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`(map, 4)` moments, and the matrix logarithm of the maps' correlations. Overwrites `maps`.

    The logarithm makes plain distances between correlation matrices meaningful (Arsigny and
    others, 2006), and turns "goes with" into something near "goes with, all else being equal".
    """
    mean, spread = standardise(maps).T
    flat = maps.reshape(len(maps), -1)
    skew, tails = _higher_moments(flat).T
    values, vectors = np.linalg.eigh(flat @ flat.T / np.float32(flat.shape[1]))
    logarithm = (vectors * np.log(values.clip(min=0) + _RIDGE)) @ vectors.T
    return np.stack([mean, np.log(spread + 1e-4), skew, np.log(tails + 1e-3)], axis=1), logarithm


@kernel
def pyramid_histograms(bands: np.ndarray, levels: int, radii: np.ndarray) -> np.ndarray:
    """`(level, radius, band, 40)`: `mmlbp_histograms` of float32 bands, and of their halvings.

    It is NaN where that function would refuse the level.
    """
    out = np.full((levels, len(radii), len(bands), 40), np.nan)
    widest = 0
    for radius in radii:
        widest = max(widest, radius)
    for level in range(levels):
        _, height, width = bands.shape
        if min(height, width) <= 2 * widest:
            break
        words = (height * width + 63) // 64
        margin = ((widest + 1) * (width + 1) // 64 + 2) * 64
        flat = np.zeros(len(bands) * words * 64 + 2 * margin, np.float32)
        for band in range(len(bands)):
            source, target = bands[band].ravel(), flat[margin + band * words * 64 :]
            for i in range(len(source)):
                target[i] = source[i]
        riu2, spectral, usable = code_bits(flat, margin, words, width, radii)
        if not usable:
            break
        shares, kept = code_shares(riu2, spectral, height, width, radii).ravel(), out[level].ravel()
        for i in range(len(shares)):
            kept[i] = shares[i]
        bands = halved(bands)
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


@partial(kernel, fastmath=True)
def _to_brightness_and_tint(long: np.ndarray, short: np.ndarray) -> None:
    shared = own = 0.0
    for i in range(len(long)):
        long[i] += np.float32(_SHORT_SHARE) * short[i]
        shared += long[i] * short[i]
        own += long[i] * long[i]
    explained = np.float32(shared / max(own, 1e-12))
    for i in range(len(long)):
        short[i] = long[i] * explained - short[i]


def _long_and_short(count: int, wavelengths: np.ndarray | None) -> tuple[slice, slice]:
    """The red and green bands; where there are none, the last third and the middle third."""
    if wavelengths is not None:
        long, short = (
            slice(*np.searchsorted(wavelengths, nm)) for nm in (_HAEMATOXYLIN_NM, _EOSIN_NM)
        )
        if long.start < long.stop and short.start < short.stop:
            return long, short
    first, second = count // 3, count * 2 // 3
    return slice(second, count), slice(first, max(second, 1))


@kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Fill the start of `target`."""
    values, flat = source.ravel(), target.ravel()
    for i in range(len(values)):
        flat[i] = values[i]


@kernel
def _take_root(planes: np.ndarray) -> None:
    flat = planes.ravel()
    for i in range(len(flat)):
        flat[i] = np.sqrt(flat[i])


@kernel
def _divide(top: np.ndarray, bottom: np.ndarray, least: float, out: np.ndarray) -> None:
    above, below, flat = top.ravel(), bottom.ravel(), out.ravel()
    for i in range(len(flat)):
        flat[i] = above[i] / (below[i] + np.float32(least))


@kernel
def _levels(planes: np.ndarray) -> np.ndarray:
    """`(level, response, y, x)`: each pyramid level's responses on the grid of the third."""
    height, width = planes.shape[1] // 4, planes.shape[2] // 4
    levels = np.empty((LEVELS, TENSOR_SIZE + 1, height, width), np.float32)
    for level in range(LEVELS):
        pooled, smooth = responses(planes, max(4 >> level, 1))
        if level == 3:
            for response in range(len(pooled)):
                for y in range(height):
                    row, doubled = pooled[response, y // 2], levels[level, response, y]
                    for x in range(len(row)):
                        doubled[2 * x] = doubled[2 * x + 1] = row[x]
            pooled = levels[level]
        _copy(smoothed(pooled, _ONCE), levels[level])
        planes = halved(smooth)
    return levels


@kernel
def _stains(planes: np.ndarray, out: np.ndarray) -> int:
    """Brightness and tint, their extremes, and the brightness nearby and around."""
    coarse = halved(halved(planes))
    _copy(coarse, out)
    values, high, low = coarse.ravel(), out[2:4].ravel(), out[4:6].ravel()
    for i in range(len(values)):
        high[i], low[i] = max(values[i] - 0.5, 0), max(-values[i] - 0.5, 0)
    _copy(smoothed(out[2:6], _ONCE), out[2:6])
    _take_root(out[2:6])
    nearby = smoothed(coarse[:1], 8 * _ONCE)
    _copy(nearby, out[6:])
    _copy(smoothed(nearby, 24 * _ONCE), out[7:])
    return 8


@kernel
def _amounts(levels: np.ndarray, out: np.ndarray) -> int:
    """How much there is of each kind of detail, here and nearby, and their shares."""
    kinds = len(_AMOUNTS)
    for level in range(LEVELS):
        _copy(levels[level][:kinds], out[level * kinds :])
    at = LEVELS * kinds
    _take_root(out[:at])
    for amount in (EDGE, DARK_BLOB, kinds + DARK_BLOB):
        _copy(smoothed(out[amount : amount + 1], 18 * _ONCE), out[at:])
        at += 1
    for kind in (EDGE, DARK_BLOB, LIGHT_BLOB):
        for level in range(LEVELS - 1):
            _divide(levels[level, kind], levels[level, ACTIVITY], 1e-3, out[at])
            at += 1
    for level in range(LEVELS - 1):
        _divide(levels[level, BEND_SIGNED], levels[level, BEND_SQUARED], 1e-4, out[at])
        at += 1
    for level in range(LEVELS):
        _copy(levels[level][TINT_ALONG : TINT_ALONG + 1], out[at + level :])
    return at + LEVELS


@kernel
def _grain(levels: np.ndarray, nearby: np.ndarray, out: np.ndarray) -> None:
    """Maps of local direction, from each level's structure tensor.

    Nuclei that stand side by side around a lumen give a coherent grain that radiates, and that
    crosses the gland's outline; carcinoma loses both.
    """
    _, height, width = out.shape
    grain = np.empty((LEVELS, 2, height, width), np.float32)
    for level in range(LEVELS):
        tensor = smoothed(levels[level][TENSOR_COS:], 2 if level < 3 else 10)
        for part in range(2):
            _divide(tensor[part], tensor[2], 1e-4, grain[level, part])
        _dot(grain[level], grain[level], out[level])
    at = LEVELS
    _take_root(out[:at])
    for first in range(LEVELS):
        for second in range(first + 1, LEVELS):
            _dot(grain[first], grain[second], out[at])
            at += 1
    slope = gradients(nearby)
    for level in range(2):
        _flows(grain[level], slope, out[at + level :])


@kernel
def _dot(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    a, b, c, d = first[0].ravel(), second[0].ravel(), first[1].ravel(), second[1].ravel()
    flat = out.ravel()
    for i in range(len(flat)):
        flat[i] = a[i] * b[i] + c[i] * d[i]


@kernel
def _flows(grain: np.ndarray, slope: np.ndarray, out: np.ndarray) -> None:
    """One level's four `_FLOWS`, into every other map of `out`."""
    change, fan = gradients(grain), np.empty_like(grain)
    for y in range(out.shape[1]):
        for x in range(out.shape[2]):
            cos, sin, dx, dy = grain[0, y, x], grain[1, y, x], slope[0, 0, y, x], slope[1, 0, y, x]
            cos_x, sin_x = change[0, 0, y, x], change[0, 1, y, x]
            cos_y, sin_y = change[1, 0, y, x], change[1, 1, y, x]
            along = cos * (dx * dx - dy * dy) + sin * ((dx + dx) * dy)
            out[0, y, x] = along / (np.sqrt(dx * dx + dy * dy) + np.float32(1e-4))
            out[2, y, x] = np.sqrt(cos_x * cos_x + cos_y * cos_y + sin_x * sin_x + sin_y * sin_y)
            fan[0, y, x], fan[1, y, x] = cos_x + sin_y, sin_x - cos_y
            out[4, y, x] = fan[0, y, x] * dx + fan[1, y, x] * dy
    spreading = gradients(smoothed(fan, 4 * _ONCE))
    for y in range(out.shape[1]):
        for x in range(out.shape[2]):
            out[6, y, x] = spreading[0, 0, y, x] + spreading[1, 1, y, x]


@partial(kernel, fastmath=True)
def _higher_moments(rows: np.ndarray) -> np.ndarray:
    out = np.empty((len(rows), 2))
    for index in range(len(rows)):
        row = rows[index]
        third = fourth = np.float32(0)
        for i in range(len(row)):
            square = row[i] * row[i]
            third += square * row[i]
            fourth += square * square
        out[index, 0], out[index, 1] = third / len(row), fourth / len(row)
    return out


@partial(kernel, fastmath=True, inline="always")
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


@partial(kernel, fastmath=True)
def responses(planes: np.ndarray, pool: int) -> tuple[np.ndarray, np.ndarray]:
    """The `pool` × `pool` means of the responses `EDGE` to `TENSOR_SIZE`, and the smoothed planes.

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
            dx, dy, bend, unequal = _derivatives(above, row, below, x)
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
            dx, dy, _, _ = _derivatives(above, row, below, x)
            tx, ty, bend, unequal = _derivatives(tint_above, tint_row, tint_below, x)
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


@partial(kernel, fastmath=True)
def dilated(plane: np.ndarray, sign: np.float32) -> np.ndarray:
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


@partial(kernel, fastmath=True)
def standardise(planes: np.ndarray) -> np.ndarray:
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
