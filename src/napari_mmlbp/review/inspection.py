"""The tile or region that the user is looking at, and why the model grades it as it does."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from psygnal import Signal
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.core.grade_map import GradeMap
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.core.predictions import Status
from napari_mmlbp.project.project import LabelledTile
from napari_mmlbp.project.versions import Place
from napari_mmlbp.review.grading import Grader
from napari_mmlbp.review.state import Review
from napari_mmlbp.review.training import readable_tiles

LIKENESS = "Finding alike tiles"


class Alike(NamedTuple):
    tile: LabelledTile
    picture: np.ndarray
    """`(y, x, 3)` uint8."""


class Inspector:
    changed = Signal()
    travelled = Signal(Box)
    """The user followed a link to this part of the current cube."""

    def __init__(self, review: Review, grader: Grader) -> None:
        self._review, self._grader = review, grader
        self.point: tuple[float, float] | None = None
        """(y, x); a position rather than a cell, so that it outlives a change of grid."""
        self.region: BaseGeometry | None = None
        review.cube_changed.connect(self.clear)

    @property
    def cell(self) -> int | None:
        """The inspected cell of `review.grade_map`."""
        grade_map = self._review.grade_map
        return grade_map.grid.at(*self.point) if grade_map and self.point else None

    def clear(self) -> None:
        self._select(None, None)

    def inspect(self, y: float, x: float) -> None:
        self._select((y, x), None)
        self._grader.grade_now(y, x)

    def inspect_region(self, region: BaseGeometry) -> None:
        self._select(None, region)

    def go_to(self, place: Place) -> None:
        def arrive() -> None:
            entry = self._review.need_cube()[0]
            self.inspect(*place.point(entry.height, entry.width))
            self.travelled.emit(place.box)

        if self._review.project.cubes.get(place.cube) is None:
            self._review.say("That tile's image is no longer in the project.")
        else:
            self._review.go_to(place.cube, arrive)

    def find_alike(self, count: int, done: Callable[[list[Alike]], object]) -> None:
        """Look for the project's labelled tiles that are most like the inspected one."""
        review, cell = self._review, self.cell
        project, model, cube, entry = review.project, review.model, review.cube, review.entry
        if cell is None or not (model and cube and entry and review.grades):
            review.jobs.cancel(LIKENESS)
            done([])
            return
        here = Place(entry.id, review.grades.grid.window(cell))

        def work(_: Progress) -> list[Alike]:
            from napari_mmlbp.spectra.colour import colour_view

            tiles = [
                tile for tile in readable_tiles(project, review.cache)[0] if tile.place != here
            ]
            if not tiles:
                return []
            found = model.most_alike(cube, here.box, project.tiles(tiles), count, review.cache)
            chosen = [tiles[index] for index in found]
            views = {
                number: colour_view(cube if number == here.cube else project.cubes.open(number))
                for number in {tile.entry.id for tile in chosen}
            }
            return [
                Alike(tile, np.asarray(views[tile.entry.id][tile.box.rows, tile.box.columns]))
                for tile in chosen
            ]

        review.jobs.start(LIKENESS, work, done, quiet=True)

    def _select(self, point: tuple[float, float] | None, region: BaseGeometry | None) -> None:
        self.point, self.region = point, region
        self.changed.emit()


def readout(grade_map: GradeMap, cell: int) -> str:
    """A cell's grade in a few words."""
    status = Status(grade_map.status[cell])
    if grade_map.by_person[cell]:
        return f"{grade_map.classes[grade_map.grade[cell]].name} (your label)"
    if status == Status.PENDING:
        return "conflicting labels" if grade_map.conflict[cell] else ""
    if status == Status.BACKGROUND:
        return "background"
    doubts = [str(status)] * (status != Status.OK) + ["conflicting labels"] * int(
        grade_map.conflict[cell]
    )
    name = grade_map.classes[grade_map.grade[cell]].name
    return ", ".join([f"{name} {percent(grade_map.confidence[cell])}", *doubts])


def percent(probability: float) -> str:
    """A model's probability, which rounding must not turn into a certainty."""
    return ">99 %" if probability > 0.995 else f"{probability * 100:.0f} %"
