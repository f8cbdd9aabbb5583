"""MMLBP histograms of a tile and of the labelled classes, to set side by side."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.project.project import Project
from napari_mmlbp.review.training import readable_tiles
from napari_mmlbp.spectra.mdi import same_bands
from napari_mmlbp.texture.lbp import mmlbp_histograms
from napari_mmlbp.texture.maps.lazy import read_filled

TILES_A_CLASS = 50


def tile_histogram(cube: Cube, box: Box, bands: Sequence[int], radius: int) -> np.ndarray | None:
    """The 40 shares of the middle one of three `bands`; None if a pixel is missing."""
    values, missing = read_filled(cube, box, bands)
    return None if missing.any() else mmlbp_histograms(values, [radius])[0, 1]


def class_histograms(
    project: Project,
    like: Cube,
    bands: Sequence[int],
    radius: int,
    progress: Progress = no_progress,
) -> dict[str, np.ndarray]:
    """Each class's mean over an even spread of its tiles, in cubes with the bands of `like`."""
    tiles, opened, means = readable_tiles(project)[0], cache(project.cubes.open), {}
    for name in project.labels.names:
        own = [tile for tile in tiles if tile.annotation.label == name]
        found = []
        for done, tile in enumerate(own[:: len(own) // TILES_A_CLASS + 1]):
            progress(f"Measuring {name}", done, min(len(own), TILES_A_CLASS))
            if same_bands(like, cube := opened(tile.entry.id)):
                found.append(tile_histogram(cube, tile.box, bands, radius))
        if whole := [histogram for histogram in found if histogram is not None]:
            means[name] = np.mean(whole, axis=0)
    return means
