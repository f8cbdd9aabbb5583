"""What a person marked on a cube, and the tiles that it yields.

Geometry is in (x, y) pixels, as in QuPath: pixel (0, 0) is the square from 0 to 1.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.classes import IGNORE
from napari_mmlbp.geometry import area_of as area_of
from napari_mmlbp.geometry import covered_areas, rectangle
from napari_mmlbp.geometry import stroke as stroke
from napari_mmlbp.tiles import Grid

Kind = Literal["tile", "accepted", "brush", "outline", "imported"]

UNLABELLED, CONFLICT = -1, -2

# A mark claims the tiles that it covers half as well as its best one, within these limits.
_STROKE_SHARE = (0.02, 0.15)
_REGION_SHARE = (0.10, 0.50)
_RIVAL_SHARE = 0.2  # another class on this much of a tile makes a conflict
_MOST_IGNORED = 0.002  # of a window that is learned from; outlines are never exact
_LEFTOVER = 0.25  # an older class this much smaller than the newest is what painting over missed


@dataclass(frozen=True, eq=False)
class Annotation:
    """A region of one class. `accepted` marks a model's grade that a person agreed with."""

    geometry: BaseGeometry
    label: str
    kind: Kind = "outline"
    model: str | None = None
    """The id of the model whose grade was accepted."""
    confidence: float | None = None
    """That model's confidence."""
    reader: str | None = None
    """The person who made the mark, where that is known."""
    comment: str = ""
    _covers: dict[Grid, "_Cover"] = field(default_factory=dict, init=False, repr=False)

    @property
    def origin(self) -> str:
        """`accepted` or `drawn`."""
        return "accepted" if self.kind == "accepted" else "drawn"

    @property
    def is_tile(self) -> bool:
        return self.kind in ("tile", "accepted")

    def cover(self, grid: Grid) -> "_Cover":
        if grid not in self._covers:
            self._covers[grid] = _cover(self, grid)
        return self._covers[grid]


@dataclass(frozen=True, eq=False)
class CellLabels:
    """The cells of a grid that annotations label, in rising order."""

    cells: np.ndarray
    annotations: tuple[Annotation, ...]
    """For each of `cells`, the annotation that gives it its label."""
    conflicts: np.ndarray
    """The cells under two classes, which are left out."""

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(each.label for each in self.annotations)

    @cached_property
    def digest(self) -> str:
        """Equal for equal cells with equal labels."""
        labels = self.cells.tolist(), [each.label for each in self.annotations]
        return hashlib.sha256(repr(labels).encode()).hexdigest()

    def as_array(self, grid: Grid, classes: Sequence[str]) -> np.ndarray:
        """`(cell,)` indices into `classes`, or `UNLABELLED` or `CONFLICT`."""
        index = {name: position for position, name in enumerate(classes)}
        labels = np.full(len(grid), UNLABELLED, np.int16)
        labels[self.cells] = [index[annotation.label] for annotation in self.annotations]
        labels[self.conflicts] = CONFLICT
        return labels


@dataclass(frozen=True, eq=False)
class _Cover:
    cells: np.ndarray
    pixels: np.ndarray
    shares: np.ndarray
    claims: np.ndarray


def _same_cell(geometry: BaseGeometry, grid: Grid) -> int | None:
    """The cell that `geometry` is exactly, as nearly every tile label is."""
    left, top, right, bottom = geometry.bounds
    cell = grid.at(top, left)
    if cell is None or grid.cell(cell) != (top, left, bottom - top, right - left):
        return None
    return cell if geometry.area == (bottom - top) * (right - left) else None


def _cover(annotation: Annotation, grid: Grid) -> _Cover:
    if annotation.is_tile and (cell := _same_cell(annotation.geometry, grid)) is not None:
        return _Cover(np.array([cell]), np.array([annotation.geometry.area]), np.ones(1), np.ones(1, bool))
    cells, areas = covered_areas(annotation.geometry, grid)
    shares = areas / grid.step**2
    rows, columns = np.divmod(cells, grid.shape[1])
    cut_short = ((rows + 1) * grid.step > grid.height) | ((columns + 1) * grid.step > grid.width)
    for position in np.flatnonzero(cut_short):
        box, window = grid.cell(cells[position]), rectangle(grid.window(cells[position]))
        shares[position] = areas[position] / (box.height * box.width)
        if not annotation.is_tile:
            # The model learns from the window, which reaches far past a narrow cell at the edge.
            of_window = annotation.geometry.intersection(window).area / window.area
            shares[position] = min(shares[position], of_window)
    limits = _STROKE_SHARE if annotation.kind == "brush" else _REGION_SHARE
    return _Cover(cells, areas, shares, shares >= np.clip(shares.max(initial=0) / 2, *limits))


def label_cells(annotations: Sequence[Annotation], grid: Grid) -> CellLabels:
    """The cells that `annotations`, oldest first, cover enough of, and Ignore leaves clean."""
    ignored = [each.geometry for each in annotations if each.label == IGNORE.name]
    annotations = [each for each in annotations if each.label != IGNORE.name]
    covers = [annotation.cover(grid) for annotation in annotations]
    if not any(len(cover.cells) for cover in covers):
        return CellLabels(np.zeros(0, int), (), np.zeros(0, int))
    cells, row = np.unique(np.concatenate([cover.cells for cover in covers]), return_inverse=True)
    mark = np.repeat(np.arange(len(covers)), [len(cover.cells) for cover in covers])
    names, class_of = np.unique([each.label for each in annotations], return_inverse=True)
    where, shape = (row, class_of[mark]), (len(cells), len(names))

    share, claimed, newest = np.zeros(shape), np.zeros(shape, bool), np.full(shape, -1)
    np.add.at(share, where, np.concatenate([cover.shares for cover in covers]))
    np.logical_or.at(claimed, where, np.concatenate([cover.claims for cover in covers]))
    np.maximum.at(newest, where, mark)
    claimed |= share >= _REGION_SHARE[1]

    present = claimed | (share >= _RIVAL_SHARE)
    leader = np.arange(len(cells)), np.where(present, newest, -1).argmax(axis=1)
    present &= share >= _LEFTOVER * share[leader][:, None]
    wanted = (claimed & present).any(axis=1)
    if ignored:
        wanted &= ~_spoiled(cells, grid, ignored)
    alone = present.sum(axis=1) == 1
    return CellLabels(
        cells[wanted & alone],
        tuple(annotations[index] for index in newest[leader][wanted & alone]),
        cells[wanted & ~alone],
    )


def _spoiled(cells: np.ndarray, grid: Grid, ignored: Sequence[BaseGeometry]) -> np.ndarray:
    """For each of `cells`, whether its window shows any of the `ignored` regions."""
    y, x, height, width = grid.windows()[cells].T
    windows = shapely.box(x, y, x + width, y + height)
    region, window = shapely.STRtree(windows).query(ignored)
    areas = shapely.area(shapely.intersection(np.array(ignored)[region], windows[window]))
    return np.bincount(window, areas, len(cells)) > _MOST_IGNORED * height * width
