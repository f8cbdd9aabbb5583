"""Altered copies for the starter models alone: wider and slower than those that Train makes.

Tiles are float32 `(blue green red, y, x)` squares with values from 0 to 1.
"""

import numpy as np
import PIL.Image
from scipy.ndimage import gaussian_filter

from napari_mmlbp.features.alterations import MOST_ZOOM, compressed, factor, restained
from napari_mmlbp.features.resampling import resize

MOST_STRETCH = 1.45
"""Along one direction, and its inverse across: an oblique cut makes a round gland long."""
STAINS = np.array([[0.35, 0.75, 0.6], [0.35, 0.92, 0.12]])
"""The typical blue, green and red absorbance of haematoxylin and of eosin in a scan."""


def warped(tile: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    """A random part at `side` pixels, zoomed and stretched, and mirrored out where it is short."""
    step = tile.shape[-1] / side / MOST_ZOOM ** random.uniform(-1.1, 1.1)
    rim = tile.shape[-1] // 64  # often a dark line
    tile = tile[:, rim:-rim, rim:-rim]
    if step > 1.2:  # or the transform would alias
        tile, step = resize(tile, round(tile.shape[-1] / step)), 1
    stretch, angle = MOST_STRETCH ** random.uniform(-1, 1), random.uniform(0, np.pi)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = step * turn @ np.diag([stretch, 1 / stretch]) @ turn.T
    corners = matrix @ np.array([[0, 0, side, side], [0, side, 0, side]])  # (x y, corner)
    extent = np.ptp(corners, axis=1)
    x, y = np.ceil((extent - tile.shape[-1]).clip(min=0) / 2).astype(int)
    tile = np.pad(tile, [(0, 0), (y, y), (x, x)], "symmetric")
    origin = random.uniform(0, tile.shape[:0:-1] - extent) - corners.min(axis=1)
    how = PIL.Image.Transform.AFFINE, np.c_[matrix, origin].ravel(), PIL.Image.Resampling.BICUBIC
    return np.array([PIL.Image.fromarray(band).transform((side, side), *how) for band in tile])


def redyed(tile: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The tile's two stains, roughly separated, each on a random tone curve and in a new hue."""
    absorbance = -np.log(tile.clip(min=0) + 0.02)
    absorbance -= np.quantile(absorbance[:, ::3, ::3], 0.01, axis=(1, 2), keepdims=True)
    _, green, red = absorbance
    nuclei = red > np.quantile(red[::3, ::3], 0.9)
    green_per_red = green[nuclei].sum() / max(red[nuclei].sum(), 1e-6)
    eosin = green - random.uniform(0.3, 0.9) * green_per_red * red
    haematoxylin = red - random.uniform(0, 0.3) * red.std() / max(eosin.std(), 1e-6) * eosin

    def toned(stain: np.ndarray, darkest: float) -> np.ndarray:
        shares = [random.uniform(0, 0.15), 0.3, 0.55, 0.8, 0.93, 0.98, 1]
        knots = np.quantile(stain[::3, ::3], shares) + 1e-5 * np.arange(7)
        slopes = np.exp(random.normal(0, 0.5, 5))[[0, 1, 2, 3, 4, 4]]
        tones = np.r_[0, np.cumsum(np.diff(knots) * slopes)]
        return np.interp(stain, knots, tones * darkest / tones[-2]).astype(np.float32)

    amounts = toned(haematoxylin, factor(random, 0.7, 2.2)), toned(eosin, factor(random, 0.25, 1.3))
    hues = (STAINS + random.normal(0, 0.09, (2, 3))).clip(min=0.02).astype(np.float32)
    lamp = random.uniform(0.88, 1, (3, 1, 1)).astype(np.float32)
    return lamp * np.exp(-np.tensordot(hues.T, amounts, 1))


def rescanned(tile: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The tile with softer colour, another sharpness and a little noise."""
    if random.random() < 0.5:
        grey, sigma = tile.mean(axis=0), random.uniform(0, 1.5)
        tile = grey + gaussian_filter(tile - grey, (0, sigma, sigma), truncate=2)
    sigma = factor(random, 0.4, 2)
    blurred = gaussian_filter(tile, (0, sigma, sigma), truncate=2.5)
    tile = tile + random.uniform(-1, min(1, 1 / sigma)) * (blurred - tile)
    return tile + random.uniform(0, 0.12) * tile.std() * random.standard_normal(tile.shape, "f4")


def diluted(
    tile: np.ndarray, filler: np.ndarray, most: float, random: np.random.Generator
) -> np.ndarray:
    """The tile with `filler` over a smooth random part, from 15 % of its area to `most`."""
    knots = random.integers(2, 5)
    field = resize(random.standard_normal((1, knots, knots)), tile.shape[-1])
    level = float(np.quantile(field[:, ::4, ::4], random.uniform(0.15, most)))
    return tile + (25 * (level - field) + 0.5).clip(0, 1) * (filler - tile)


def elsewhere(tile: np.ndarray, side: int, random: np.random.Generator) -> np.ndarray:
    """The tile as another laboratory might have cut, stained and scanned it, at `side` pixels."""
    tile = warped(tile, side, random)
    tile = (redyed if random.random() < 0.65 else restained)(tile, random)
    return compressed(rescanned(tile, random), random)
