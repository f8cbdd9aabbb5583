"""A small project for the tests of exporting: gratings whose period is their class."""

import csv

import numpy as np
import shapely

from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.core.cube import Cube
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images.ome_writer import write_ome_tiff
from napari_mmlbp.project.project import Project

WAVELENGTHS = [450.0, 520.0, 580.0, 640.0]
SHAPE = (140, 192)
CLASSES = ("BH", "IN", "Ca")


def pixels(seed):
    """Three upright strips of 64 pixels, one per class. The last row of tiles is cut short."""
    y, x = np.indices(SHAPE)
    waves = np.sin(2 * np.pi * y / np.array([16, 8, 4])[x // 64])
    noise = np.random.default_rng(seed).normal(0, 40, (4, *SHAPE))
    return (np.array([2000, 1000, 1500, 2400])[:, None, None] + 600 * waves + noise).astype("u2")


def strips(classes=CLASSES):
    """The top three rows of tiles: six tiles a class."""
    return [Annotation(shapely.box(64 * k, 0, 64 * k + 64, 96), c) for k, c in enumerate(classes)]


def add_image(project, name, case, seed, classes=CLASSES, pixel_size=0.5):
    path = project.folder.parent / "images" / f"{name}.ome.tif"
    write_ome_tiff(path, Cube(pixels(seed), WAVELENGTHS, pixel_size))
    entry = project.cubes.add(ImageRef(path), case)
    project.labels.annotate(entry.id, strips(classes))
    return entry


def make_project(folder):
    """Four images of three cases, each with 18 labelled tiles of 32 pixels."""
    project = Project.create(folder / "project")
    project.configure(tile_size=32, recipe="lbp", live=False)
    images = {"smith-1": "Smith", "smith-2": "Smith", "jones": "Jones", "adams": "007"}
    for seed, (name, case) in enumerate(images.items()):
        add_image(project, name, case, seed)
    return project


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as table:
        return list(csv.DictReader(table))
