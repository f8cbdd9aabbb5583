"""One tile as a file. It gets the pixels and their description, never the source's tags."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from napari_mmlbp.cube import Cube
from napari_mmlbp.export.stencil import Stencil
from napari_mmlbp.formats.ome_writer import write_ome_tiff
from napari_mmlbp.learn.intake import stain_names
from napari_mmlbp.spectra.colour import colour_view
from napari_mmlbp.spectra.ranges import spectral_ranges
from napari_mmlbp.tiles import Box


class TileWriter:
    """Cuts tiles from one image. Several threads may `write` at once."""

    def __init__(self, cube: Cube, bands: list[int] | None, *, named: bool, png: bool) -> None:
        # Names that are no stains' are a vendor's, or come from file names; training ignores them.
        self._cube = replace(cube, band_names=stain_names(cube) if named else None)
        self._bands = bands
        self._changes = _describe_bands(self._cube, bands) if bands else {}
        self._colours = colour_view(cube) if png else None
        self._stencil: Stencil | None = None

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
