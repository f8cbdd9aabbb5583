"""Structure maps: a tile's edges, blobs, specks and alignment at four scales.

`brightness_and_tint` reduces any bands to two planes, `structure_maps` measures those, and
`summary.summarise` turns the maps into numbers. No map changes with brightness, contrast, flips or
quarter turns.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy import float32

from napari_mmlbp.texture.filters import (
    close_and_open,
    halve,
    halved,
    smooth,
    unit_scale,
)
from napari_mmlbp.texture.simd import (
    LANES,
    add_to,
    aligned,
    doubled,
    lean_kernel,
    load,
    maximum,
    pair_sums,
    put,
    sqrt,
    store,
    take,
    take_three,
    zeros,
)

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
# The first map of each kind:
_PARTS = MAP_NAMES.index("light parts")
_NEARBY = MAP_NAMES.index("brightness nearby")
_AMOUNT = MAP_NAMES.index("edges at 1 px")
_AMOUNT_NEARBY = MAP_NAMES.index("edges nearby")
_SHARE = MAP_NAMES.index("edge share at 1 px")
_POLARITY = MAP_NAMES.index("polarity at 1 px")
_ALONG = MAP_NAMES.index("tint along edges at 1 px")
_COHERENCE = MAP_NAMES.index("coherence at 1 px")
_ALIGNMENT = MAP_NAMES.index("alignment at 1 px and at 2 px")
_FLOW = MAP_NAMES.index("grain along outlines at 1 px")
_KINDS = len(_AMOUNTS)

(
    EDGE, DARK_BLOB, LIGHT_BLOB, LIGHT_SPECK, DARK_SPECK, TINT_EDGE, TINT_LOW_BLOB, TINT_HIGH_BLOB,
    TINT_ALONG, ACTIVITY, BEND_SIGNED, BEND_SQUARED, TENSOR_COS, TENSOR_SIN, TENSOR_SIZE,
) = range(15)  # fmt: skip
_RESPONSES = 15
_STACK, _SMOOTHED, _CLOSED, _OPENED = 8, 2, 6, 7  # the planes that `responses` works in
WIDEST = 336
"""Wider tiles are halved, so that the four scales cover their structures."""


def brightness_and_tint(values: np.ndarray, wavelengths: np.ndarray | None) -> np.ndarray:
    """Two standardised planes from a square `(band, y, x)` tile, by rising wavelength.

    Brightness is mostly the red, where only haematoxylin absorbs. Tint is the red against the
    green, less what brightness explains, so it follows eosin. No stain vectors are needed. The
    planes are halved to `WIDEST` or less, and trimmed evenly to a multiple of 8.
    """
    planes = stain_planes(values, wavelengths)
    while planes.shape[-1] > WIDEST:
        planes = halved(planes)
    side = planes.shape[-1] // 8 * 8
    middle = slice(margin := (planes.shape[-1] - side) // 2, margin + side)
    planes = np.ascontiguousarray(planes[:, middle, middle])
    _to_brightness_and_tint(*planes.reshape(2, -1))
    return planes


def stain_planes(values: np.ndarray, wavelengths: np.ndarray | None) -> np.ndarray:
    """`(2, y, x)` float32: the sums of the red bands and of the green, from `(band, y, x)`."""
    planes = np.empty((2, *values.shape[1:]), np.float32)
    for plane, bands in zip(planes, _long_and_short(len(values), wavelengths), strict=True):
        plane[:] = values[bands.start]  # a sum of one band takes several times longer
        for band in values[bands][1:]:
            np.add(plane, band, out=plane, dtype=np.float32)
    return planes


def structure_maps(planes: np.ndarray) -> np.ndarray:
    """The maps in `MAP_NAMES`, at a quarter of the size of `brightness_and_tint` planes."""
    _, height, width = planes.shape
    maps = aligned(len(MAP_NAMES), height // 4, width // 4)
    pooled, found, grain, tensor = aligned(4, _RESPONSES, *maps.shape[1:])
    spare = tensor[3:]
    stack = aligned(_STACK, height, width)
    stack[:2] = planes
    _stain_maps(stack[:2], pooled[:4], spare, maps)
    for level in range(LEVELS):
        if level < 3:
            responses(stack, pooled)
            finer, stack = stack, aligned(_STACK, height >> level + 1, width >> level + 1)
            halve(finer[2:4], stack[:2])
        else:  # coarser than the maps
            responses(stack, coarse := aligned(_RESPONSES, *stack.shape[1:]))
            _double(coarse, pooled)
        smooth(pooled, 1, spare, found)
        smooth(found[TENSOR_COS:], 2 if level < 3 else 10, spare, tensor)
        _level_maps(found, tensor, level, grain, maps)
    smooth(maps[_AMOUNT:][:2], 18, spare, maps[_AMOUNT_NEARBY:])
    smooth(maps[_AMOUNT + _KINDS + DARK_BLOB :][:1], 18, spare, maps[_AMOUNT_NEARBY + 2 :])
    _flows(grain, fans := pooled[:4], maps)
    smooth(fans, 4, spare, found)
    _radiating(found[:4], maps)
    return maps


def responses(stack: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the responses `EDGE` to `TENSOR_SIZE`, averaged over 1, 2 or 4 pixels a side.

    `stack` has eight planes: brightness and tint, then room for those smoothed and for
    `close_and_open`. Both arrays are `aligned`. Specks are what an opening or closing removes.
    """
    width = stack.shape[2]
    smooth(stack[:2], 1, stack, stack[2:])
    close_and_open(stack, stack[4:])
    _respond(stack, width // out.shape[2], aligned(width // LANES + 4, _RESPONSES, LANES), out)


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


def _stain_maps(planes: np.ndarray, parts: np.ndarray, spare: np.ndarray, maps: np.ndarray) -> None:
    """Brightness and tint, their extremes, and the brightness nearby and around."""
    halve(halved(planes), coarse := maps[:2])
    parts[:2], parts[2:] = coarse - 0.5, -0.5 - coarse
    smooth(np.maximum(parts, 0, out=parts), 1, spare, extremes := maps[_PARTS:_NEARBY])
    np.sqrt(extremes, out=extremes)
    smooth(coarse[:1], 8, spare, maps[_NEARBY:])
    smooth(maps[_NEARBY:][:1], 24, spare, maps[_NEARBY + 1 :])


@partial(lean_kernel, fastmath=True)
def _to_brightness_and_tint(long: np.ndarray, short: np.ndarray) -> None:
    """In place. Both results are mixes of the two planes, so one pass finds the weights."""
    size, long_start, short_start = len(long), np.float64(long[0]), np.float64(short[0])
    sum_a = sum_b = sum_aa = sum_ab = sum_bb = 0.0
    for i in range(size):
        a, b = long[i] - long_start, short[i] - short_start
        sum_a, sum_b = sum_a + a, sum_b + b
        sum_aa, sum_ab, sum_bb = sum_aa + a * a, sum_ab + a * b, sum_bb + b * b
    mean_a, mean_b = long_start + sum_a / size, short_start + sum_b / size
    scale_a = unit_scale(mean_a, math.sqrt(abs(sum_aa - sum_a * sum_a / size) / size))
    scale_b = unit_scale(mean_b, math.sqrt(abs(sum_bb - sum_b * sum_b / size) / size))
    alike = (sum_ab - sum_a * sum_b / size) / size * scale_a * scale_b
    shared = alike + _SHORT_SHARE * (scale_b > 0)  # the covariance of brightness and `short`
    variance = (scale_a > 0) + _SHORT_SHARE * (alike + shared)
    explained = shared / variance if variance else 0
    left = (scale_b > 0) - shared * explained  # near 0 for one band, or bands that are alike
    to_bright = float32(1 / math.sqrt(variance) if variance else 0)
    to_tint = float32(1 / math.sqrt(left) if left >= 1e-6 else 0)
    for i in range(size):
        b = (short[i] - float32(mean_b)) * float32(scale_b)
        bright = (long[i] - float32(mean_a)) * float32(scale_a) + float32(_SHORT_SHARE) * b
        long[i], short[i] = bright * to_bright, (bright * float32(explained) - b) * to_tint


@register_jitable(forceinline=True, _nrt=False)
def _derivatives(planes: np.ndarray, plane: int, y: int, x: int) -> Any:
    """The gradient along x and y, and the sum and the difference of the two curvatures."""
    above_left, above, above_right = take_three(planes, plane, y - (y > 0), x)
    left, centre, right = take_three(planes, plane, y, x)
    below_left, below, below_right = take_three(planes, plane, y + (y + 1 < planes.shape[1]), x)
    horizontal, vertical = left + right, above + below
    twist = ((below_right + above_left) - (below_left + above_right)) * 0.5
    unequal = horizontal - vertical
    return (
        (right - left) * 0.5,
        (below - above) * 0.5,
        horizontal + vertical + -4 * centre,
        sqrt(unequal * unequal + twist * twist),
    )


@lean_kernel
def _respond(stack: np.ndarray, pool: int, sums: np.ndarray, out: np.ndarray) -> None:
    """`sums` is `(strip, response, lane)`, and adds up the rows that make one row of `out`."""
    _, height, width = stack.shape
    for y in range(height):
        for at in range(0, 0 if y & (pool - 1) else sums.size, LANES):
            store(sums, at, zeros(sums))
        for x in range(0, width, LANES):
            at = x * _RESPONSES
            dx, dy, bend, unequal = _derivatives(stack, _SMOOTHED, y, x)
            size, falling = dx * dx + dy * dy, 0 - bend
            edge = sqrt(size)
            add_to(sums, at + EDGE * LANES, edge)
            add_to(sums, at + DARK_BLOB * LANES, maximum(bend - unequal, 0))
            add_to(sums, at + LIGHT_BLOB * LANES, maximum(falling - unequal, 0))
            add_to(sums, at + ACTIVITY * LANES, edge + unequal)
            add_to(sums, at + BEND_SIGNED * LANES, bend * maximum(bend, falling))
            add_to(sums, at + BEND_SQUARED * LANES, bend * bend)
            add_to(sums, at + TENSOR_COS * LANES, dx * dx - dy * dy)
            add_to(sums, at + TENSOR_SIN * LANES, (dx + dx) * dy)
            add_to(sums, at + TENSOR_SIZE * LANES, size)
            tx, ty, bend, unequal = _derivatives(stack, _SMOOTHED + 1, y, x)
            tint_edge = sqrt(tx * tx + ty * ty)
            both = sqrt(tint_edge * edge + 1e-4)
            add_to(sums, at + TINT_EDGE * LANES, tint_edge)
            add_to(sums, at + TINT_LOW_BLOB * LANES, maximum(bend - unequal, 0))
            add_to(sums, at + TINT_HIGH_BLOB * LANES, maximum(0 - bend - unequal, 0))
            add_to(sums, at + TINT_ALONG * LANES, (tx * dx + ty * dy) / both)
            raw = take(stack, 0, y, x)
            add_to(sums, at + LIGHT_SPECK * LANES, raw - take(stack, _OPENED, y, x))
            add_to(sums, at + DARK_SPECK * LANES, take(stack, _CLOSED, y, x) - raw)
        if (y + 1) & (pool - 1):
            continue
        for halving in range(pool >> 1):
            for x in range(0, width >> (halving + 1), LANES):
                for at in range(x * _RESPONSES, (x + LANES) * _RESPONSES, LANES):
                    first = at + x * _RESPONSES  # in the strip at 2 * x
                    pairs = pair_sums(load(sums, first), load(sums, first + LANES * _RESPONSES))
                    store(sums, at, pairs * 0.25)
        for response in range(_RESPONSES):
            for x in range(0, out.shape[2], LANES):
                means = load(sums, x * _RESPONSES + response * LANES)
                put(out, response, y >> (pool >> 1), x, means)


@lean_kernel
def _double(planes: np.ndarray, out: np.ndarray) -> None:
    """Repeat each pixel twice along both axes."""
    count, height, width = out.shape
    for plane in range(count):
        for y in range(height):
            for x in range(0, width, LANES):
                put(out, plane, y, x, doubled(take(planes, plane, y >> 1, x >> 1)))


@lean_kernel
def _level_maps(
    found: np.ndarray, tensor: np.ndarray, level: int, grain: np.ndarray, maps: np.ndarray
) -> None:
    """The maps of one level, from its responses `found` and its structure tensor.

    `grain` gets the cosine and sine of twice the local direction, times its coherence.
    """
    _, height, width = maps.shape
    for kind in range(_KINDS):
        for y in range(height):
            for x in range(0, width, LANES):
                amount = take(found, kind, y, x)
                put(maps, _AMOUNT + level * _KINDS + kind, y, x, sqrt(amount))
                if kind <= LIGHT_BLOB and level < LEVELS - 1:
                    share = amount / (take(found, ACTIVITY, y, x) + 1e-3)
                    put(maps, _SHARE + kind * (LEVELS - 1) + level, y, x, share)
    for y in range(height):
        for x in range(0, width, LANES):
            if level < LEVELS - 1:
                polarity = take(found, BEND_SIGNED, y, x) / (take(found, BEND_SQUARED, y, x) + 1e-4)
                put(maps, _POLARITY + level, y, x, polarity)
            put(maps, _ALONG + level, y, x, take(found, TINT_ALONG, y, x))
            size = take(tensor, 2, y, x) + 1e-4
            cos, sin = take(tensor, 0, y, x) / size, take(tensor, 1, y, x) / size
            put(grain, 2 * level, y, x, cos)
            put(grain, 2 * level + 1, y, x, sin)
            put(maps, _COHERENCE + level, y, x, sqrt(cos * cos + sin * sin))
            pair = level - 1  # its place in `_PAIRS`
            for finer in range(level):
                alike = take(grain, 2 * finer, y, x) * cos + take(grain, 2 * finer + 1, y, x) * sin
                put(maps, _ALIGNMENT + pair, y, x, alike)
                pair += LEVELS - 2 - finer


@lean_kernel
def _flows(grain: np.ndarray, fans: np.ndarray, maps: np.ndarray) -> None:
    """The first three `_FLOWS` of two levels; `fans` gets the way in which their grain fans out.

    Nuclei that stand side by side around a lumen give a coherent grain that radiates, and that
    crosses the gland's outline; carcinoma loses both.
    """
    _, height, width = maps.shape
    for level in range(len(fans) // 2):
        for y in range(height):
            for x in range(0, width, LANES):
                dx, dy, _, _ = _derivatives(maps, _NEARBY, y, x)
                cos_x, cos_y, _, _ = _derivatives(grain, 2 * level, y, x)
                sin_x, sin_y, _, _ = _derivatives(grain, 2 * level + 1, y, x)
                cos, sin = take(grain, 2 * level, y, x), take(grain, 2 * level + 1, y, x)
                along = cos * (dx * dx - dy * dy) + sin * ((dx + dx) * dy)
                turning = cos_x * cos_x + cos_y * cos_y + sin_x * sin_x + sin_y * sin_y
                fan_x, fan_y = cos_x + sin_y, sin_x - cos_y
                put(maps, _FLOW + level, y, x, along / (sqrt(dx * dx + dy * dy) + 1e-4))
                put(maps, _FLOW + 2 + level, y, x, sqrt(turning))
                put(maps, _FLOW + 4 + level, y, x, fan_x * dx + fan_y * dy)
                put(fans, 2 * level, y, x, fan_x)
                put(fans, 2 * level + 1, y, x, fan_y)


@lean_kernel
def _radiating(fans: np.ndarray, maps: np.ndarray) -> None:
    """The last of the `_FLOWS`: the divergence of the fans."""
    _, height, width = maps.shape
    for level in range(len(fans) // 2):
        for y in range(height):
            for x in range(0, width, LANES):
                across = _derivatives(fans, 2 * level, y, x)[0]
                down = _derivatives(fans, 2 * level + 1, y, x)[1]
                put(maps, _FLOW + 6 + level, y, x, across + down)
