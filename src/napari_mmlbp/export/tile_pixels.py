"""One tile as a file. It gets the pixels and their description, never the source's tags."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.export.stencil import Stencil
from napari_mmlbp.export.tile_choice import TileOptions
from napari_mmlbp.formats.ome_writer import write_ome_tiff
from napari_mmlbp.review.cubes import Entry
from napari_mmlbp.review.project import Project
from napari_mmlbp.source import Source
from napari_mmlbp.spectra.colour import colour_view
from napari_mmlbp.spectra.ranges import spectral_ranges
from napari_mmlbp.tiles import Box


class TileWriter:
    """Cuts tiles from one image. Several threads may `write` at once."""

    def __init__(self, project: Project, entry: Entry, options: TileOptions) -> None:
        image = project.cubes.image(entry.id)
        if isinstance(image, Source):
            image = (image.stored() if options.raw else image).open()
        self._cube = image
        self._stencil: Stencil | None = None
        self._colours = colour_view(image) if options.png else None
        self._bands = sorted(project.settings.bands or ()) if options.chosen_bands else None
        self._changes = _describe_bands(image, self._bands) if self._bands else {}
        if options.anonymise:  # a band may be named after its file or its patient
            self._changes["band_names"] = None

    def write(self, box: Box, path: Path) -> None:
        if self._colours is not None:
            pixels = np.asarray(self._colours[box.rows, box.columns])
            Image.fromarray(pixels).save(path, compress_level=1)
        elif self._stencil and self._stencil.usable:
            self._stencil.write(path, self._cube.read(box, self._bands))
        else:
            tile = replace(self._cube, data=self._cube.read(box, self._bands), **self._changes)
            write_ome_tiff(path, tile, compress=False, staged=True)
            self._stencil = self._stencil or Stencil(path)


def _describe_bands(cube: Cube, bands: list[int]) -> dict[str, Any]:
    """The fields of `cube` that change when only `bands` are kept."""
    if bands[-1] >= cube.bands:
        raise InputError(f"{cube.name} has {cube.bands} bands, and band {bands[-1] + 1} is chosen.")
    ranges = spectral_ranges(cube.wavelengths, cube.seams, cube.bands)
    range_of = {band: number for number, members in enumerate(ranges) for band in members}
    named = cube.band_names or cube.wavelengths is None
    return {
        "wavelengths": None if cube.wavelengths is None else cube.wavelengths[bands],
        "band_names": tuple(map(cube.band_label, bands)) if named else None,
        "rgb": cube.rgb and len(bands) == cube.bands,
        "bad_bands": tuple(k for k, band in enumerate(bands) if band in cube.bad_bands),
        "seams": tuple(
            k for k in range(1, len(bands)) if range_of[bands[k]] != range_of[bands[k - 1]]
        ),
    }
