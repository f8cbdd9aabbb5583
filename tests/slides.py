"""Synthetic slides: fragments of known shape on glass, as different instruments record them."""

import numpy as np
from scipy.ndimage import gaussian_filter
from tissues import WAVELENGTHS, texture

from napari_mmlbp import Cube

INSTRUMENTS = ("rgb", "transmittance", "raw", "fluorescence")


def disc(shape, y, x, radius):
    rows, columns = np.indices(shape)
    return np.hypot(rows - y, columns - x) < radius


def slide(tissue, kind="fine", seed=0, instrument="transmittance"):
    """A cube that shows a texture where `tissue` is true, and background elsewhere."""
    random = np.random.default_rng(seed)
    light = np.where(tissue, texture(kind, seed, shape=tissue.shape) / 10_000, 1)
    noise = random.normal(size=light.shape)
    if instrument == "rgb":
        pixels = (np.array([244, 240, 232])[:, None, None] * light[[7, 2, 0]] + 2 * noise[:3]).clip(
            0, 255
        )
        return Cube(pixels.astype(np.uint8), rgb=True)
    if instrument == "transmittance":
        return Cube((light + 0.01 * noise).astype(np.float32), WAVELENGTHS)
    if instrument == "raw":
        rows, columns = np.indices(tissue.shape) / np.array(tissue.shape)[:, None, None] - 0.5
        lamp = np.linspace(900, 3500, 8)[:, None, None] * (1 - 0.5 * (rows**2 + columns**2))
        return Cube((100 + lamp * light + 25 * noise).astype(np.uint16), WAVELENGTHS)
    glow = 900 * gaussian_filter(-np.log(light[:4].clip(0.01)), (0, 0.5, 0.5)) ** 2
    return Cube((100 + glow + 8 * noise[:4]).astype(np.uint16))
