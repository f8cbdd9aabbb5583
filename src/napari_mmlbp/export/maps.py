"""Grades and probabilities as OME-TIFF images that lie pixel for pixel on the cube.

Grades as QuPath objects: one per tile, or one per stretch of tissue of one grade.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.geometry import rectangle
from napari_mmlbp.core.grade_map import GradeMap
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.io.annotations.qupath import CONFIDENCE, feature, write_features
from napari_mmlbp.io.images.ome_writer import write_ome_tiff
from napari_mmlbp.io.lazy import LazyArray


class _PieceImage(LazyArray):
    """`(piece, channel)` values as a `(channel, y, x)` image, made a window at a time."""

    def __init__(self, grade_map: GradeMap, values: np.ndarray) -> None:
        grid = grade_map.grid
        shape = values.shape[1], grid.height, grid.width
        super().__init__("the map", shape, values.dtype, (1, grid.step, grid.step))
        self._shown, self._values = grade_map, values.T

    def _read(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        pieces = self._shown.pieces_at(np.array(rows), np.array(columns))
        return self._values[list(bands)].take(pieces, axis=1)


def write_grade_map(
    path: Path, grade_map: GradeMap, pixel_size: float | None, progress: Progress = no_progress
) -> None:
    """One channel of `grade_map.legend` numbers, whose name spells them out; 0 is background."""
    name = ", ".join(f"{number}={each.name}" for number, each in enumerate(grade_map.legend, 1))
    numbers = grade_map.piece_numbers[:, None].astype(np.min_scalar_type(len(grade_map.legend)))
    cube = Cube(
        _PieceImage(grade_map, numbers), pixel_size=pixel_size, band_names=(f"Grade: {name}",)
    )
    write_ome_tiff(path, cube, progress=progress)


def write_probability_map(
    path: Path, grade_map: GradeMap, pixel_size: float | None, progress: Progress = no_progress
) -> None:
    """One float32 channel per class, named after it; NaN where there is no grade."""
    image = _PieceImage(grade_map, grade_map.piece_probabilities.astype(np.float32))
    names = tuple(each.name for each in grade_map.classes)
    write_ome_tiff(path, Cube(image, pixel_size=pixel_size, band_names=names), progress=progress)


def write_grade_regions(
    path: Path,
    grade_map: GradeMap,
    model: str | None = None,
    *,
    merged: bool = False,
    overwrite: bool = False,
) -> None:
    """Write the grades with their probabilities: a merged region's are its mean by area.

    Doubtful cells have the class Uncertain or Unfamiliar, as they have those colours on screen.
    `model` is the id of the model that gave the grades.
    """
    write_features(path, (_regions if merged else _tiles)(grade_map, model), overwrite)


def _measurements(
    grade_map: GradeMap, probabilities: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    """The weighted means of `(cell, class)` probabilities, and of each cell's highest."""
    names = [CONFIDENCE, *(f"Probability {each.name}" for each in grade_map.classes)]
    means = np.average(np.c_[probabilities.max(axis=1), probabilities], axis=0, weights=weights)
    return dict(zip(names, means.round(6), strict=True))


def _tiles(grade_map: GradeMap, model: str | None) -> Iterator[dict[str, Any]]:
    by_person = grade_map.by_person
    for cell in np.flatnonzero(grade_map.grade >= 0).tolist():
        tissue = grade_map.legend[
            grade_map.grade[cell] if by_person[cell] else grade_map.piece_numbers[cell] - 1
        ]
        origin = (
            {"kind": "tile", "label": tissue.name}
            if by_person[cell]
            else {"predicted": tissue.name, "model": model}
        )
        values = _measurements(grade_map, grade_map.probabilities[[cell]], np.ones(1))
        yield feature(rectangle(grade_map.grid.cell(cell)), "tile", tissue, values, **origin)


def _regions(grade_map: GradeMap, model: str | None) -> Iterator[dict[str, Any]]:
    """The model's patches, then a person's marks; both are cut to the tissue."""
    for geometry, cells in grade_map.patches():
        tissue = grade_map.legend[grade_map.piece_numbers[cells[0]] - 1]
        values = _measurements(
            grade_map, grade_map.piece_probabilities[cells], grade_map.unmarked[cells]
        )
        yield feature(geometry, "annotation", tissue, values, predicted=tissue.name, model=model)
    for piece, mark in enumerate(grade_map.marks.on_tissue, len(grade_map.grid)):
        if mark.label != IGNORE.name:
            tissue = grade_map.legend[grade_map.piece_numbers[piece] - 1]
            values = _measurements(grade_map, grade_map.piece_probabilities[[piece]], np.ones(1))
            origin = {"kind": mark.kind, "label": mark.label, "model": mark.model}
            yield feature(mark.geometry, "annotation", tissue, values, **origin)
