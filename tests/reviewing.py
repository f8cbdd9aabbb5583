"""What the tests of the review share: small cubes whose right grades are known."""

import numpy as np
import tifffile
from scipy.ndimage import gaussian_filter

from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.core.geometry import rectangle
from napari_mmlbp.core.grid import Box
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.project.project import Project

TILE = 32
HEIGHT, WIDTH = 6 * TILE + 10, 8 * TILE + 20
BORDER = 4 * TILE
"""BH lies left of this column, and Ca right of it."""


def two_textures(seed=0, height=HEIGHT, width=WIDTH):
    """`(4, y, x)` uint16: smooth on the left, rough on the right."""
    noise = np.random.default_rng(seed).normal(size=(height, width))
    smooth, rough = (gaussian_filter(noise, sigma) for sigma in (3, 0.8))
    field = np.where(np.arange(width) < BORDER, smooth / smooth.std(), rough / rough.std())
    bands = np.array([0.8, 1.0, 1.2, 0.9])[:, None, None] * (1500 + 280 * field)
    return np.clip(bands, 1, 4000).astype(np.uint16)


def write_cube(path, seed=0, **size):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = two_textures(seed, **size)
    tifffile.imwrite(path, pixels, photometric="minisblack", ome=True, metadata={"axes": "CYX"})
    return path


def make_project(folder, cubes=1):
    """A project in `folder/study`, with its cubes in `folder/images`."""
    project = Project.create(folder / "study")
    project.configure(tile_size=TILE, recipe="mmlbp")
    for seed in range(cubes):
        project.cubes.add(ImageRef(write_cube(folder / "images" / f"cube{seed}.ome.tif", seed)))
    return project


def label_tile(project, cube, cell, name):
    box = project.grid(cube).cell(cell)
    project.labels.annotate(cube, [Annotation(rectangle(box), name, "tile")], "tile label")


def label_top(project, cube=1):
    """Label the first three rows rightly: 12 tiles of each class."""
    for name, x in (("BH", 0), ("Ca", BORDER)):
        project.labels.annotate(cube, [Annotation(rectangle(Box(0, x, 3 * TILE, BORDER)), name)])


def labels_of(project, cube=1):
    labelled = project.cell_labels(cube)
    return {
        cell: each.label
        for cell, each in zip(labelled.cells.tolist(), labelled.annotations, strict=True)
    }
