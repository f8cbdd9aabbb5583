"""From a label array to polygons that follow the edges of its pixels exactly."""

import numpy as np
import shapely

from napari_mmlbp.errors import InputError

MOST_CORNERS = 500_000


def outlines(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One valid polygon, holes included, for each connected patch of a non-zero label.

    Returns the polygons, in (x, y) from the array's top-left corner, and their labels.
    """
    padded = np.pad(labels, 1)
    across, down = padded[1:] != padded[:-1], padded[:, 1:] != padded[:, :-1]
    corners = (across[:, 1:] | across[:, :-1]) & (down[1:] | down[:-1])
    if np.count_nonzero(corners) > MOST_CORNERS:
        raise InputError(f"The regions' outlines have more than {MOST_CORNERS:,} corners.")
    edges = [_edges(corners, across[:, 1:])[..., ::-1], _edges(corners.T, down[1:].T)]
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(np.concatenate(edges))))
    x, y = shapely.get_coordinates(shapely.point_on_surface(faces)).astype(int).T
    values = labels[y, x]
    return faces[values != 0], values[values != 0]


def _edges(corners: np.ndarray, leads_on: np.ndarray) -> np.ndarray:
    """`(edge, 2, 2)`: from each corner where a boundary `leads_on` to the next in its row."""
    points = np.argwhere(corners)
    starts = np.flatnonzero(leads_on[corners])
    return np.stack([points[starts], points[starts + 1]], axis=1)
