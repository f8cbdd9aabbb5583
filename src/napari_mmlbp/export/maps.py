"""Grades and probabilities as OME-TIFF images that lie pixel for pixel on the cube."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_mmlbp.cube import Cube
from napari_mmlbp.export.results import legend, probabilities
from napari_mmlbp.formats.lazy import LazyArray
from napari_mmlbp.formats.ome_writer import write_ome_tiff
from napari_mmlbp.jobs import Progress, no_progress
from napari_mmlbp.review.shown import Shown
from napari_mmlbp.tiles import Grid


class CellImage(LazyArray):
    """`(cell, channel)` values as a `(channel, y, x)` image, made a window at a time."""

    def __init__(self, grid: Grid, values: np.ndarray) -> None:
        shape = values.shape[1], grid.height, grid.width
        super().__init__("the map", shape, values.dtype, (1, grid.step, grid.step))
        self._cells, self._step = values.T.reshape(-1, *grid.shape), grid.step

    def _read(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        y, x = (np.array(span) // self._step for span in (rows, columns))
        return self._cells[list(bands), y[0] : y[-1] + 1].take(x, axis=2).take(y - y[0], axis=1)


def write_grade_map(
    path: Path, shown: Shown, pixel_size: float | None, progress: Progress = no_progress
) -> None:
    """One channel of `legend` numbers, whose name spells them out; 0 is background."""
    parts, numbers = legend(shown)
    name = ", ".join(f"{number}={each.name}" for number, each in enumerate(parts, 1))
    image = CellImage(shown.grid, numbers[:, None].astype(np.min_scalar_type(len(parts))))
    cube = Cube(image, pixel_size=pixel_size, band_names=(f"Grade: {name}",))
    write_ome_tiff(path, cube, progress=progress)


def write_probability_map(
    path: Path, shown: Shown, pixel_size: float | None, progress: Progress = no_progress
) -> None:
    """One float32 channel per class, named after it; NaN where there is no grade."""
    values = np.where(shown.grade[:, None] >= 0, probabilities(shown), np.nan).astype(np.float32)
    names = tuple(each.name for each in shown.classes)
    cube = Cube(CellImage(shown.grid, values), pixel_size=pixel_size, band_names=names)
    write_ome_tiff(path, cube, progress=progress)
