"""From a label mask to polygons, within a limit on their corners."""

import numpy as np

from napari_mmlbp.core import geometry

MOST_CORNERS = 500_000


def outlines(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`geometry.outlines`, refusing more than `MOST_CORNERS`."""
    return geometry.outlines(labels, MOST_CORNERS)
