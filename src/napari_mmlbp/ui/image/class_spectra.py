"""Spectra of pixels, and the mean spectrum of each class in a project."""

from collections import defaultdict
from contextlib import suppress
from functools import cache

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.project.project import LabelledTile, Project
from napari_mmlbp.spectra.calibration import as_float

TILES_PER_CLASS = 24


def mean_spectrum(cube: Cube, box: Box) -> np.ndarray:
    """`(band,)`: NaN for a band that is marked bad, or has no value in `box`."""
    values = np.ma.masked_invalid(as_float(cube, cube.read(box)).reshape(cube.bands, -1))
    spectrum = values.mean(axis=1).astype(float).filled(np.nan)
    spectrum[list(cube.bad_bands)] = np.nan
    return spectrum


def class_spectra(
    project: Project, current: int, cube: Cube, progress: Progress
) -> dict[str, np.ndarray]:
    """Each class's mean over a spread of its labelled tiles, in cubes comparable with `cube`."""

    @cache
    def comparable(number: int) -> Cube | None:
        with suppress(InputError):  # A missing file is reported where the user opens it.
            other = cube if number == current else project.cubes.open(number)
            return other if _same_scale(cube, other) else None
        return None

    tiles: dict[str, list[LabelledTile]] = defaultdict(list)
    for tile in project.labelled_tiles():
        progress("Reading class spectra", 0, 0)
        if comparable(tile.entry.id):
            tiles[tile.annotation.label].append(tile)
    means: dict[str, np.ndarray] = {}
    for label, labelled in tiles.items():
        progress("Reading class spectra", len(means), len(tiles))
        spread = labelled[:: -(-len(labelled) // TILES_PER_CLASS)]
        spectra = [mean_spectrum(comparable(tile.entry.id) or cube, tile.box) for tile in spread]
        means[label] = np.ma.masked_invalid(spectra).mean(axis=0).filled(np.nan)
    return means


def _same_scale(one: Cube, other: Cube) -> bool:
    kinds = [(cube.bands, cube.calibrated, cube.data.dtype) for cube in (one, other)]
    if one.wavelengths is None or other.wavelengths is None:
        return kinds[0] == kinds[1] and one.wavelengths is other.wavelengths
    return kinds[0] == kinds[1] and np.allclose(one.wavelengths, other.wavelengths, atol=1)
