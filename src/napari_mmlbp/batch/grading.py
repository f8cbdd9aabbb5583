"""Grading many cubes as one stream of tasks, so that no core idles between files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_mmlbp.batch.specimen import Specimen
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Grid
from napari_mmlbp.core.jobs import Progress, parallel_map
from napari_mmlbp.core.predictions import Grades, Predictions
from napari_mmlbp.features.extraction import Mapper
from napari_mmlbp.features.handle import CHANGED, Handle
from napari_mmlbp.features.reading_order import TASK_TILES, grid_tasks
from napari_mmlbp.features.tissue_detection import find_tissue
from napari_mmlbp.model.model import Model

_SMALL_BYTES = 8 * 2**20
"""Among many, files up to this size are opened by whoever grades them, several to a task."""
_GROUP_BYTES = 32 * 2**20
_FEWEST_GROUPS = 16
_JPEG_RATIO = 10
_STEPS = 1000

Outcome = tuple[Specimen, Grades | str]
"""A cube's grades, or what is wrong with it."""


@dataclass(frozen=True, eq=False)
class _Part:
    """Some cells of a large cube."""

    specimen: Specimen
    handle: Handle
    grid: Grid
    cells: list[int]
    coverage: np.ndarray


class _Graded(NamedTuple):
    specimen: Specimen
    grid: Grid
    cells: list[int]
    predictions: Predictions
    assumptions: tuple[str, ...]


class _Failed(NamedTuple):
    specimen: Specimen
    problem: str


_Answer = _Graded | _Failed
_Task = _Part | list[Specimen] | _Failed


class _Tally:
    """Puts answers together into whole cubes, and counts the work done in bytes of their files."""

    def __init__(self, model: Model, specimens: Sequence[Specimen]) -> None:
        self._model = model
        self._unfinished: dict[Specimen, tuple[Grades, int]] = {}
        self._total, self._ended = sum(specimen.size + 1 for specimen in specimens), 0
        self.failed: set[Specimen] = set()

    @property
    def share_done(self) -> float:
        begun = sum(s.size * done / len(grades) for s, (grades, done) in self._unfinished.items())
        return (self._ended + begun) / self._total

    def add(self, answer: _Answer) -> Outcome | None:
        """The cube's outcome, if this answer settles it."""
        specimen = answer.specimen
        if specimen in self.failed:
            return None
        if isinstance(answer, _Failed):
            self.failed.add(specimen)
            return self._end(specimen, answer.problem)
        grades, done = self._unfinished.get(specimen) or (self._model.pending(answer.grid), 0)
        grades.fill(answer.cells, answer.predictions)
        self._unfinished[specimen] = grades, (done := done + len(answer.cells))
        if done < len(grades):
            return None
        if len(answer.cells) < done and Specimen.of(specimen.source) != specimen:
            return self._end(specimen, specimen.problem(InputError(CHANGED)))
        notes = *answer.assumptions, *grades.unfamiliarity()
        return self._end(specimen, replace(grades, notes=notes))

    def _end(self, specimen: Specimen, result: Grades | str) -> Outcome:
        self._unfinished.pop(specimen, None)
        self._ended += specimen.size + 1
        return specimen, result


def grade_all(
    model: Model,
    specimens: Sequence[Specimen],
    overlap: int,
    progress: Progress,
    mapper: Mapper | None = None,
) -> Iterator[list[Outcome]]:
    """The outcome of every cube, a few at a time, as soon as they are complete."""
    tally = _Tally(model, specimens)
    progress("Grading", 0, _STEPS)
    tasks = _tasks(model, specimens, overlap, tally.failed)
    for answers in (mapper or parallel_map)(partial(_work, model, overlap), tasks):
        yield list(filter(None, map(tally.add, answers)))
        progress("Grading", round(_STEPS * tally.share_done), _STEPS)


def _tasks(
    model: Model, specimens: Sequence[Specimen], overlap: int, failed: set[Specimen]
) -> Iterator[_Task]:
    most = min(TASK_TILES, len(specimens) // _FEWEST_GROUPS)
    group: list[Specimen] = []
    size = 0
    for specimen in specimens:
        is_jpeg = specimen.source.path.suffix.lower() in (".jpg", ".jpeg")
        own = specimen.size * overlap**2 * (_JPEG_RATIO if is_jpeg else 1)
        if not most or own > _SMALL_BYTES:
            yield from _parts(model, specimen, overlap, failed)
            continue
        group.append(specimen)
        if (size := size + own) >= _GROUP_BYTES or len(group) == most:
            yield group
            group, size = [], 0
    if group:
        yield group


def _parts(
    model: Model, specimen: Specimen, overlap: int, failed: set[Specimen]
) -> Iterator[_Task]:
    try:
        handle = Handle(specimen.source)
        model.check(cube := handle.open())
        coverage = find_tissue(cube).coverage_of(grid := model.grid(cube, overlap))
    except (InputError, OSError) as error:
        yield _Failed(specimen, specimen.problem(error))
        return
    for cells in grid_tasks(cube, grid):
        if specimen in failed:
            return
        yield _Part(specimen, handle, grid, cells, coverage[cells])


def _work(model: Model, overlap: int, task: _Task) -> list[_Answer]:
    if isinstance(task, _Failed):
        return [task]
    if isinstance(task, list):
        return _grade_small(model, overlap, task)
    try:
        cube = task.handle.open()
        rows = model.measure(cube, list(map(task.grid.window, task.cells)), task.coverage)
    except (InputError, OSError) as error:
        return [_Failed(task.specimen, task.specimen.problem(error))]
    predictions = model.predict_features(rows, task.coverage)
    return [_Graded(task.specimen, task.grid, task.cells, predictions, cube.assumptions)]


def _grade_small(model: Model, overlap: int, specimens: list[Specimen]) -> list[_Answer]:
    """Tiles of several files are judged together: a call costs as much as many tiles do."""
    answers: list[_Answer] = []
    waiting: list[tuple[Specimen, Grid, list[int], tuple[str, ...], np.ndarray, np.ndarray]] = []

    def predict_features() -> None:
        *_, coverage, rows = zip(*waiting, strict=True)
        predictions, start = (
            model.predict_features(np.concatenate(rows), np.concatenate(coverage)),
            0,
        )
        for specimen, grid, cells, assumptions, *_ in waiting:
            own = predictions.of(slice(start, start := start + len(cells)))
            answers.append(_Graded(specimen, grid, cells, own, assumptions))
        waiting.clear()

    for specimen in specimens:
        try:
            model.check(cube := specimen.open())
            coverage = find_tissue(cube).coverage_of(grid := model.grid(cube, overlap))
            for cells in grid_tasks(cube, grid):
                rows = model.measure(cube, list(map(grid.window, cells)), coverage[cells])
                waiting.append((specimen, grid, cells, cube.assumptions, coverage[cells], rows))
                if sum(len(rows) for *_, rows in waiting) >= TASK_TILES:
                    predict_features()
        except (InputError, OSError) as error:
            answers.append(_Failed(specimen, specimen.problem(error)))
    if waiting:
        predict_features()
    return answers
