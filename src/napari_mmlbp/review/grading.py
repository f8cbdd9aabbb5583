"""Keeps the current cube graded by the model in use, the cells in sight first."""

import time
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from psygnal import Signal

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.core.predictions import Grades, Predictions, Status
from napari_mmlbp.features.reading_order import grid_tasks
from napari_mmlbp.review.state import Review

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model

GRADING = "Grading"

_FIRST_BATCH, _LARGEST_BATCH, _CACHED_BATCH = 16, 256, 4096
_BATCH_SECONDS = 0.25


class Grader:
    changed = Signal()

    def __init__(self, review: Review) -> None:
        self._review = review
        self.in_sight: Box | None = None
        """The part of the cube on screen; the viewer keeps it up to date."""
        self.overlap = 1
        self.obstacle = ""
        """Why the model cannot grade this cube."""
        self.flipped: int | None = None
        """How many cells the model in use grades otherwise than the one before."""
        self._filling: Grades | None = None
        self._before: Grades | None = None
        self._measured: object = None
        review.cube_changed.connect(self._start_afresh)
        review.model_changed.connect(self.start)
        review.tissue_found.connect(self.start)

    @property
    def is_current(self) -> bool:
        """The review's grades are those of its model, although some may be pending."""
        return self._filling is not None and self._review.grades is self._filling

    @property
    def is_complete(self) -> bool:
        return self.is_current and _is_complete(self._review.grades)

    def set_overlap(self, overlap: int) -> None:
        self.overlap = overlap
        self._start_afresh()

    def start(self) -> None:
        """Grade the whole cube. The old grades stay on show until the first new ones are in."""
        review = self._review
        model, cube, overlap = review.model, review.cube, self.overlap
        if _is_complete(review.grades):
            self._before = review.grades
        self._filling, self.obstacle, self.flipped = None, "", None
        review.jobs.cancel(GRADING)
        if model is not None and cube is not None and review.tissue is not None:
            try:
                model.check(cube)
            except ValueError as error:
                self._fail(str(error))
                return
            self._filling = model.pending(model.grid(cube, overlap), review.tissue)
            work = partial(self._work, model, cube, self._filling)
            review.jobs.start(GRADING, work, self._finish, failed=self._fail)
        self.changed.emit()

    def grade_now(self, y: float, x: float) -> None:
        """Grade the cell at a position ahead of the others, if it is still pending."""
        review, grades = self._review, self._filling
        model, cube = review.model, review.cube
        cell = grades.grid.at(y, x) if grades else None
        if model and cube and grades and cell is not None and not grades.status[cell]:
            review.jobs.start(
                "Grading one tile",
                lambda _: model.grade(cube, grades.grid, np.array([cell]), review.cache),
                partial(self._publish, grades, np.array([cell])),
                quiet=True,
            )

    def _start_afresh(self) -> None:
        self.start()
        self._before = None

    def _work(self, model: "Model", cube: Cube, grades: Grades, progress: Progress) -> Grades:
        grid, cache = grades.grid, self._review.cache
        features = cube.key, grid, model.extractor.key
        limit = _CACHED_BATCH if features == self._measured else _LARGEST_BATCH
        batch = limit if features == self._measured else _FIRST_BATCH
        waiting = np.concatenate(list(grid_tasks(cube, grid)))
        while len(waiting):
            progress(GRADING, len(grid) - len(waiting), len(grid))
            seen = np.isin(waiting, grid.touching(self.in_sight or Box(0, 0, 0, 0)))
            cells, waiting = np.split(np.concatenate([waiting[seen], waiting[~seen]]), [batch])
            began = time.monotonic()
            predictions = model.grade(cube, grid, cells, cache)
            pace = len(cells) / max(time.monotonic() - began, 1e-3)
            batch = int(np.clip(pace * _BATCH_SECONDS, _FIRST_BATCH, limit))
            self._review.jobs.post(partial(self._publish, grades, cells, predictions))
        self._measured = features
        return grades

    def _publish(self, grades: Grades, cells: np.ndarray, predictions: Predictions) -> None:
        if grades is self._filling:
            grades.fill(cells, predictions)
            self._review.set_grades(grades)

    def _finish(self, grades: Grades) -> None:
        if self._before is not None and self._before.grid == grades.grid:
            self.flipped = int(np.sum(np.array(self._before.labels) != np.array(grades.labels)))
        self.changed.emit()

    def _fail(self, message: str) -> None:
        self.obstacle, self._filling = message, None
        self._review.set_grades(None)
        self.changed.emit()


def _is_complete(grades: Grades | None) -> bool:
    return grades is not None and not (grades.status == Status.PENDING).any()
