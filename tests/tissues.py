"""Small synthetic textures for tests of learning."""

import numpy as np
from scipy.ndimage import gaussian_filter

from napari_mmlbp import Box, Cube, Tile, TileSet

GRAIN = {"fine": (0.8, 0.8), "coarse": (2.5, 2.5), "fibres": (0.8, 5)}
WAVELENGTHS = np.arange(500, 660, 20.0)


def texture(kind, seed, bands=8, shape=(48, 48), peak=0.3):
    """Transmittance × 10,000 of two stains; the first absorbs most at `peak` of the range."""
    random = np.random.default_rng(seed)
    fields = gaussian_filter(random.normal(size=(2, *shape)), (0, *GRAIN[kind]), mode="wrap")
    amounts = np.exp(0.5 * fields / fields.std()) * random.uniform(0.4, 0.6)
    places = (np.arange(bands) + 0.5) / bands
    spectra = 0.1 + np.exp(-(((places[:, None] - [peak, 0.75]) / 0.25) ** 2))
    light = 10_000 * np.exp(-np.tensordot(spectra, amounts, 1))
    return (light + random.normal(0, 10, light.shape)).clip(0).astype(np.uint16)


def tile_set(kinds=("fine", "coarse"), count=12, size=48, bands=8, cases=4, **cube):
    if bands == len(WAVELENGTHS):
        cube.setdefault("wavelengths", WAVELENGTHS)
    tiles = [
        Tile(
            Cube(texture(kind, 1000 * k + n, bands, (size, size)), **cube),
            Box(0, 0, size, size),
            kind,
            f"patient-{n % cases}" if cases else None,
        )
        for k, kind in enumerate(kinds)
        for n in range(count)
    ]
    return TileSet(tuple(tiles))


def field(kind, seed=77, shape=(96, 96), **cube):
    cube.setdefault("wavelengths", WAVELENGTHS)
    return Cube(texture(kind, seed, shape=shape), **cube)
