"""Which tiles an export holds, and where each one's label came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_mmlbp.errors import InputError
from napari_mmlbp.export.results import Grader
from napari_mmlbp.jobs import Progress
from napari_mmlbp.learn.grades import Status
from napari_mmlbp.review.cubes import Entry
from napari_mmlbp.review.project import Project
from napari_mmlbp.tiles import Box

PREDICTED = "predicted"


@dataclass(frozen=True)
class TileOptions:
    predictions: float | None = None
    """Add the model's trusted grades that have at least this confidence, from 0 to 1."""
    raw: bool = False
    """Stored values, even where training sees transmittance."""
    chosen_bands: bool = False
    """Only the bands chosen in the project."""
    png: bool = False
    """Colour pictures in place of cubes."""
    split: Sequence[float] | None = None
    """The shares of train, validation and test."""
    anonymise: bool = False
    """Codes in place of the names of files and cases."""
    key: Path | None = None
    """Where the table of those codes goes; by default beside the export."""


class Pick(NamedTuple):
    box: Box
    label: str
    origin: str
    """`drawn`, `accepted` or `predicted`."""
    model: str | None
    confidence: float | None


def labelled(project: Project) -> dict[Entry, list[Pick]]:
    """What a person drew or accepted, in the order in which training sees it."""
    picks: dict[Entry, list[Pick]] = {entry: [] for entry in project.cubes}
    for entry, _, box, mark in project.labelled_tiles():
        picks[entry].append(Pick(box, mark.label, mark.origin, mark.model, mark.confidence))
    return picks


def predicted(
    project: Project, entry: Entry, grader: Grader, least: float, progress: Progress
) -> list[Pick]:
    """The unlabelled tiles with status `ok` and a confidence of `least` or more."""
    (result,) = Grader(grader.model, 1, grader.cache).results(project, [entry], progress)
    shown = result.shown
    if shown.grid.size != project.tile_size:
        raise InputError(
            f"The model grades {entry.name} in tiles of {shown.grid.size} pixels and the project "
            f"has tiles of {project.tile_size}, so its predictions cannot join them."
        )
    trusted = (shown.status == Status.OK) & (shown.confidence >= least)
    return [
        Pick(
            shown.grid.window(cell),
            shown.classes[shown.grade[cell]].name,
            PREDICTED,
            grader.model.id,
            float(shown.confidence[cell]),
        )
        for cell in np.flatnonzero(trusted & ~shown.by_person & ~shown.conflict)
    ]
