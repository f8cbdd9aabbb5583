"""A person's marks as they count: cut to the tissue, and so that no two overlap.

Each result is made from the one before it, so that a stroke costs the same among many marks as
among few. Areas are summed without rounding, so the order of the edits leaves no trace.
"""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import shapely
from numpy.typing import ArrayLike
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.core.annotations import REGION_KINDS, Annotation
from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.geometry import area_of, rasterise_all, within
from napari_mmlbp.core.grid import Grid
from napari_mmlbp.core.mark_set import MarkSet, bounds_of
from napari_mmlbp.core.tissue_mask import TissueMask

_PARTS = 2**24  # areas are whole numbers of so many parts of a pixel
_PICTURES, _SMALLEST_PICTURE = 3, 10_000  # how many results of `at` are kept, of how many pixels
_MOST_REPAINTS = 32  # after more edits than this, a picture is made anew

_CLIPPED: WeakKeyDictionary[TissueMask, WeakKeyDictionary[Annotation, Annotation]]
_CLIPPED = WeakKeyDictionary()
_LATEST: WeakValueDictionary[tuple[TissueMask | None, Grid], "Marks"] = WeakValueDictionary()
"""The result that the next is made from, for as long as something else holds it."""
_LOCK = threading.Lock()


class _Picture(NamedTuple):
    """A result of `Marks.at`, with the bounds of the marks that have changed since."""

    question: object
    numbers: np.ndarray
    outdated: tuple[np.ndarray, ...] = ()


@dataclass(frozen=True, eq=False)
class Marks:
    """An image's annotations, cut to its tissue and so that no two overlap."""

    drawn: MarkSet
    """The annotations as they were given."""
    tissue: TissueMask | None
    grid: Grid
    pixels: np.ndarray
    """`(cell,)`: the tissue that any mark covers."""
    ignored: np.ndarray
    """`(cell,)`: the tissue under Ignore."""
    on_glass: Counter[str] = field(default_factory=Counter)
    """By class, how many marks lie wholly on background, and so count for nothing."""
    _parts: Counter[str] = field(default_factory=Counter)
    _trimmed: Mapping[Annotation, Annotation] = field(default_factory=dict)
    """What is left of those of `drawn` that smaller ones overlap."""
    _pictures: list[_Picture] = field(default_factory=list)

    @cached_property
    def on_tissue(self) -> tuple[Annotation, ...]:
        """The part of each mark that counts, oldest first."""
        return self._counting(self.drawn)

    @cached_property
    def unmarked(self) -> np.ndarray:
        """`(cell,)`: the tissue that no mark covers."""
        tissue = self.tissue.pixels_of(self.grid) if self.tissue else self.grid.areas()
        left = tissue - self.pixels
        return np.where(left > 0.5, left, 0)

    @cached_property
    def partly_ignored(self) -> np.ndarray:
        """The cells of which Ignore covers more than a hundredth."""
        cells = np.flatnonzero(self.ignored > 0) if self._parts[IGNORE.name] else np.zeros(0, int)
        return cells[self.ignored[cells] > 0.01 * self.grid.cells(cells)[:, 2:].prod(axis=1)]

    def near(self, region: BaseGeometry) -> tuple[Annotation, ...]:
        """Those of `on_tissue` that may meet `region`."""
        return self._counting(self.drawn.around(region.bounds))

    def areas(self, region: BaseGeometry | None = None) -> dict[str, float]:
        """By class, the pixels of tissue that are marked in the image, or in `region`."""
        if region is None:
            return {name: parts / _PARTS for name, parts in self._parts.items() if parts}
        areas: dict[str, float] = {}
        for mark in self.near(region):
            areas[mark.label] = areas.get(mark.label, 0) + mark.geometry.intersection(region).area
        return areas

    def at(self, rows: np.ndarray, columns: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """The marks' classes at rising pixel positions, on tissue and on glass alike.

        Returns
        -------
        ndarray of uint8, shape (row, column)
            0 for no mark, 1 for Ignore, and from 2 on for `names`. It must not be changed.
        """
        by_name = {name: number for number, name in enumerate(names, 2)}

        def painted(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            box = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
            marks = self._left_of(self.drawn.around(box))
            numbers = np.array([by_name.get(each.label, 1) for each in marks], np.uint8)
            return rasterise_all([each.geometry for each in marks], numbers, rows, columns)

        if len(rows) * len(columns) < _SMALLEST_PICTURE:
            return painted(rows, columns)
        question = rows.tobytes(), columns.tobytes(), tuple(names)
        pictures = list(self._pictures)  # another thread may be asking too
        known = next((each for each in pictures if each.question == question), None)
        numbers = known.numbers if known else painted(rows, columns)
        if known and known.outdated:
            numbers = numbers.copy()
            for bounds in known.outdated:
                down, across = within(bounds, rows, columns)
                if numbers[down, across].size:
                    numbers[down, across] = painted(rows[down], columns[across])
        others = [each for each in pictures if each is not known]
        self._pictures[:] = [_Picture(question, numbers), *others][:_PICTURES]
        return numbers

    def _left_of(self, marks: Sequence[Annotation]) -> list[Annotation]:
        return [self._trimmed.get(each, each) for each in marks]

    def _counting(self, marks: Sequence[Annotation]) -> tuple[Annotation, ...]:
        clipped = (_clipped(each, self.tissue) for each in self._left_of(marks))
        return tuple(each for each in clipped if not each.geometry.is_empty)

    def _after(
        self, drawn: MarkSet, gone: Sequence[Annotation], new: Sequence[Annotation]
    ) -> "Marks":
        """The result for `drawn`, which has lost `gone` and gained `new` since this one."""
        trimmed, added = self._trimmed, set(new)
        if regions := _regions([*gone, *new]):
            beside = _regions(drawn.around(bounds_of(regions)))
            rest = _without_overlaps(beside, _regions(drawn.around(bounds_of(beside))))
            again = [a for a in beside if a not in added and (a in rest or a in trimmed)]
            gone, new = [*gone, *again], [*new, *again]
            outdated = set(gone)
            trimmed = {a: left for a, left in trimmed.items() if a not in outdated} | rest
        pixels, ignored, parts = self.pixels.copy(), self.ignored.copy(), self._parts.copy()
        on_glass = self.on_glass.copy()
        after = Marks(drawn, self.tissue, self.grid, pixels, ignored, on_glass, parts, trimmed)
        for sign, marks in (-1, self._left_of(gone)), (1, after._left_of(new)):
            for whole in marks:
                if (mark := _clipped(whole, self.tissue)).geometry.is_empty:
                    on_glass[mark.label] += sign * (not whole.geometry.is_empty)
                    continue
                cover = mark.cover(self.grid)
                covered = sign * _in_parts(cover.pixels) / _PARTS
                pixels[cover.cells] += covered
                if mark.label == IGNORE.name:
                    ignored[cover.cells] += covered
                parts[mark.label] += sign * int(_in_parts(mark.geometry.area))
        if changed := [*gone, *new]:
            bounds = bounds_of(changed)
            around = np.r_[bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)]
            after._pictures[:] = [
                each._replace(outdated=(*each.outdated, around))
                for each in self._pictures
                if len(each.outdated) < _MOST_REPAINTS
            ]
        return after


def place_marks(annotations: Sequence[Annotation], tissue: TissueMask | None, grid: Grid) -> Marks:
    """Cut `annotations` to the tissue, and measure them on the cells of `grid`."""
    drawn = MarkSet.of(annotations)
    with _LOCK:
        marks = _LATEST.get((tissue, grid))
    gone, new = drawn.since(marks.drawn) if marks else ((), drawn)
    if marks is None or len(gone) > len(drawn) - len(new):  # starting afresh is less work
        marks, gone, new = Marks(MarkSet(), tissue, grid, *np.zeros((2, len(grid)))), (), drawn
    if gone or new or marks.drawn != drawn:
        marks = marks._after(drawn, gone, new)
    with _LOCK:
        _LATEST[tissue, grid] = marks
    return marks


def _in_parts(pixels: ArrayLike) -> np.ndarray:
    return np.ceil(np.multiply(pixels, _PARTS))


def _clipped(mark: Annotation, tissue: TissueMask | None) -> Annotation:
    """Remembered, so that no mark is clipped twice."""
    if tissue is None:
        return mark
    known = _CLIPPED.setdefault(tissue, WeakKeyDictionary())
    if mark not in known:
        known[mark] = mark.with_geometry(tissue.clip(mark.geometry))
    return known[mark]


def _regions(marks: Sequence[Annotation]) -> list[Annotation]:
    """The marks that may overlap each other, as they can be imported together."""
    return [mark for mark in marks if mark.kind in REGION_KINDS]


def _without_overlaps(
    wanted: Sequence[Annotation], regions: Sequence[Annotation]
) -> dict[Annotation, Annotation]:
    """What is left of those `wanted` that smaller `regions` overlap. They are among `regions`."""
    ranked, asked = sorted(regions, key=lambda each: -each.geometry.area), set(wanted)
    shapes = np.array([each.geometry for each in ranked], object)
    places = np.flatnonzero([each in asked for each in ranked])
    large, small = shapely.STRtree(shapes).query(shapes[places])
    large, small = (each[places[large] < small] for each in (places[large], small))
    overlap = shapely.relate_pattern(shapes[large], shapes[small], "2********")
    large, small = large[overlap], small[overlap]
    ones, starts = np.unique(large, return_index=True)
    return {
        ranked[one]: replace(
            ranked[one], geometry=area_of(shapes[one] - shapely.union_all(shapes[np.sort(over)]))
        )
        for one, over in zip(ones, np.split(small, starts)[1:], strict=True)
    }
