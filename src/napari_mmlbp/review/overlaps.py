"""Which class a place gets where marks overlap: nested regions, and new marks over older ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.geometry import area_of
from napari_mmlbp.review.annotations import Annotation

_INSIDE_SHARE = 0.95  # a hand-drawn region may stray this little over the one around it
_FOCUS_SHARE = 0.5  # an older mark under this share of a new outline's area is a focus within it


class Painting(NamedTuple):
    """What new marks do to older ones, which are named by their index."""

    added: list[Annotation]
    """The new marks, less the regions nested in them and the older marks that are kept."""
    cuts: dict[int, BaseGeometry]
    """The region that each older mark loses."""
    kept: list[int]
    """The older marks that stay although a new one was drawn around them."""


def paint(
    new: Sequence[Annotation], older: Sequence[Annotation], severity: Mapping[str, int | None]
) -> Painting:
    """Lay new marks over older ones. Marks of different readers never affect each other.

    Of two new regions of different classes, one that lies inside the other is cut out of it.
    An outline or imported region spares a small older mark inside it, unless that mark is of
    the same class or a less severe one. Everything else is painted over.

    Parameters
    ----------
    new, older : sequence of Annotation
        With valid polygons, and each class spelled in one way.
    severity : mapping of str to int or None
        By class name. A class that is absent is unranked.

    Returns
    -------
    Painting
    """
    holes: defaultdict[int, list[BaseGeometry]] = defaultdict(list)
    for outer, inner in _nested(new, new, _INSIDE_SHARE):
        holes[outer].append(new[inner].geometry)
    spared = {
        (outer, inner)
        for outer, inner in _nested(new, older, _FOCUS_SHARE)
        if new[outer].kind in ("outline", "imported")
        and not _less_severe(severity.get(older[inner].label), severity.get(new[outer].label))
    }
    for outer, inner in sorted(spared):
        holes[outer].append(older[inner].geometry)
    added = [
        replace(each, geometry=without(each.geometry, shapely.union_all(holes[index])))
        if index in holes
        else each
        for index, each in enumerate(new)
    ]
    covering: defaultdict[int, list[BaseGeometry]] = defaultdict(list)
    for top, below in _meeting(_geometries(added), _geometries(older)).T.tolist():
        if (top, below) not in spared and added[top].reader == older[below].reader:
            covering[below].append(added[top].geometry)
    cuts = {below: shapely.union_all(tops) for below, tops in sorted(covering.items())}
    return Painting(
        [each for each in added if not each.geometry.is_empty],
        {below: cut for below, cut in cuts.items() if not cut.touches(older[below].geometry)},
        sorted({inner for _, inner in spared}),
    )


def under(marks: Sequence[Annotation], region: BaseGeometry) -> list[int]:
    """The indices of the marks that share some area with `region`."""
    meeting = np.flatnonzero(shapely.intersects(region, _geometries(marks))).tolist()
    return [index for index in meeting if not region.touches(marks[index].geometry)]


def without(geometry: BaseGeometry, region: BaseGeometry) -> BaseGeometry:
    """What is left of `geometry` outside `region`: a valid area, perhaps empty."""
    rest = geometry.difference(region)
    return rest if isinstance(rest, shapely.Polygon | shapely.MultiPolygon) else area_of(rest)


def _less_severe(one: int | None, other: int | None) -> bool:
    return one is not None and other is not None and one < other


def _geometries(marks: Sequence[Annotation]) -> np.ndarray:
    return np.array([each.geometry for each in marks], object)


def _meeting(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`(2, pair)` indices of the geometries that intersect. Neither side is left prepared."""
    return shapely.STRtree(second).query(first, "intersects")


def _nested(
    outers: Sequence[Annotation], inners: Sequence[Annotation], largest_share: float
) -> list[tuple[int, int]]:
    """(outer, inner) indices of one reader's marks of two classes, one inside the other.

    The inner has less than `largest_share` of the outer's area.
    """
    big, small = _geometries(outers), _geometries(inners)
    big_areas, small_areas = shapely.area(big), shapely.area(small)
    pairs = [
        (outer, inner)
        for outer, inner in _meeting(big, small).T.tolist()
        if small_areas[inner] < largest_share * big_areas[outer]
        and outers[outer].label != inners[inner].label
        and outers[outer].reader == inners[inner].reader
    ]
    if not pairs:
        return []
    # The tree's test is far quicker than an intersection, and settles nearly every nested pair.
    covered = set(zip(*shapely.STRtree(small).query(big, "covers").tolist(), strict=True))
    return [
        (outer, inner)
        for outer, inner in pairs
        if (outer, inner) in covered
        or big[outer].intersection(small[inner]).area >= _INSIDE_SHARE * small_areas[inner]
    ]
