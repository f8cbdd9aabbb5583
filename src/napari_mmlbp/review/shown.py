"""What a cube's cells finally show: a person's label where there is one, else the model's grade.

The overlay and every export read this, so they cannot disagree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.classes import TissueClass, describe
from napari_mmlbp.learn.grades import Grades, Status
from napari_mmlbp.review.annotations import CONFLICT, UNLABELLED, covered_areas, label_cells
from napari_mmlbp.review.project import Project
from napari_mmlbp.tiles import Grid

GREY, VIOLET, PINK = "#606060", "#3B1C5A", "#FF00C8"
"""The colours of uncertain, unfamiliar and conflicting cells."""


class Area(NamedTuple):
    name: str
    """A class, or `uncertain` or `unfamiliar`."""
    colour: str
    pixels: float
    share: float
    """Of the tissue, which is all that is neither background nor still to be graded."""


@dataclass(frozen=True, eq=False)
class Shown:
    """Arrays are `(cell,)` of `grid` unless they say otherwise."""

    grid: Grid
    classes: tuple[TissueClass, ...]
    """The project's classes, then any that only the model knows."""
    grade: np.ndarray
    """Indices into `classes`; -1 for none."""
    confidence: np.ndarray
    """The model's; 1 under a person's label."""
    status: np.ndarray
    """`Status` values; `OK` under a person's label."""
    by_person: np.ndarray
    conflict: np.ndarray
    """Under labels of two classes, so that the model's grade stands."""
    grades: Grades | None
    """What the model says, whatever the person said."""
    tile_labels: np.ndarray
    """For each of `tiles`, an index into `classes`, `UNLABELLED` or `CONFLICT`."""

    @property
    def tiles(self) -> Grid:
        """The side-by-side tiles, which a finer `grid` divides. Labels are given to these."""
        return replace(self.grid, overlap=1)

    def probability(self, name: str) -> np.ndarray:
        """The probability of one class; 0 or 1 under a person's label."""
        values = np.zeros(len(self.grid))
        if self.grades is not None and name in self.grades.classes:
            values = self.grades.probabilities[:, self.grades.classes.index(name)]
        index = [each.name for each in self.classes].index(name)
        return np.where(self.by_person, self.grade == index, values)

    def areas(self, region: BaseGeometry | None = None) -> list[Area]:
        """The area of each class, then of the doubtful cells, in the cube or in `region`."""
        pixels = self.grid.areas().astype(float)
        if region is not None:
            cells, covered = covered_areas(region, self.grid)
            pixels[:] = 0
            pixels[cells] = covered
        sure = self.status == Status.OK
        parts = [
            (each.name, each.colour, sure & (self.grade == index))
            for index, each in enumerate(self.classes)
        ] + [
            (str(status), colour, self.status == status)
            for status, colour in ((Status.UNCERTAIN, GREY), (Status.UNFAMILIAR, VIOLET))
        ]
        tissue = float(pixels[self.grade >= 0].sum())
        sums = [(name, colour, float(pixels[cells].sum())) for name, colour, cells in parts]
        return [
            Area(name, colour, area, area / tissue if tissue else 0.0)
            for name, colour, area in sums
        ]


def show(project: Project, cube: int, grades: Grades | None = None) -> Shown:
    """Lay a cube's labels over `grades`, on their grid, or the project's if there are none."""
    grid = project.grid(cube) if grades is None else grades.grid
    tiles = replace(grid, overlap=1)
    classes = _with_model_classes(project.labels.classes, grades.classes if grades else ())
    names = [each.name for each in classes]
    labelled = (
        project.cell_labels(cube)
        if tiles == project.grid(cube)
        else label_cells(project.labels.annotations(cube), tiles)
    )
    tile_labels = labelled.as_array(tiles, names)
    labels = _spread(tile_labels, tiles, grid)
    if grades is None:
        grade, confidence = np.full(len(grid), UNLABELLED), np.zeros(len(grid))
        status = np.full(len(grid), Status.PENDING, np.uint8)
    else:
        index = np.array([*map(names.index, grades.classes), UNLABELLED])
        grade, confidence, status = index[grades.grade], grades.confidence, grades.status
    mine = labels >= 0
    return Shown(
        grid,
        classes,
        np.where(mine, labels, grade),
        np.where(mine, 1.0, confidence),
        np.where(mine, np.uint8(Status.OK), status),
        mine,
        labels == CONFLICT,
        grades,
        tile_labels,
    )


def square_millimetres(pixels: float, pixel_size: float) -> float:
    return pixels * (pixel_size / 1000) ** 2


def _with_model_classes(
    classes: tuple[TissueClass, ...], more: Sequence[str]
) -> tuple[TissueClass, ...]:
    names = [each.name for each in classes]
    extra = [name for name in more if name not in names]
    return classes + describe(names + extra)[len(names) :]


def _spread(labels: np.ndarray, tiles: Grid, fine: Grid) -> np.ndarray:
    """Give each cell of a finer grid the label of the tile that its centre lies in."""
    rows, columns = (
        np.minimum(np.arange(count) * fine.step + fine.step // 2, limit - 1) // tiles.step
        for count, limit in zip(fine.shape, (fine.height, fine.width), strict=True)
    )
    return labels.reshape(tiles.shape)[np.ix_(rows, columns)].ravel()
