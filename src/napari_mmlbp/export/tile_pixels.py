"""One tile as a file. It gets the pixels and their description, never the source's tags."""

import io
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.grid import Box
from napari_mmlbp.features.input_spec import stain_names
from napari_mmlbp.io.images.ome_writer import write_ome_tiff
from napari_mmlbp.spectra.bands import spectral_ranges
from napari_mmlbp.spectra.colour import colour_view

_Write = Callable[[Path, np.ndarray], None]


class TileWriter:
    """Cuts tiles from one image. Several threads may `write` at once."""

    def __init__(self, cube: Cube, bands: list[int] | None, *, named: bool, png: bool) -> None:
        # Names that are no stains' are a vendor's, or come from file names; training ignores them.
        self._cube = replace(cube, band_names=stain_names(cube) if named else None)
        self._bands = bands
        self._changes = _describe_bands(self._cube, bands) if bands else {}
        self._colours = colour_view(cube) if png else None
        self._like_first: _Write | None = None

    def write(self, box: Box, path: Path) -> None:
        if self._colours is not None:
            pixels = np.asarray(self._colours[box.rows, box.columns])
            Image.fromarray(pixels).save(path, compress_level=1)
        elif self._like_first:
            self._like_first(path, self._cube.read(box, self._bands))
        else:
            tile = replace(self._cube, data=self._cube.read(box, self._bands), **self._changes)
            write_ome_tiff(path, tile, compress=False, staged=True)
            self._like_first = _writer_like(path)


def _writer_like(example: Path) -> _Write | None:
    """Writes `(band, y, x)` values with the OME description of `example`, which is slow to build.

    None for an example so large that it is stored in blocks.
    """
    with tifffile.TiffFile(example) as file:
        page = file.pages.first
        description, dtype, photometric = page.description, page.dtype, page.photometric
        if page.is_tiled:
            return None
    identifier = ElementTree.fromstring(description).attrib["UUID"]

    def write(path: Path, values: np.ndarray) -> None:
        values = np.moveaxis(values, 0, -1) if photometric == tifffile.PHOTOMETRIC.RGB else values
        content = io.BytesIO()  # one write to the disk is faster than tifffile's many
        tifffile.imwrite(
            content,
            np.ascontiguousarray(values, dtype),
            photometric=photometric,
            description=description.replace(identifier, uuid.uuid4().urn).encode(),
            metadata=None,
        )
        path.write_bytes(content.getbuffer())

    return write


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
