"""A person's marks as they count: cut to the tissue, and so that no two overlap."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.geometry import area_of, bounding_box, rasterise
from napari_mmlbp.core.grid import Grid
from napari_mmlbp.core.tissue_mask import TissueMask

_CLIPPED: WeakKeyDictionary[TissueMask, WeakKeyDictionary[Annotation, Annotation]]
_CLIPPED = WeakKeyDictionary()
_FOOTPRINTS: WeakKeyDictionary[Annotation, dict[Grid, tuple]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Marks:
    """An image's annotations, cut to its tissue and so that no two overlap."""

    on_tissue: tuple[Annotation, ...]
    on_glass: tuple[Annotation, ...]
    """Those that lie wholly on background, and so count for nothing."""
    pixels: np.ndarray
    """`(cell,)`: the tissue that any mark covers."""
    ignored: np.ndarray
    """`(cell,)`: the tissue under Ignore."""

    @cached_property
    def index(self) -> shapely.STRtree:
        """Finds those of `on_tissue` that lie near a place."""
        return shapely.STRtree([mark.geometry for mark in self.on_tissue])

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Which of `on_tissue` lies at rising pixel positions, shape (row, column); -1 for none."""
        found = np.full((len(rows), len(columns)), -1, np.int32)
        around = shapely.box(columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)
        for index in self.index.query(around):
            part, inside = footprint(self.on_tissue[index].geometry, rows, columns)
            found[part][inside] = index
        return found


@lru_cache(maxsize=2)
def place_marks(
    annotations: tuple[Annotation, ...], tissue: TissueMask | None, grid: Grid
) -> Marks:
    """Cut `annotations` to the tissue, and measure them on the cells of `grid`."""
    on_tissue, on_glass = [], []
    pixels, ignored = np.zeros((2, len(grid)))
    for mark in _without_overlaps(annotations):
        clipped = _clipped(mark, tissue) if tissue else mark
        if clipped.geometry.is_empty:
            on_glass.append(mark)
            continue
        on_tissue.append(clipped)
        cover = clipped.cover(grid)
        pixels[cover.cells] += cover.pixels
        if mark.label == IGNORE.name:
            ignored[cover.cells] += cover.pixels
    return Marks(tuple(on_tissue), tuple(on_glass), pixels, ignored)


def footprint(
    geometry: BaseGeometry, rows: np.ndarray, columns: np.ndarray
) -> tuple[tuple[slice, slice], np.ndarray]:
    """Which of some rising pixel positions lie around a shape, and which of those inside it."""
    box = bounding_box(geometry)
    down = slice(*np.searchsorted(rows, (box.rows.start, box.rows.stop)))
    across = slice(*np.searchsorted(columns, (box.columns.start, box.columns.stop)))
    return (down, across), rasterise(geometry, rows[down], columns[across])


@lru_cache(maxsize=2)
def unmarked_areas(raster: Grid, tissue: TissueMask | None, marks: Marks) -> np.ndarray:
    """Each cell's area if its centre is unmarked tissue, and otherwise 0."""
    rows, columns = raster.centre_pixels()
    tall, wide = (
        np.diff(np.arange(0, side, raster.step), append=side).astype(np.float32)
        for side in (raster.height, raster.width)
    )
    weights = np.outer(tall, wide) * (tissue.at(rows, columns) if tissue else 1)
    for mark in marks.on_tissue:
        known = _FOOTPRINTS.setdefault(mark, {})
        if raster not in known:
            known[raster] = footprint(mark.geometry, rows, columns)
        part, inside = known[raster]
        weights[part][inside] = 0
    return weights


def _clipped(mark: Annotation, tissue: TissueMask) -> Annotation:
    """Remembered, so that one more stroke clips no older mark again."""
    known = _CLIPPED.setdefault(tissue, WeakKeyDictionary())
    if mark not in known:
        known[mark] = replace(mark, geometry=tissue.clip(mark.geometry))
    return known[mark]


def _without_overlaps(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Regions that were imported together may overlap. There the smaller one counts."""
    marks = list(annotations)
    places = [n for n, mark in enumerate(marks) if mark.kind in ("imported", "outline")]
    places.sort(key=lambda place: -marks[place].geometry.area)
    shapes = np.array([marks[place].geometry for place in places], object)
    pairs = shapely.STRtree(shapes).query(shapes)
    large, small = pairs[:, pairs[0] < pairs[1]]
    overlap = shapely.relate_pattern(shapes[large], shapes[small], "2********")
    for one in np.unique(large[overlap]):
        rest = shapes[one].difference(shapely.union_all(shapes[small[overlap & (large == one)]]))
        marks[places[one]] = replace(marks[places[one]], geometry=area_of(rest))
    return [mark for mark in marks if not mark.geometry.is_empty]
