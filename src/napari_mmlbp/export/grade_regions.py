"""Grades as QuPath objects: one per tile, or one per stretch of tissue of one grade."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from napari_mmlbp.classes import IGNORE
from napari_mmlbp.export.qupath import CONFIDENCE, feature, write_features
from napari_mmlbp.geometry import rectangle
from napari_mmlbp.review.shown import Shown


def write_grade_regions(
    path: Path,
    shown: Shown,
    model: str | None = None,
    *,
    merged: bool = False,
    overwrite: bool = False,
) -> None:
    """Write the grades with their probabilities: a merged region's are its mean by area.

    Doubtful cells have the class Uncertain or Unfamiliar, as they have those colours on screen.
    `model` is the id of the model that gave the grades.
    """
    write_features(path, (_regions if merged else _tiles)(shown, model), overwrite)


def _measurements(shown: Shown, probabilities: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """The weighted means of `(cell, class)` probabilities, and of each cell's highest."""
    names = [CONFIDENCE, *(f"Probability {each.name}" for each in shown.classes)]
    means = np.average(np.c_[probabilities.max(axis=1), probabilities], axis=0, weights=weights)
    return dict(zip(names, means.round(6), strict=True))


def _tiles(shown: Shown, model: str | None) -> Iterator[dict[str, Any]]:
    by_person = shown.by_person
    for cell in np.flatnonzero(shown.grade >= 0).tolist():
        tissue = shown.legend[
            shown.grade[cell] if by_person[cell] else shown.piece_numbers[cell] - 1
        ]
        origin = (
            {"kind": "tile", "label": tissue.name}
            if by_person[cell]
            else {"predicted": tissue.name, "model": model}
        )
        values = _measurements(shown, shown.probabilities[[cell]], np.ones(1))
        yield feature(rectangle(shown.grid.cell(cell)), "tile", tissue, values, **origin)


def _regions(shown: Shown, model: str | None) -> Iterator[dict[str, Any]]:
    """The model's patches, then a person's marks; both are cut to the tissue."""
    for geometry, cells in shown.patches():
        tissue = shown.legend[shown.piece_numbers[cells[0]] - 1]
        values = _measurements(shown, shown.piece_probabilities[cells], shown.unmarked[cells])
        yield feature(geometry, "annotation", tissue, values, predicted=tissue.name, model=model)
    for piece, mark in enumerate(shown.marks.on_tissue, len(shown.grid)):
        if mark.label != IGNORE.name:
            tissue = shown.legend[shown.piece_numbers[piece] - 1]
            values = _measurements(shown, shown.piece_probabilities[[piece]], np.ones(1))
            origin = {"kind": mark.kind, "label": mark.label, "model": mark.model}
            yield feature(mark.geometry, "annotation", tissue, values, **origin)
