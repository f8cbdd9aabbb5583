"""The structure maps of a tile. None changes with brightness, contrast, flips or quarter turns."""

import numpy as np

from napari_mmlbp.core.jit import kernel
from napari_mmlbp.texture.tissue import responses as r
from napari_mmlbp.texture.tissue.filters import gradients, halved, smoothed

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

# Freeing one large block raises glibc's thresholds (mallopt(3)). Without that it hands each tile's
# scratch memory back to the system, and the page faults cost more than the arithmetic.
np.empty(2**24, np.uint8)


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
    levels = np.empty((LEVELS, r.TENSOR_SIZE + 1, height, width), np.float32)
    for level in range(LEVELS):
        pooled, smooth = r.responses(planes, max(4 >> level, 1))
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
    for amount in (r.EDGE, r.DARK_BLOB, kinds + r.DARK_BLOB):
        _copy(smoothed(out[amount : amount + 1], 18 * _ONCE), out[at:])
        at += 1
    for kind in (r.EDGE, r.DARK_BLOB, r.LIGHT_BLOB):
        for level in range(LEVELS - 1):
            _divide(levels[level, kind], levels[level, r.ACTIVITY], 1e-3, out[at])
            at += 1
    for level in range(LEVELS - 1):
        _divide(levels[level, r.BEND_SIGNED], levels[level, r.BEND_SQUARED], 1e-4, out[at])
        at += 1
    for level in range(LEVELS):
        _copy(levels[level][r.TINT_ALONG : r.TINT_ALONG + 1], out[at + level :])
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
        tensor = smoothed(levels[level][r.TENSOR_COS :], 2 if level < 3 else 10)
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
