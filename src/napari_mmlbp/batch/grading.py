"""Grading many cubes as one stream of tasks, so that no core idles between files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from napari_mmlbp.batch.specimen import Specimen
from napari_mmlbp.errors import InputError
from napari_mmlbp.jobs import Progress, parallel_map
from napari_mmlbp.learn.blocks import TASK_TILES, grid_tasks
from napari_mmlbp.learn.extraction import Mapper
from napari_mmlbp.learn.grades import Grades, Verdicts
from napari_mmlbp.learn.handle import Handle
from napari_mmlbp.learn.model import Model
from napari_mmlbp.tiles import Grid

_SMALL_BYTES = 2**20
"""Files up to this size are opened by whoever grades them, several to a task."""
_GROUP_BYTES = 16 * 2**20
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


@dataclass(frozen=True, eq=False)
class _Answer:
    specimen: Specimen
    result: Verdicts | str
    grid: Grid | None = None
    cells: Sequence[int] = ()


_Task = _Part | list[Specimen] | _Answer


def grade_all(
    model: Model,
    specimens: Sequence[Specimen],
    overlap: int,
    progress: Progress,
    mapper: Mapper | None = None,
) -> Iterator[list[Outcome]]:
    """The outcome of every cube, a few at a time, as soon as they are complete."""
    failed: set[Specimen] = set()
    unfinished: dict[Specimen, tuple[Grades, int]] = {}
    total, done = sum(specimen.size + 1 for specimen in specimens), 0.0
    progress("Grading", 0, _STEPS)
    tasks = _tasks(model, specimens, overlap, failed)
    for answers in (mapper or parallel_map)(partial(_work, model, overlap), tasks):
        outcomes: list[Outcome] = []
        for answer in (answer for answer in answers if answer.specimen not in failed):
            specimen, grid = answer.specimen, answer.grid
            if isinstance(answer.result, str) or grid is None:
                grades, left = unfinished.pop(specimen, (None, 1))
                done += (specimen.size + 1) * left / (len(grades) if grades else 1)
                failed.add(specimen)
                outcomes.append((specimen, str(answer.result)))
                continue
            grades, left = unfinished.pop(specimen, None) or (model.pending(grid), len(grid))
            grades.fill(answer.cells, answer.result)
            done += (specimen.size + 1) * len(answer.cells) / len(grid)
            if left := left - len(answer.cells):
                unfinished[specimen] = grades, left
            else:
                outcomes.append((specimen, grades))
        yield outcomes
        progress("Grading", round(_STEPS * done / total), _STEPS)


def _tasks(
    model: Model, specimens: Iterable[Specimen], overlap: int, failed: set[Specimen]
) -> Iterator[_Task]:
    group: list[Specimen] = []
    for specimen in specimens:
        if specimen.size > _SMALL_BYTES:
            yield from _parts(model, specimen, overlap, failed)
            continue
        group.append(specimen)
        if len(group) == TASK_TILES or sum(each.size for each in group) >= _GROUP_BYTES:
            yield group
            group = []
    if group:
        yield group


def _parts(
    model: Model, specimen: Specimen, overlap: int, failed: set[Specimen]
) -> Iterator[_Task]:
    try:
        handle = Handle(specimen.source)
        model.check(cube := handle.open())
    except (InputError, OSError) as error:
        yield _Answer(specimen, specimen.problem(error))
        return
    grid = model.grid(cube, overlap)
    for cells in grid_tasks(cube, grid):
        if specimen in failed:
            return
        yield _Part(specimen, handle, grid, cells)


def _work(model: Model, overlap: int, task: _Task) -> list[_Answer]:
    if isinstance(task, _Answer):
        return [task]
    if isinstance(task, list):
        return _grade_small(model, overlap, task)
    try:
        rows = model.measure(task.handle.open(), list(map(task.grid.window, task.cells)))
    except (InputError, OSError) as error:
        return [_Answer(task.specimen, task.specimen.problem(error))]
    return [_Answer(task.specimen, model.judge(rows), task.grid, task.cells)]


def _grade_small(model: Model, overlap: int, specimens: list[Specimen]) -> list[_Answer]:
    """Tiles of several files are judged together: a call costs as much as many tiles do."""
    answers: list[_Answer] = []
    waiting: list[tuple[Specimen, Grid, list[int], np.ndarray]] = []

    def judge() -> None:
        verdicts, start = model.judge(np.concatenate([rows for *_, rows in waiting])), 0
        for specimen, grid, cells, _ in waiting:
            own = slice(start, start := start + len(cells))
            arrays = verdicts.probabilities, verdicts.status, verdicts.votes, verdicts.teaching
            part = Verdicts(verdicts.classes, *(array[own] for array in arrays))
            answers.append(_Answer(specimen, part, grid, cells))
        waiting.clear()

    for specimen in specimens:
        try:
            model.check(cube := specimen.source.open())
            grid = model.grid(cube, overlap)
            for cells in grid_tasks(cube, grid):
                rows = model.measure(cube, list(map(grid.window, cells)))
                waiting.append((specimen, grid, cells, rows))
                if sum(len(rows) for *_, rows in waiting) >= TASK_TILES:
                    judge()
        except (InputError, OSError) as error:
            answers.append(_Answer(specimen, specimen.problem(error)))
    if waiting:
        judge()
    return answers
