"""The structure maps of a tile. None changes with brightness, contrast, flips or quarter turns."""

from collections.abc import Iterator

import numpy as np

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

# Freeing one large block raises glibc's thresholds (mallopt(3)). Without that it hands each tile's
# scratch memory back to the system, and the page faults cost more than the arithmetic.
np.empty(2**24, np.uint8)


def structure_maps(planes: np.ndarray) -> np.ndarray:
    """The maps in `MAP_NAMES`, at a quarter of the size of `brightness_and_tint` planes."""
    coarse = halved(halved(planes))
    nearby = smoothed(coarse[:1], 8)
    extremes = np.sqrt(smoothed(np.maximum(np.concatenate([coarse, -coarse]) - 0.5, 0), 1))
    levels = _levels(planes)
    amounts = np.sqrt(levels[:, : len(_AMOUNTS)])
    fine = levels[:-1]
    parts = [
        *(coarse, extremes, nearby, smoothed(nearby, 24), *amounts),
        smoothed(amounts[[0, 0, 1], [r.EDGE, r.DARK_BLOB, r.DARK_BLOB]], 18),
        *(fine[:, : r.LIGHT_BLOB + 1].swapaxes(0, 1) / (fine[:, r.ACTIVITY] + 1e-3)),
        fine[:, r.BEND_SIGNED] / (fine[:, r.BEND_SQUARED] + 1e-4),
        levels[:, r.TINT_ALONG],
        *_grain(levels[:, r.TENSOR_COS :], nearby),
    ]
    return np.concatenate(parts)


def _levels(planes: np.ndarray) -> np.ndarray:
    """`(level, response, y, x)`: each pyramid level's responses on the grid of the third."""
    levels = []
    for level in range(LEVELS):
        pooled, smooth = r.responses(planes, max(4 >> level, 1))
        levels.append(smoothed(pooled if level < 3 else pooled.repeat(2, 2).repeat(2, 1), 1))
        planes = halved(smooth)
    return np.stack(levels)


def _grain(tensors: np.ndarray, nearby: np.ndarray) -> Iterator[np.ndarray]:
    """Maps of local direction, from each level's structure tensor.

    Nuclei that stand side by side around a lumen give a coherent grain that radiates, and that
    crosses the gland's outline; carcinoma loses both.
    """
    tensors = np.stack([smoothed(t, 2 if level < 3 else 10) for level, t in enumerate(tensors)])
    cos, sin = np.ascontiguousarray(tensors[:, :2].swapaxes(0, 1) / (tensors[:, 2] + 1e-4))
    yield np.sqrt(cos * cos + sin * sin)
    yield cos[_PAIRS[0]] * cos[_PAIRS[1]] + sin[_PAIRS[0]] * sin[_PAIRS[1]]
    cos, sin = cos[:2], sin[:2]
    dx, dy = gradients(nearby)
    yield (cos * (dx * dx - dy * dy) + sin * (2 * dx * dy)) / (np.sqrt(dx * dx + dy * dy) + 1e-4)
    (cos_x, cos_y), (sin_x, sin_y) = gradients(cos), gradients(sin)
    yield np.sqrt(cos_x**2 + cos_y**2 + sin_x**2 + sin_y**2)
    fan_x, fan_y = cos_x + sin_y, sin_x - cos_y
    yield fan_x * dx + fan_y * dy
    yield gradients(smoothed(fan_x, 4))[0] + gradients(smoothed(fan_y, 4))[1]
