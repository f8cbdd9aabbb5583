"""Grades as QuPath objects: one per tile, or one per patch of touching tiles."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from skimage.measure import label

from napari_mmlbp.export.outlines import outlines
from napari_mmlbp.export.qupath import CONFIDENCE, feature, write_features
from napari_mmlbp.export.results import legend, probabilities
from napari_mmlbp.review.annotations import rectangle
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
    write_features(path, _features(shown, model, merged), overwrite)


def _features(shown: Shown, model: str | None, merged: bool) -> Iterator[dict[str, Any]]:
    parts, numbers = legend(shown)
    values = np.c_[shown.confidence, probabilities(shown)]
    names = [CONFIDENCE, *(f"Probability {each.name}" for each in shown.classes)]
    areas = shown.grid.areas()
    for geometry, cells in _patches(shown, numbers) if merged else _tiles(shown, numbers):
        tissue, mine = parts[numbers[cells[0]] - 1], shown.by_person[cells[0]]
        means = (areas[cells] @ values[cells] / areas[cells].sum()).round(6)
        marks = (
            {"kind": "tile", "label": tissue.name}
            if mine
            else {"predicted": tissue.name, "model": model}
        )
        role = "annotation" if merged else "tile"
        yield feature(geometry, role, tissue, dict(zip(names, means, strict=True)), **marks)


def _tiles(shown: Shown, numbers: np.ndarray) -> Iterator[tuple[shapely.Geometry, np.ndarray]]:
    for cell in np.flatnonzero(numbers).tolist():
        yield rectangle(shown.grid.cell(cell)), np.array([cell])


def _patches(shown: Shown, numbers: np.ndarray) -> Iterator[tuple[shapely.Geometry, np.ndarray]]:
    """A person's cells are never merged with the model's."""
    grid = shown.grid
    patches = label((2 * numbers + shown.by_person).reshape(grid.shape), connectivity=1)
    members = np.split(np.argsort(patches, axis=None), np.bincount(patches.ravel()).cumsum())
    polygons, ids = outlines(patches)
    corner = grid.width, grid.height
    polygons = shapely.transform(polygons, lambda points: np.minimum(points * grid.step, corner))
    for polygon, patch in zip(polygons, ids, strict=True):
        yield polygon, members[patch]
