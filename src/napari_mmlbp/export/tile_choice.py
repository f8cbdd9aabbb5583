"""Which tiles an export holds, and where each one's label came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.core.predictions import Status
from napari_mmlbp.export.results import ImageGrader
from napari_mmlbp.features.tile_checks import shows_tissue
from napari_mmlbp.features.tileset import Tile
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.project.project import Project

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


class Picks:
    """The tiles of one image: what a person drew or accepted, in the order of training, first."""

    def __init__(self, project: Project, entry: ImageEntry) -> None:
        self._project, self._entry = project, entry
        self._grid, self._labelled = project.grid(entry.id), project.cell_labels(entry.id)
        self._predicted = self._on_tissue = np.zeros(0, int)
        if len(cells := self._labelled.cells):
            image = project.cubes.image(entry.id)
            tiles = [Tile(image, self._grid.window(cell), "") for cell in cells]
            self._on_tissue = np.flatnonzero(shows_tissue(tiles))
        self.on_glass = len(cells) - len(self._on_tissue)
        """How many labelled tiles are left out, as training leaves them out."""

    def add_predictions(self, grader: ImageGrader, least: float, progress: Progress) -> None:
        """Add the unlabelled tiles with status `ok` and a confidence of `least` or more."""
        result = replace(grader, overlap=1).result(self._project, self._entry, progress)
        self._model, self._shown = grader.model.id, (grade_map := result.grade_map)
        if grade_map.grid != self._grid:
            raise InputError(
                f"The model grades {self._entry.name} in tiles of {grade_map.grid.size} pixels and the "
                f"project has tiles of {self._grid.size}, so its predictions cannot join them."
            )
        trusted = (grade_map.status == Status.OK) & (grade_map.confidence >= least)
        trusted &= grade_map.marks.pixels == 0
        self._predicted = np.flatnonzero(trusted & ~grade_map.by_person)

    def __len__(self) -> int:
        return len(self._on_tissue) + len(self._predicted)

    def __iter__(self) -> Iterator[Pick]:
        window = self._grid.window
        for index in self._on_tissue:
            cell, mark = self._labelled.cells[index], self._labelled.annotations[index]
            yield Pick(window(cell), mark.label, mark.origin, mark.model, mark.confidence)
        for cell in self._predicted:
            label = self._shown.classes[self._shown.grade[cell]].name
            confidence = float(self._shown.confidence[cell])
            yield Pick(window(cell), label, PREDICTED, self._model, confidence)
