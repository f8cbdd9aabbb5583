"""Synthetic RGB tissue of three kinds, at any magnification and in any laboratory's manner."""

import numpy as np
from scipy.ndimage import gaussian_filter

import napari_mmlbp as mm

TILE = 48
_GRAINS = {"BH": (2.0, 2.0), "Ca": (1.1, 3.6), "Mucus": (2.0, 2.0)}


def field(kind, seed, tiles=(2, 4), zoom=1, stretch=1.0, **facts):
    """Round blobs for BH, long ones for Ca, and a mesh for Mucus. `stretch` lengthens them all."""
    shape = [round(TILE * count * zoom) for count in tiles]
    noise = np.random.default_rng([seed, list(_GRAINS).index(kind)]).normal(size=(2, *shape))
    down, across = zoom * np.array(_GRAINS[kind]) * (1 / stretch, stretch)
    first, second = (plane / plane.std() for plane in gaussian_filter(noise, (0, down, across)))
    first = 1.5 - 2 * np.abs(first) if kind == "Mucus" else first
    density = np.array([[0.7, 0.1], [0.8, 0.8], [0.3, 0.2]]) @ np.exp(
        0.4 * np.c_[first.ravel(), second.ravel()].T
    )
    pixels = 245 * np.exp(-0.7 * density).reshape(3, *shape)
    return mm.Cube(pixels.astype(np.uint8), rgb=True, **facts)


def labelled(kinds, seeds, tiles=(2, 4), zoom=1, **how):
    """Every tile of one field for each kind and seed; each seed is a case."""
    side, found = round(TILE * zoom), []
    for kind in kinds:
        for seed in seeds:
            cube = field(kind, seed, tiles, zoom, **how)
            boxes = (mm.Box(y * side, x * side, side, side) for y, x in np.ndindex(*tiles))
            found += [mm.Tile(cube, box, kind, f"case {seed}") for box in boxes]
    return mm.TileSet(tuple(found))
