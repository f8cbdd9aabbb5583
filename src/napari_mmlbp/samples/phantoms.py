"""Synthetic H&E biopsies with known grades, for trying the product. They prove no accuracy."""

from dataclasses import dataclass

import numpy as np
import shapely
from PIL import Image, ImageDraw

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.samples.anatomy import ORGANS
from napari_mmlbp.samples.canvas import Canvas
from napari_mmlbp.samples.histology import paint

WAVELENGTHS = np.arange(500.0, 651.0, 10.0)
PIXEL_SIZE = 1.0
WHITE = 4000
"""The counts of bare glass, as from a 12-bit camera."""


@dataclass(frozen=True, eq=False)
class Phantom:
    """A synthetic cube and where each grade lies in it."""

    name: str
    cube: Cube
    regions: dict[str, shapely.Geometry]
    """By class, in rising severity: (x, y) pixels from the image's top-left corner."""


def phantom(
    organ: str = "colorectal", seed: int = 0, shape: tuple[int, int] = (768, 1152)
) -> Phantom:
    """A 16-band uint16 biopsy of `organ` ("colorectal" or "prostate") with all of its grades.

    The seed decides the layout and, as between laboratories, the strength and hue of the stains.
    """
    if organ not in ORGANS:
        raise InputError(f"There is no synthetic '{organ}' sample; choose {' or '.join(ORGANS)}.")
    random = np.random.default_rng([seed, list(ORGANS).index(organ)])
    regions = dict(zip(ORGANS[organ], _lay_out(shape, len(ORGANS[organ]), random), strict=True))
    zones = Image.new("L", shape[::-1])
    for zone, region in enumerate(regions.values(), 1):
        for part in shapely.get_parts(region):
            ImageDraw.Draw(zones).polygon(list(part.exterior.coords), fill=zone)
    stains = paint(Canvas(shape, random), np.asarray(zones), list(ORGANS[organ].values()))
    cube = Cube(_photograph(stains, random), WAVELENGTHS, PIXEL_SIZE)
    return Phantom(f"synthetic-{organ}-{seed}", cube, regions)


def _lay_out(
    shape: tuple[int, int], count: int, random: np.random.Generator
) -> list[shapely.Geometry]:
    """A piece of tissue with glass around it, cut into `count` wavy strips in random order."""
    height, width = shape
    turn = np.linspace(0, 2 * np.pi, 240, endpoint=False)

    def wave(harmonics: range) -> np.ndarray:
        return np.sum([np.sin(k * turn + random.uniform(0, 7)) / k for k in harmonics], axis=0)

    radius = (np.cos(turn) ** 4 + np.sin(turn) ** 4) ** -0.25 * (0.46 + 0.05 * wave(range(2, 14)))
    outline = np.c_[width * (0.5 + radius * np.cos(turn)), height * (0.5 + radius * np.sin(turn))]
    rest = shapely.Polygon(outline).intersection(shapely.box(0, 0, width, height))
    strips = []
    for cut in range(1, count):
        x = width * (0.04 + 0.92 * cut / count + 0.035 * wave(range(1, 5)))
        left = shapely.Polygon([(-1, -1), *np.c_[x, np.linspace(-1, height, 240)], (-1, height)])
        strips.append(rest.intersection(left))
        rest = rest.difference(left)
    strips.append(rest)
    return [shapely.set_precision(strips[index], 0.25) for index in random.permutation(count)]


def _photograph(stains: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Camera counts by the Beer-Lambert law, with shot noise."""

    def peak(centre: float, width: float) -> np.ndarray:
        return np.exp(-0.5 * ((WAVELENGTHS - centre) / width) ** 2)

    shift = random.normal(0, (4, 1.5))
    haematoxylin = 1.9 * peak(580 + shift[0], 78)
    eosin = 1.6 * peak(533 + shift[1], 15) + 0.75 * peak(505, 22) + 0.12 * peak(560, 60)
    spectra = np.c_[haematoxylin, eosin] * random.uniform(0.85, 1.15, 2)
    counts = np.empty((len(WAVELENGTHS), *stains.shape[1:]), np.uint16)
    for band, (h, e) in enumerate(spectra.astype(np.float32)):
        light = WHITE * np.exp(-h * stains[0] - e * stains[1])
        light += 0.3 * np.sqrt(light) * random.standard_normal(light.shape, np.float32)
        counts[band] = light.clip(0, 4095)
    return counts
