"""Dense texture maps on one thread, beside scikit-image and NumPy window by window.

The peers are timed on a sample of the windows, since a whole map would take them minutes.
"""

import os
import time
from collections.abc import Callable, Iterator

import numpy as np
import tifffile
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern
from texture_kernels import LEVELS, numpy_ssgldm
from timing import DATA, best, table

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.texture.cooccurrence import quantise
from napari_mmlbp.texture.maps import texture_map

LIMITS = (2000, 10_500)
SKIMAGE_NAMES = {"energy": "ASM", "inertia": "contrast"}


def ours(data: np.ndarray, feature: str, **settings: int | None) -> float:
    """Nanoseconds per pixel of the first plane."""
    pixels = texture_map(Cube(data), feature, limits=LIMITS, **settings).data
    return best(lambda: pixels[0], 2, time.process_time) / data[0].size * 1e9


def by_window(data: np.ndarray, measure: Callable[[np.ndarray], object]) -> float:
    corners = [(y, x) for y in range(0, 640, 60) for x in range(0, 800, 60)]
    tiles = [data[:, y : y + 31, x : x + 31] for y, x in corners]
    return best(lambda: list(map(measure, tiles)), 3, time.process_time) / len(tiles) * 1e9


def compared(data: np.ndarray) -> Iterator[tuple[str, float, float]]:
    levels = quantise(data, LEVELS, *LIMITS)
    for feature in ("inertia", "homogeneity", "correlation", "energy", "entropy"):
        for direction, angles in ((0, [0]), (None, np.arange(4) * np.pi / 4)):

            def peer(tile: np.ndarray, feature: str = feature, angles: list = angles) -> object:
                matrix = graycomatrix(tile[0], [1], angles, LEVELS, True, True)
                return graycoprops(matrix, SKIMAGE_NAMES.get(feature, feature))

            name = f"GLCM {feature}, {'0°' if direction == 0 else '4 directions'}"
            yield name, ours(data, feature, direction=direction), by_window(levels, peer)
    all_eight = by_window(levels, lambda tile: numpy_ssgldm(tile, ((0, 1),)))
    for feature in ("inertia", "prominence", "entropy"):
        mine = ours(data, feature, subset=3, direction=0)
        yield f"SSGLDM {feature}, S = 3, 0° (peer: all features)", mine, all_eight

    def codes(tile: np.ndarray) -> np.ndarray:
        return local_binary_pattern(tile[0], 8, 1, "uniform")

    share = by_window(data, lambda tile: (codes(tile)[1:-1, 1:-1] == 9).mean())
    yield "MMLBP share of a pattern group", ours(data, "non_uniform"), share
    whole = best(lambda: codes(data), 2, time.process_time) / data[0].size * 1e9
    yield "MMLBP spatial codes (peer: whole image)", ours(data, "spatial"), whole
    yield "MMLBP full codes (peer: spatial part, whole image)", ours(data, "mmlbp"), whole


if __name__ == "__main__":
    os.environ["MMLBP_THREADS"] = "1"
    cube = tifffile.imread(DATA / "bladder/bladder.ome.tif", key=range(15, 18))
    table(
        ("map, window 31, stride 1", "ns per pixel", "peer", "ratio"),
        ((name, f"{a:.3g}", f"{b:,.0f}", f"{b / a:,.0f}×") for name, a, b in compared(cube)),
    )
    sides, large = (7, 15, 31, 63, 127), np.tile(cube[:1], (1, 2, 2))
    table(
        ("ns per pixel at 0°, by window", *map(str, sides)),
        (
            (feature, *(f"{ours(large, feature, window=side, direction=0):.3g}" for side in sides))
            for feature in ("inertia", "correlation", "prominence", "edge", "entropy")
        ),
    )
