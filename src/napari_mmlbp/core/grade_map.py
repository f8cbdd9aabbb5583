"""An image's result: its tissue, the model's grades, and the marks that a person drew.

The overlay and every export take their rasters, polygons and areas from here, so they cannot
disagree. A mark counts with the tissue that it covers, however small; the model's fine map fills
the rest of the tissue. Glass, and whatever is marked Ignore, belongs to no class.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage
from shapely.geometry.base import BaseGeometry
from skimage.measure import label

from napari_mmlbp.core.annotations import CONFLICT, UNLABELLED, Annotation, CellLabels
from napari_mmlbp.core.classes import IGNORE, TissueClass, describe
from napari_mmlbp.core.fine_map import FineMap
from napari_mmlbp.core.geometry import area_of, covered_areas, outlines
from napari_mmlbp.core.grid import Grid
from napari_mmlbp.core.marks import Marks, footprint, place_marks, unmarked_areas
from napari_mmlbp.core.predictions import Doubt, Grades, Status
from napari_mmlbp.core.tissue_mask import ENOUGH_TISSUE, LEAST_TISSUE, TissueMask

GREY, VIOLET = "#606060", "#3B1C5A"
"""The colours of uncertain and unfamiliar tissue in files that cannot hold a hatch."""

DOUBTS = {
    Status.UNCERTAIN: TissueClass("Uncertain", "the model is not sure enough", GREY),
    Status.UNFAMILIAR: TissueClass("Unfamiliar", "unlike the training tissue", VIOLET),
}
"""What doubtful tissue is counted as, in place of its likeliest class."""


class Area(NamedTuple):
    """How much of an image or a region one entry of the legend takes."""

    name: str
    """A class, or `uncertain` or `unfamiliar`."""
    colour: str
    pixels: float
    share: float
    """Of the tissue that is marked or graded."""


class Patch(NamedTuple):
    """A connected stretch of tissue with one entry of the legend, and its means by area."""

    geometry: BaseGeometry
    entry: TissueClass
    confidence: float
    probabilities: np.ndarray


class Points(NamedTuple):
    """What a `GradeMap` says at some pixels. Each array has the shape (row, column)."""

    number: np.ndarray
    """In `GradeMap.legend`, from 1; 0 on glass, under Ignore and where there is no grade yet."""
    best: np.ndarray
    """As `number`, but doubtful tissue has the number of its likeliest class."""
    confidence: np.ndarray
    """From 0 to 255; 255 under a mark."""
    marked: np.ndarray
    """True under a person's mark."""


@dataclass(frozen=True, eq=False)
class GradeMap:
    """Arrays are `(cell,)` of `grid` unless they say otherwise."""

    grid: Grid
    classes: tuple[TissueClass, ...]
    """The project's classes, then any that only the model knows."""
    tissue: TissueMask | None
    """None while it is still being looked for; there are no grades then."""
    marks: Marks
    grades: Grades | None
    """What the model says of `classes`, whatever the person said."""
    tile_labels: np.ndarray
    """For each of `tiles`, an index into `classes`, `UNLABELLED` or `CONFLICT`."""
    fine_map: FineMap | None = None
    """Without one, every pixel has the grade of its tile."""
    given: tuple[str, ...] = ()
    """The name in `classes` of each of the model's classes."""

    @property
    def model_classes(self) -> frozenset[str]:
        """The classes that the model can give."""
        return frozenset(self.given)

    @property
    def tiles(self) -> Grid:
        """The side-by-side tiles, which a finer `grid` divides. Labels are given to these."""
        return replace(self.grid, overlap=1)

    @property
    def legend(self) -> tuple[TissueClass, ...]:
        """What maps number from 1: the classes, then `DOUBTS`."""
        return *self.classes, *DOUBTS.values()

    @cached_property
    def _names(self) -> list[str]:
        return [each.name for each in self.classes]

    @cached_property
    def _model(self) -> Grades:
        return self.grades or Grades.pending(self.grid, self._names or [""], 0)

    # Tile by tile: a person's label, or else the model's grade.

    @cached_property
    def _labels(self) -> np.ndarray:
        """Each cell has the label of the tile that its centre lies in."""
        y, x, height, width = self.grid.cells().T
        across = self.grid.shape[1]
        tiles = self.tiles.under((y + height // 2)[::across], (x + width // 2)[:across]).ravel()
        return np.where(
            self._model.status == Status.BACKGROUND, UNLABELLED, self.tile_labels[tiles]
        )

    @property
    def by_person(self) -> np.ndarray:
        """True under a person's label."""
        return self._labels >= 0

    @property
    def conflict(self) -> np.ndarray:
        """Under labels of two classes, so that training leaves the tile out."""
        return self._labels == CONFLICT

    @cached_property
    def grade(self) -> np.ndarray:
        """Indices into `classes`; -1 for none."""
        return np.where(self.by_person, self._labels, self._model.grade)

    @cached_property
    def confidence(self) -> np.ndarray:
        """The model's; 1 under a person's label."""
        return np.where(self.by_person, 1.0, self._model.confidence)

    @cached_property
    def status(self) -> np.ndarray:
        """`Status` values; `OK` under a person's label."""
        return np.where(self.by_person, np.uint8(Status.OK), self._model.status)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """`(cell, class)`; 0 or 1 under a person's label."""
        labelled = self.grade[:, None] == np.arange(len(self.classes))
        return np.where(self.by_person[:, None], labelled, self._model.probabilities)

    def marked_in(self) -> dict[int, list[str]]:
        """For each cell that a mark touches, the classes of its marks."""
        found: dict[int, dict[str, None]] = {}
        for mark in self.marks.on_tissue:
            for cell in mark.cover(self.grid).cells.tolist():
                found.setdefault(cell, {})[mark.label] = None
        return {cell: list(names) for cell, names in found.items()}

    # Pixel by pixel: a person's mark, or else the fine map.

    @cached_property
    def unmarked(self) -> np.ndarray:
        """The pixels of tissue in each cell that no mark covers."""
        tissue = self.tissue.pixels_of(self.grid) if self.tissue else self.grid.areas()
        left = tissue - self.marks.pixels
        return np.where(left > 0.5, left, 0)

    def unmarked_part(self, region: BaseGeometry) -> BaseGeometry:
        """The tissue in `region` that no mark covers."""
        near = self.marks.index.geometries[self.marks.index.query(region)]
        tissue = self.tissue.clip(region) if self.tissue else region
        return area_of(tissue.difference(shapely.union_all(near))) if len(near) else tissue

    @cached_property
    def by_tile(self) -> "GradeMap":
        """The same image with the tiles' grades in place of the fine map."""
        return replace(self, fine_map=None) if self.fine_map else self

    @property
    def raster(self) -> Grid:
        """The cells in which the model's answer is held: those of the fine map, or the tiles."""
        return self._fine.grid

    @cached_property
    def _fine(self) -> FineMap:
        return self.fine_map or FineMap.of_squares(self._model)

    @cached_property
    def _own_class(self) -> np.ndarray:
        """For each class of the fine map, its index in `classes`."""
        if not self.fine_map:
            return np.arange(len(self._fine.classes))
        return np.array([self._names.index(name) for name in self.given])

    @cached_property
    def _best(self) -> np.ndarray:
        """The likeliest class of each cell of `raster`, counted from 1; 0 for none."""
        fine = self._fine
        graded = (fine.status != Status.PENDING) & (fine.status != Status.BACKGROUND)
        return (self._own_class + 1).astype(np.uint8).take(fine.best) * graded

    @cached_property
    def _numbers(self) -> np.ndarray:
        """The number in `legend` of each cell of `raster`."""
        fine, model, first_doubt = self._fine, self._model, len(self.classes) + 1
        numbers = np.arange(first_doubt + 1, dtype=np.uint8)
        # A few pixels do not make a diagnosis: a neoplasm needs one trusted tile behind it.
        trusted = set(model.grade[model.status == Status.OK].tolist())
        for index, each in enumerate(self.classes):
            if each.is_neoplastic and index not in trusted:
                numbers[index + 1] = first_doubt
        numbers = numbers.take(self._best)
        if self.fine_map and (spoiled := self._spoiled_by_ignored()).any():
            numbers[spoiled[self.grid.under(*self.raster.centre_pixels())]] = first_doubt
        for number, status in enumerate(DOUBTS, first_doubt):
            numbers[fine.status == status] = number
        return numbers

    def _spoiled_by_ignored(self) -> np.ndarray:
        """The tiles whose grade would rest on an artefact, if the fine map rests on tiles."""
        model = self._model
        is_spoiled = (model.doubt == Doubt.GLASS) & (self.marks.ignored > 0.01 * self.grid.areas())
        return is_spoiled & self._fine.follows_tiles

    @cached_property
    def _weights(self) -> np.ndarray:
        """The pixels of unmarked tissue that each cell of `raster` stands for."""
        if not self.fine_map:
            return self.unmarked.reshape(self.grid.shape)
        return unmarked_areas(self.raster, self.tissue, self.marks)

    @cached_property
    def _mark_numbers(self) -> np.ndarray:
        by_name = {name: number for number, name in enumerate(self._names, 1)}
        return np.array([by_name.get(mark.label, 0) for mark in self.marks.on_tissue], np.uint8)

    def at(self, rows: np.ndarray, columns: np.ndarray) -> Points:
        """The result at rising pixel positions."""
        down, across = rows // self.raster.step, columns // self.raster.step
        number, best, confidence = (
            raster.take(down, 0).take(across, 1)
            for raster in (self._numbers, self._best, self._fine.confidence)
        )
        marked = (marks := self.marks.at(rows, columns)) >= 0
        number[marked] = best[marked] = self._mark_numbers[marks[marked]]
        confidence[marked] = 255
        tissue = self.tissue.at(rows, columns) if self.tissue else np.True_
        return Points(number * tissue, best * tissue, confidence, marked & tissue)

    def probabilities_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Float32 `(class, row, column)`: 0 or 1 under a mark, and NaN where there is no grade."""
        points, indices = self.at(rows, columns), np.arange(len(self.classes))[:, None]
        merge = (indices == self._own_class).astype(np.float32)
        values = np.tensordot(merge, self._fine.probabilities.at(rows, columns), 1)
        values[:, points.marked] = points.number[points.marked] == indices + 1
        values[:, points.number == 0] = np.nan
        return values

    def patches(self) -> Iterator[Patch]:
        """Each stretch of unmarked tissue that the model gives one number."""
        raster, weights = self.raster, self._weights
        patches = label(self._numbers * self._reaches_tissue(), connectivity=1)
        planes = self._fine.probabilities.at(*raster.centres())
        merge = np.arange(len(self.classes))[:, None] == self._own_class
        sums = [
            np.bincount(patches.ravel(), (plane * (weights + 1e-6)).ravel())
            for plane in (1, planes.max(axis=0), *planes)
        ]
        means = np.array(sums[1:]) / np.maximum(sums[0], 1e-9)
        numbers = np.zeros(len(sums[0]), int)
        numbers[patches] = self._numbers
        polygons, ids = outlines(patches)
        corner = raster.width, raster.height
        polygons = shapely.transform(polygons, lambda xy: np.minimum(xy * raster.step, corner))
        for polygon, patch in zip(polygons, ids, strict=True):
            if not (part := self.unmarked_part(polygon)).is_empty:
                entry = self.legend[numbers[patch] - 1]
                yield Patch(part, entry, float(means[0, patch]), merge @ means[1:, patch])

    def _reaches_tissue(self) -> np.ndarray:
        """The cells of `raster` that may hold unmarked tissue."""
        held = self._weights > 0
        return ndimage.maximum_filter(held, 3) if self.fine_map else held

    def areas(self, region: BaseGeometry | None = None) -> list[Area]:
        """The area of each entry of `legend`, in the image or in `region`."""
        marks, weights, count = self.marks.index.geometries, self._weights, len(self.legend) + 1
        numbers = self._numbers
        if region is not None:
            marks = shapely.intersection(marks, region)
        if region is not None and self.fine_map:
            part, inside = footprint(region, *self.raster.centre_pixels())
            numbers, weights = numbers[part][inside], weights[part][inside]
        elif region is not None:
            covered = covered_areas(self.unmarked_part(region), self.grid)
            weights = np.bincount(*covered, len(self.grid))
        pixels = np.bincount(numbers.ravel(), weights.ravel(), count)
        sums = (pixels + np.bincount(self._mark_numbers, shapely.area(marks), count))[1:].tolist()
        names, tissue = [*self._names, *map(str, DOUBTS)], sum(sums) or 1
        return [
            Area(name, each.colour, area, area / tissue)
            for name, each, area in zip(names, self.legend, sums, strict=True)
        ]

    def suspected(self) -> set[str]:
        """The likeliest classes of the unmarked tiles, but for those that are largely glass."""
        model = self._model
        held = self.unmarked >= LEAST_TISSUE * self.grid.areas()
        cells = model.graded & (model.doubt != Doubt.GLASS) & held
        return {self._names[index] for index in np.unique(model.grade[cells])}

    def warnings(self) -> list[str]:
        """What a reader of this image's result must know, as sentences."""
        found = self._model.unfamiliarity()
        if conflicts := np.count_nonzero(self.tile_labels == CONFLICT):
            found.append(
                f"Tiles marked with two classes, which training leaves out: {conflicts}. "
                "Each mark counts with its own area."
            )
        lost = Counter(mark.label for mark in self.marks.on_glass if mark.label != IGNORE.name)
        if lost:
            listed = ", ".join(f"{count} {name}" for name, count in lost.items())
            found.append(f"Marks that lie where no tissue was found have no area: {listed}.")
        if self.tissue and not self.tissue.tissue.any():
            found.append("No tissue was found in this image.")
        return found


def make_grade_map(
    classes: tuple[TissueClass, ...],
    annotations: tuple[Annotation, ...],
    labelled: CellLabels,
    grid: Grid,
    *,
    tissue: TissueMask | None = None,
    grades: Grades | None = None,
    fine: FineMap | None = None,
    given: Sequence[str] = (),
) -> GradeMap:
    """Lay an image's marks over a model's grades.

    Parameters
    ----------
    classes : tuple of TissueClass
        The project's.
    annotations : tuple of Annotation
    labelled : CellLabels
        What `annotations` label among the side-by-side tiles of `grid`.
    grid : Grid
        That of `grades`, if there are any.
    tissue : TissueMask, optional
        By default that of `grades`.
    grades : Grades, optional
    fine : FineMap, optional
        From the same model as `grades`.
    given : sequence of str
        The project's name for each class of `grades`.
    """
    tiles, tissue = replace(grid, overlap=1), tissue or (grades.tissue if grades else None)
    classes = _with_model_classes(classes, given)
    names = [each.name for each in classes]
    tile_labels = labelled.as_array(tiles, names)
    if tissue:
        tile_labels[tissue.coverage_of(tiles) == 0] = UNLABELLED
    marks = place_marks(annotations, tissue, grid)
    if grades:
        grades = _without_ignored(_renamed(grades, given, names), marks, tissue)
    return GradeMap(grid, classes, tissue, marks, grades, tile_labels, fine, tuple(given))


def square_millimetres(pixels: float, pixel_size: float) -> float:
    """The area of so many pixels of `pixel_size` µm."""
    return pixels * (pixel_size / 1000) ** 2


def _with_model_classes(
    classes: tuple[TissueClass, ...], more: Sequence[str]
) -> tuple[TissueClass, ...]:
    names = [each.name for each in classes]
    extra = [name for name in dict.fromkeys(more) if name not in names]
    return classes + describe(names + extra)[len(names) :]


def _renamed(grades: Grades, given: Sequence[str], names: Sequence[str]) -> Grades:
    """`grades` with a column for each of `names`; `given` says which each of its classes is."""
    merge = np.array([[name == other for other in names] for name in given], np.float32)
    return replace(
        grades,
        classes=tuple(names),
        probabilities=grades.probabilities @ merge,
        votes=grades.votes @ merge,
        candidates=grades.candidates @ merge > 0,
        status=grades.status.copy(),
        doubt=grades.doubt.copy(),
    )


def _without_ignored(grades: Grades, marks: Marks, tissue: TissueMask | None) -> Grades:
    """Treat what is marked Ignore as glass: a tile needs enough other tissue for its grade."""
    areas = grades.grid.areas()
    left = (tissue.pixels_of(grades.grid) if tissue else areas) - marks.ignored
    spoiled = grades.graded & (marks.ignored > 0.01 * areas)
    sparse, empty = (spoiled & (left < share * areas) for share in (ENOUGH_TISSUE, LEAST_TISSUE))
    grades.status[sparse], grades.doubt[sparse] = Status.UNCERTAIN, Doubt.GLASS
    grades.status[empty], grades.probabilities[empty] = Status.BACKGROUND, 0
    grades.candidates[empty] = False
    return grades
