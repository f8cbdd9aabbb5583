"""Polygons on the pixel grid: their areas, their pixels, and the outlines of pixels.

Coordinates are (x, y), as in QuPath: pixel (0, 0) is the square from 0 to 1.
"""

import copy
from collections.abc import Sequence

import numpy as np
import shapely
from shapely.errors import GEOSException
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box, Grid


def rectangle(box: Box) -> BaseGeometry:
    """The polygon that covers exactly the pixels of `box`."""
    return shapely.box(box.x, box.y, box.x + box.width, box.y + box.height)


def bounding_box(geometry: BaseGeometry) -> Box:
    """The smallest box of whole pixels around a geometry that is not empty."""
    left, top = np.floor(geometry.bounds[:2]).astype(int).tolist()
    right, bottom = np.ceil(geometry.bounds[2:]).astype(int).tolist()
    return Box(top, left, bottom - top, right - left)


def stroke(points: Sequence[tuple[float, float]], width: float) -> BaseGeometry:
    """The area that a round brush of `width` pixels sweeps along (x, y) points."""
    path = shapely.LineString(points) if len(points) > 1 else shapely.Point(points[0])
    return path.simplify(width / 50).buffer(width / 2, quad_segs=6)


def area_of(geometry: BaseGeometry) -> BaseGeometry:
    """A valid polygon or multipolygon, perhaps empty, with lines and points dropped."""
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(geometry)))
    polygons = [part for part in parts if isinstance(part, shapely.Polygon) and part.area > 0]
    return polygons[0] if len(polygons) == 1 else shapely.union_all(polygons)


def covered_areas(geometry: BaseGeometry, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The cells that `geometry` overlaps, and how many pixels of each it covers."""
    if geometry.is_empty:
        return np.zeros(0, int), np.zeros(0)
    cells = grid.touching(bounding_box(geometry))
    y, x, height, width = grid.cells(cells).T
    boxes = shapely.box(x, y, x + width, y + height)
    geometry = copy.copy(geometry)  # GEOS crashes if two threads prepare one geometry
    shapely.prepare(geometry)
    inside = shapely.covers(geometry, boxes)
    areas = np.where(inside, shapely.area(boxes), 0.0)
    crossed = ~inside & shapely.intersects(geometry, boxes)
    areas[crossed] = [_area_within(geometry, box) for box in boxes[crossed]]
    return cells[areas > 0], areas[areas > 0]


def _area_within(geometry: BaseGeometry, box: BaseGeometry) -> float:
    try:
        return shapely.clip_by_rect(geometry, *box.bounds).area
    except GEOSException:  # the quick way fails on hair-thin parts
        return geometry.intersection(box).area


def rasterise(geometry: BaseGeometry, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Whether pixel centres lie inside a polygon, shape (row, column). Positions must rise."""
    rings = shapely.get_rings(shapely.get_parts(geometry))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    joined = ring[:-1] == ring[1:]
    (x0, y0), (x1, y1) = (ends[joined].T - 0.5 for ends in (points[:-1], points[1:]))
    # Each edge flips inside and outside from where it crosses a row to that row's end.
    first, end = np.searchsorted(rows, np.sort([y0, y1], axis=0))
    edge = np.repeat(np.arange(len(first)), end - first)
    row = np.arange(len(edge)) - (np.cumsum(end - first) - end)[edge]
    x = x0[edge] + (rows[row] - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    flips = np.zeros((len(rows), len(columns) + 1), bool)
    np.logical_xor.at(flips, (row, np.searchsorted(columns, x)), True)
    return np.logical_xor.accumulate(flips[:, :-1], axis=1)


def outlines(labels: np.ndarray, most_corners: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
    """Trace each connected patch of a non-zero label along the edges of its pixels.

    Returns
    -------
    polygons : ndarray of Polygon
        Valid, with their holes.
    labels : ndarray
        The label of each.

    Raises
    ------
    InputError
        If the outlines have more than `most_corners` corners.
    """
    padded = np.pad(labels, 1)
    across, down = padded[1:] != padded[:-1], padded[:, 1:] != padded[:, :-1]
    corners = (across[:, 1:] | across[:, :-1]) & (down[1:] | down[:-1])
    if np.count_nonzero(corners) > most_corners:
        raise InputError(f"The regions' outlines have more than {most_corners:,} corners.")
    edges = [_edges(corners, across[:, 1:])[..., ::-1], _edges(corners.T, down[1:].T)]
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(np.concatenate(edges))))
    x, y = shapely.get_coordinates(shapely.point_on_surface(faces)).astype(int).T
    values = labels[y, x]
    return faces[values != 0], values[values != 0]


def _edges(corners: np.ndarray, continues: np.ndarray) -> np.ndarray:
    """`(edge, 2, 2)`: from each corner where a boundary `continues` to the next in its row."""
    points = np.argwhere(corners)
    starts = np.flatnonzero(continues[corners])
    return np.stack([points[starts], points[starts + 1]], axis=1)
