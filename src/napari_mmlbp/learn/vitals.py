"""A tile's vital signs: whether it shows tissue at all, whole and in focus."""

import numpy as np

from napari_mmlbp.jit import kernel

NAMES = ("missing share", "contrast", "fine detail", "coarse detail")
MISSING, CONTRAST = 0, 1
DETAIL = slice(2, 4)


def fill_missing(values: np.ndarray, nodata: float | None) -> tuple[np.ndarray, float]:
    """`values` with each missing pixel replaced by the last good one, and the share replaced."""
    if values.dtype.kind == "f" and nodata is None and np.isfinite(values.sum()):
        return values, 0.0
    if values.dtype.kind != "f" and nodata is None:
        return values, 0.0
    missing = (values == nodata) | ~np.isfinite(values)
    if not missing.any():
        return values, 0.0
    flat, gaps = values.reshape(len(values), -1), missing.reshape(len(values), -1)
    first_good = (~gaps).argmax(axis=1, keepdims=True)
    donors = np.maximum.accumulate(np.where(gaps, first_good, np.arange(flat.shape[1])), axis=1)
    filled = np.take_along_axis(flat, donors, axis=1)
    filled[gaps.all(axis=1)] = 0
    return filled.reshape(values.shape), float(gaps.mean(axis=1).max())


def vitals(values: np.ndarray, missing: float) -> np.ndarray:
    """The signs in `NAMES`, of the band mean of a finite `(band, y, x)` tile.

    Contrast spans the middle 90 % of 4 × 4 blocks, so neither noise nor dust counts. Detail is
    the log ratio of roughness at one scale to that at the next, which blur lowers.
    """
    image = values.sum(axis=0, dtype=np.float32)
    half = halved(image)
    quarter = halved(half)
    ordered = np.sort(quarter, axis=None)
    dark, bright = ordered[len(ordered) // 20], ordered[-1 - len(ordered) // 20]
    contrast = (bright - dark) / max(abs(bright), abs(dark), 1e-30)
    roughness = np.log([_roughness(level) + 1e-30 for level in (image, half, quarter)])
    return np.array([missing, contrast, *-np.diff(roughness)], np.float32)


@kernel
def halved(image: np.ndarray) -> np.ndarray:
    """The means of 2 × 2 blocks."""
    out = np.empty((image.shape[0] // 2, image.shape[1] // 2), np.float32)
    for y in range(out.shape[0]):
        top, bottom = image[2 * y], image[2 * y + 1]
        for x in range(out.shape[1]):
            out[y, x] = (top[2 * x] + top[2 * x + 1] + bottom[2 * x] + bottom[2 * x + 1]) / 4
    return out


def _roughness(image: np.ndarray) -> float:
    laplacian = image[:-2, 1:-1] + image[2:, 1:-1] + image[1:-1, :-2] + image[1:-1, 2:]
    return float(np.abs(laplacian - 4 * image[1:-1, 1:-1]).mean())
