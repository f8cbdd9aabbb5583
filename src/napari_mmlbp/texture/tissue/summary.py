"""A tile's structure maps, summed up as numbers."""

import numpy as np

from napari_mmlbp.core.jit import kernel
from napari_mmlbp.texture.tissue.filters import standardise

MOMENTS = ("mean", "spread", "skew", "tails")
_RIDGE = 0.03


def summarise(maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`(map, 4)` moments, and the matrix logarithm of the maps' correlations. Overwrites `maps`.

    The logarithm makes plain distances between correlation matrices meaningful (Arsigny and
    others, 2006), and turns "goes with" into something near "goes with, all else being equal".
    """
    mean, spread = standardise(maps).T
    flat = maps.reshape(len(maps), -1)
    skew, tails = _higher_moments(flat).T
    values, vectors = np.linalg.eigh(flat @ flat.T / np.float32(flat.shape[1]))
    logarithm = (vectors * np.log(values.clip(min=0) + _RIDGE)) @ vectors.T
    return np.stack([mean, np.log(spread + 1e-4), skew, np.log(tails + 1e-3)], axis=1), logarithm


def _third_and_fourth(rows: np.ndarray) -> np.ndarray:
    out = np.empty((len(rows), 2))
    for index in range(len(rows)):
        row = rows[index]
        third = fourth = np.float32(0)
        for i in range(len(row)):
            square = row[i] * row[i]
            third += square * row[i]
            fourth += square * square
        out[index, 0], out[index, 1] = third / len(row), fourth / len(row)
    return out


_higher_moments = kernel(_third_and_fourth, fastmath=True)
