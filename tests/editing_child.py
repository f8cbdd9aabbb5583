"""A process that edits and saves a project until it is killed."""

import itertools
import os

from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.core.geometry import rectangle
from napari_mmlbp.project.project import Project

CELLS, NAMES = 20, ("BH", "IN", "Ca")


def expected_labels(edits):
    """The labels after so many edits. Each edit changes one cell's class."""
    return {edit % CELLS: NAMES[edit % 3] for edit in range(edits)}


def edit_for_ever(folder, done, acknowledge):
    project = Project(folder)
    acknowledge.send(done)
    for edit in itertools.count(done):
        cell = rectangle(project.grid(1).cell(edit % CELLS))
        project.labels.annotate(1, [Annotation(cell, NAMES[edit % 3], "tile")])
        acknowledge.send(edit + 1)
        if edit % 10 == 0:
            project.copy_to(folder.parent / f"copy-{edit + 1}-{os.getpid()}")
