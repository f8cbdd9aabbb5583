"""Grades and probabilities as OME-TIFF images that lie pixel for pixel on the cube."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_mmlbp.cube import Cube
from napari_mmlbp.formats.lazy import LazyArray
from napari_mmlbp.formats.ome_writer import write_ome_tiff
from napari_mmlbp.jobs import Progress, no_progress
from napari_mmlbp.review.shown import Shown


class _PieceImage(LazyArray):
    """`(piece, channel)` values as a `(channel, y, x)` image, made a window at a time."""

    def __init__(self, shown: Shown, values: np.ndarray) -> None:
        grid = shown.grid
        shape = values.shape[1], grid.height, grid.width
        super().__init__("the map", shape, values.dtype, (1, grid.step, grid.step))
        self._shown, self._values = shown, values.T

    def _read(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        pieces = self._shown.pieces_at(np.array(rows), np.array(columns))
        return self._values[list(bands)].take(pieces, axis=1)


def write_grade_map(
    path: Path, shown: Shown, pixel_size: float | None, progress: Progress = no_progress
) -> None:
    """One channel of `shown.legend` numbers, whose name spells them out; 0 is background."""
    name = ", ".join(f"{number}={each.name}" for number, each in enumerate(shown.legend, 1))
    numbers = shown.piece_numbers[:, None].astype(np.min_scalar_type(len(shown.legend)))
    cube = Cube(_PieceImage(shown, numbers), pixel_size=pixel_size, band_names=(f"Grade: {name}",))
    write_ome_tiff(path, cube, progress=progress)


def write_probability_map(
    path: Path, shown: Shown, pixel_size: float | None, progress: Progress = no_progress
) -> None:
    """One float32 channel per class, named after it; NaN where there is no grade."""
    image = _PieceImage(shown, shown.piece_probabilities.astype(np.float32))
    names = tuple(each.name for each in shown.classes)
    write_ome_tiff(path, Cube(image, pixel_size=pixel_size, band_names=names), progress=progress)
