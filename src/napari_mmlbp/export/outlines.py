"""From a label array to polygons that follow the edges of its pixels exactly."""

import numpy as np
import shapely

from napari_mmlbp.errors import InputError

MOST_EDGES = 2_000_000


def outlines(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One valid polygon, holes included, for each connected patch of a non-zero label.

    Returns the polygons, in (x, y) from the array's top-left corner, and their labels.
    """
    padded = np.pad(labels, 1)
    across, down = padded[1:, 1:-1] != padded[:-1, 1:-1], padded[1:-1, 1:] != padded[1:-1, :-1]
    if np.count_nonzero(across) + np.count_nonzero(down) > MOST_EDGES:
        raise InputError(f"The regions' outlines are longer than {MOST_EDGES:,} pixels in all.")
    edges = []
    for differs, step in ((across, (1, 0)), (down, (0, 1))):
        starts = np.argwhere(differs)[:, ::-1]
        edges.append(np.stack([starts, starts + step], axis=1))
    faces = shapely.get_parts(shapely.polygonize(shapely.linestrings(np.concatenate(edges))))
    x, y = shapely.get_coordinates(shapely.point_on_surface(faces)).astype(int).T
    values = labels[y, x]
    return shapely.simplify(faces[values != 0], 0, preserve_topology=False), values[values != 0]
