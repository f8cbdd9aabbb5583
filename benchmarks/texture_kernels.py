"""Texture kernels beside scikit-image and NumPy, on one thread and on real tiles."""

import time
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import tifffile
from PIL import Image
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern
from timing import DATA, duration, medians, table

from napari_mmlbp.texture.cooccurrence import DIRECTIONS, cooccurrence_features, quantise
from napari_mmlbp.texture.lbp import mmlbp_histograms

RADII = (1, 2, 3, 4)
LEVELS = 32


def skimage_mmlbp(tile: np.ndarray) -> np.ndarray:
    spectral = 10 * (np.roll(tile, 1, 0) >= tile) + 20 * (np.roll(tile, -1, 0) >= tile)
    counts = np.empty((len(RADII), len(tile), 40))
    for at, radius in enumerate(RADII):
        for band, plane in enumerate(tile):
            codes = local_binary_pattern(plane, 8, radius, "uniform").astype(int) + spectral[band]
            inner = codes[radius:-radius, radius:-radius].ravel()
            counts[at, band] = np.bincount(inner, minlength=40) / inner.size
    return counts


def skimage_glcm(levels: np.ndarray, angles: tuple[float, ...] = (0, 0.75, 0.5, 0.25)) -> list:
    names = ("ASM", "contrast", "homogeneity", "correlation", "dissimilarity")
    features = []
    for plane in levels:
        matrix = graycomatrix(plane, [1], np.pi * np.array(angles), LEVELS, True, True)
        features.append([graycoprops(matrix, name) for name in names])
    return features


def numpy_ssgldm(levels: np.ndarray, directions: tuple = tuple(DIRECTIONS.values())) -> np.ndarray:
    """Runs of three bands: each pair packed into one integer, counted by `np.unique`."""
    _, height, width = levels.shape
    wide = levels.astype(np.int32)
    features = []
    for packed in wide[:-2] << 10 | wide[1:-1] << 5 | wide[2:]:
        for dy, dx in directions:
            a = packed[-dy:, max(-dx, 0) : width - max(dx, 0)]
            b = packed[: height + dy, max(dx, 0) : width - max(-dx, 0)]
            cells, counts = np.unique([a << 15 | b, b << 15 | a], return_counts=True)
            p = counts / counts.sum()
            i, j = (cells >> np.array([[25], [20], [15], [10], [5], [0]]) & 31).reshape(2, 3, -1)
            mean = (i @ p)[:, None]
            square, s = ((i - j) ** 2).sum(0), (i + j - 2 * mean).sum(0)
            correlation = ((i - mean) * (j - mean)).sum(0) @ p / (((i - mean) ** 2).sum(0) @ p)
            features.append(
                [
                    *(p @ p, -p @ np.log2(p), p @ square, p @ (1 / (1 + square))),
                    *(p @ (s * s * s), p @ (s * s) ** 2, correlation),
                    p @ (1 / (1 + np.abs(i - j).sum(0))),
                ]
            )
    return np.reshape(features, (-1, len(directions), 8))


def row(work: str, tile: str, ours: partial, peer: partial) -> tuple[str, ...]:
    mine, theirs = medians([ours, peer], 3, time.thread_time, repeats=7)
    return work, tile, duration(mine), duration(theirs), f"{theirs / mine:.0f}×"


def rows() -> Iterator[tuple[str, ...]]:
    cube = tifffile.imread(DATA / "bladder/bladder.ome.tif")[:, 100:228, 300:428].copy()
    picture = Image.open(min((DATA / "colon-grades").glob("*/*")))
    rgb = np.ascontiguousarray(np.asarray(picture.convert("RGB")).transpose(2, 0, 1))
    tiles = {
        "16 × 128 × 128 uint16": cube[12:28],
        "16 × 128 × 128 uint8": quantise(cube[12:28], 256, 0, 11_000),
        "16 × 128 × 128 float32": cube[12:28] / np.float32(10_000),
        "3 × 224 × 224 uint8": rgb,
        "41 × 128 × 128 uint16": cube,
    }
    for name, tile in tiles.items():
        assert np.abs(mmlbp_histograms(tile, RADII) - skimage_mmlbp(tile)).max() < 0.02
        ours, peer = partial(mmlbp_histograms, tile, RADII), partial(skimage_mmlbp, tile)
        yield row("MMLBP, radii 1-4", name, ours, peer)
    for tile in (cube[12:28], rgb, cube):
        name = " × ".join(map(str, tile.shape))
        levels = quantise(tile, LEVELS, *np.quantile(tile, [0.005, 0.995], axis=(1, 2)))
        ours = partial(cooccurrence_features, levels, LEVELS)
        assert np.allclose(ours()[..., 0], np.squeeze(skimage_glcm(levels))[:, 0])
        yield row("GLCM", name, ours, partial(skimage_glcm, levels))
        assert np.allclose(ours(subset=3), numpy_ssgldm(levels))
        yield row("SSGLDM, S = 3", name, partial(ours, subset=3), partial(numpy_ssgldm, levels))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Applying `local_binary_pattern` to floating-point")
    table(("work", "tile", "napari-mmlbp", "peer", "ratio"), rows())
