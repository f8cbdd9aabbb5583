"""Coloured triangles for the overlays.

Unlike an image with one pixel per tile, triangles end exactly where a cut-short tile ends, and
their number does not depend on the cube's pixels.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.core.grid import Grid


class Mesh(NamedTuple):
    vertices: np.ndarray
    """`(vertex, 2)` as (x, y), where pixel (0, 0) is the square from 0 to 1."""
    faces: np.ndarray
    colours: np.ndarray
    """`(vertex, 4)`."""


def join(meshes: Iterable[Mesh]) -> Mesh:
    """One mesh, in which later parts cover earlier ones."""
    parts = [convex(np.zeros((0, 3, 2)), (0, 0, 0, 0)), *meshes]
    starts = np.cumsum([0] + [len(part.vertices) for part in parts[:-1]])
    return Mesh(
        np.concatenate([part.vertices for part in parts]),
        np.concatenate([part.faces + start for part, start in zip(parts, starts, strict=True)]),
        np.concatenate([part.colours for part in parts]),
    )


def convex(corners: np.ndarray, colours: ArrayLike) -> Mesh:
    """Fill `(shape, corner, 2)` convex shapes, in one RGBA colour or one for each."""
    count, sides = corners.shape[:2]
    fan = np.array([(0, corner, corner + 1) for corner in range(1, sides - 1)])
    return Mesh(
        corners.reshape(-1, 2).astype(np.float32),
        (np.arange(count)[:, None, None] * sides + fan).reshape(-1, 3),
        np.repeat(np.broadcast_to(np.asarray(colours, np.float32), (count, 4)), sides, axis=0),
    )


def cell_corners(grid: Grid, cells: np.ndarray) -> np.ndarray:
    """`(cell, 4, 2)`: each cell's corners, clockwise from the top left."""
    return box_corners(grid.cells(cells))


def box_corners(boxes: np.ndarray) -> np.ndarray:
    """`(box, 4, 2)`: the corners of (y, x, height, width) rows, clockwise from the top left."""
    unit = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], float)
    return boxes[:, None, 1::-1] + unit * boxes[:, None, :1:-1]


def frames(corners: np.ndarray, outer: float, inner: float, colours: ArrayLike) -> Mesh:
    """A band inside each rectangle, from `outer` to `inner` pixels in from its edge."""
    inward = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)])
    room = (corners[:, 2] - corners[:, 0])[:, None] / 2
    out, within = (corners + inward * np.minimum(depth, room) for depth in (outer, inner))
    sides = np.stack([out, np.roll(out, -1, 1), np.roll(within, -1, 1), within], axis=2)
    each = np.broadcast_to(np.asarray(colours), (len(corners), 4))
    return convex(sides.reshape(-1, 4, 2), np.repeat(each, 4, axis=0))


def lines(starts: np.ndarray, ends: np.ndarray, width: float, colour: ArrayLike) -> Mesh:
    along = ends - starts
    across = along[:, ::-1] * (-1, 1) * width / 2 / np.maximum(np.hypot(*along.T), 1e-9)[:, None]
    corners = [starts + across, ends + across, ends - across, starts - across]
    return convex(np.stack(corners, axis=1), colour)


def outline(geometry: BaseGeometry, width: float, colour: ArrayLike) -> Mesh:
    rings = shapely.get_rings(shapely.get_parts(geometry))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    joined = ring[:-1] == ring[1:]
    return lines(points[:-1][joined], points[1:][joined], width, colour)


def filled(geometry: BaseGeometry, colour: ArrayLike) -> Mesh:
    triangles = shapely.constrained_delaunay_triangles(geometry)
    return convex(shapely.get_coordinates(triangles).reshape(-1, 4, 2)[:, :3], colour)
