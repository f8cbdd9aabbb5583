"""Predicting images: one stream of tasks that serves Python, batches and the viewer.

A task is some cells of a large image, or several small files. `_predict` turns a task into
predictions, on a thread or on a cluster's worker. `predict_cells` makes the tasks for one open
image, and `predict_images` those for many files.
"""

import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box, Grid
from napari_mmlbp.core.jobs import Progress, no_progress, parallel_map, single_threaded_algebra
from napari_mmlbp.core.predictions import Doubt, Grades, Predictions, Status
from napari_mmlbp.core.tissue_mask import Coverage, TissueMask
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.extraction import (
    TASK_TILES,
    FeatureExtractor,
    Mapper,
    extract,
    grid_tasks,
)
from napari_mmlbp.features.instruments import model_bands
from napari_mmlbp.features.tissue_detection import find_tissue
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.model.rejection import RejectionThresholds
from napari_mmlbp.model.scale import Scale, find_scale, grading_notes
from napari_mmlbp.model.stack import Stack

GRADING = "Grading"

_BATCH_SECONDS = 0.25
_TASK_SECONDS = _BATCH_SECONDS / 3  # each thread has two more tasks queued
_FIRST_TASK_CELLS, _CACHED_TASK_CELLS = 8, 4096

_SMALL_BYTES = 8 * 2**20
"""Among many, files up to this size are opened by whoever grades them, several to a task."""
_GROUP_BYTES = 32 * 2**20
_FEWEST_GROUPS = 16
_JPEG_RATIO = 10
_PROGRESS_STEPS = 1000


@dataclass(frozen=True, eq=False)
class Predictor:
    """The part of a `Model` that grades tiles."""

    extractor: FeatureExtractor
    stack: Stack
    thresholds: RejectionThresholds
    tile_counts: dict[str, int]
    """The number of training tiles of each class, in class order."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes, in the order of the probabilities."""
        return tuple(self.tile_counts)

    @property
    def members(self) -> tuple[str, ...]:
        """The names of the base learners, in the order of the votes."""
        return self.extractor.members

    def check(self, cube: Cube) -> None:
        """Raise `InputError`, naming the difference, unless the model can grade `cube`."""
        model_bands(self.extractor.input_spec, cube)
        side = self.extractor.input_spec.window_size(cube)
        if 2 * min(cube.height, cube.width) < side:
            raise InputError(
                f"{cube.name}: is {cube.height} × {cube.width} pixels, far too small for the "
                f"model's tiles of {side} × {side}."
            )

    def scale(self, cube: Cube, cache: FeatureCache | None = None) -> Scale:
        """The scale at which it grades `cube`. Finding an unknown one reads a few tiles, once."""
        return find_scale(self, cube, cache)

    def grid(self, cube: Cube, overlap: int = 1, cache: FeatureCache | None = None) -> Grid:
        """The cells of `cube`, at its `scale`; with `overlap` n they are 1/n of a tile wide."""
        check_overlap(overlap)
        return Grid(cube.height, cube.width, self.scale(cube, cache).side, overlap)

    def pending(self, grid: Grid, tissue: TissueMask | None = None) -> Grades:
        """Grades for `grid` in which every cell is still pending."""
        return Grades.pending(grid, self.classes, len(self.members), tissue)

    def predict_features(self, rows: np.ndarray, coverage: np.ndarray | None = None) -> Predictions:
        """Grade tiles from their features.

        Parameters
        ----------
        rows : ndarray of float32, shape (tile, column)
            As `extractor` gives them.
        coverage : ndarray of Coverage, shape (tile,), optional
            How much tissue each tile shows; by default, enough.
        """
        coverage = np.full(len(rows), Coverage.FULL) if coverage is None else coverage
        tissue = coverage != Coverage.NONE
        with single_threaded_algebra():
            output = self.stack(rows := rows[tissue])
        spectral = np.array([name.startswith("Spectrum") for name in self.members])
        status, doubt, candidates = self.thresholds.status(rows, output, coverage[tissue], spectral)
        is_learnable = doubt != Doubt.GLASS  # so the review queue never asks about the others
        margin, shares = output.margin_uncertainty * is_learnable, output.probabilities.round(9)
        every = Predictions.blank(len(tissue), self.classes, len(self.members), Status.BACKGROUND)
        every.fill(
            tissue,
            Predictions(self.classes, shares, status, output.votes, margin, doubt, candidates),
        )
        return every

    def predict(
        self,
        cube: Cube,
        *,
        overlap: int = 1,
        cache: FeatureCache | None = None,
        progress: Progress = no_progress,
    ) -> Grades:
        """Grade the whole of `cube`, block by block, on every core.

        Parameters
        ----------
        cube : Cube
        overlap : int, optional
            From 1 to 8: cells are 1/`overlap` of a tile wide, each graded from the tile around it.
        cache : FeatureCache, optional
            Keeps the tissue mask and the features, so that grading again reads no pixels.
        progress : Progress, optional

        Raises
        ------
        InputError
            If the cube does not fit the model, or cannot be read.
        """
        check_overlap(overlap)
        whole, tissue = _whole(self, 0, ImageRef.of(cube), overlap, cache, progress)
        grades = self.pending(whole.grid, tissue)
        for cells, predictions in _stream(self, whole.split(), len(grades), cache, progress):
            grades.fill(cells, predictions)
        return _with_notes(grades, whole.notes)


def check_overlap(overlap: int) -> None:
    """Raise `InputError` unless `overlap` is from 1 to 8."""
    if not 1 <= overlap <= 8:
        raise InputError(f"The overlap must be from 1 to 8, not {overlap}.")


def predict_cells(
    model: Predictor,
    cube: Cube,
    grid: Grid,
    cells: np.ndarray | Sequence[int] | None = None,
    *,
    cache: FeatureCache | None = None,
    first: Callable[[], Box | None] | None = None,
    progress: Progress = no_progress,
) -> Iterator[tuple[np.ndarray, Predictions]]:
    """Grade cells of an image on every core, in batches that a viewer can show as they come.

    The first batch is small, and each later one takes about a quarter of a second. Cells whose
    features are in the cache's memory come by the thousand.

    Parameters
    ----------
    model : Model
    cube : Cube
    grid : Grid
        From `model.grid(cube)`.
    cells : array of int, optional
        The cells to grade; by default all.
    cache : FeatureCache, optional
        Keeps the tissue mask and the features.
    first : callable, optional
        Gives the part of the image whose cells go before the others. It is asked again and again,
        on the caller's thread.
    progress : Progress, optional

    Yields
    ------
    cells : ndarray of int, shape (cell,)
    predictions : Predictions
        One row for each of these cells.

    Raises
    ------
    InputError
        If the cube does not fit the model, or cannot be read.
    """
    model.check(cube)
    coverage = find_tissue(cube, cache, progress).coverage_of(grid)
    whole = _Part(0, ImageRef.of(cube), grid, coverage)
    ordered = np.concatenate(list(grid_tasks(cube, grid)))
    if cells is not None:
        ordered = ordered[np.isin(ordered, cells)]
    pace, extractor = _Pace(), model.extractor.with_window(cube, grid.size)

    def is_cached(some: np.ndarray) -> bool:
        keys = extractor.cache_keys(whole.image, map(grid.window, some[coverage[some] > 0]))
        return cache is not None and all(key in cache for key in keys)

    def parts() -> Iterator[_Part]:
        waiting, in_sight = ordered, None
        while len(waiting):
            if first and (box := first()) and box != in_sight:
                in_sight, is_seen = box, np.isin(waiting, grid.touching(box))
                waiting = np.concatenate([waiting[is_seen], waiting[~is_seen]])
            if is_cached(waiting[:_CACHED_TASK_CELLS]):
                count = _CACHED_TASK_CELLS
            else:  # background costs nothing, so only tissue counts
                tissue = np.cumsum(coverage[waiting[:_CACHED_TASK_CELLS]] > 0)
                count = int(np.searchsorted(tissue, pace.cells)) + 1
            some, waiting = np.split(waiting, [count])
            yield whole.of(some)

    batch, due = [], 0.0
    for answer in _stream(model, parts(), len(ordered), cache, progress, pace.timed_map):
        batch.append(answer)
        if time.monotonic() >= due:
            yield _joined(batch)
            batch, due = [], time.monotonic() + _BATCH_SECONDS
    if batch:
        yield _joined(batch)


def predict_images(
    model: Predictor,
    images: Sequence[ImageRef],
    overlap: int = 1,
    progress: Progress = no_progress,
    mapper: Mapper | None = None,
) -> Iterator[dict[ImageRef, Grades | str]]:
    """Grade many files as one stream of tasks, so that no core idles between them.

    Parameters
    ----------
    model : Model
    images : sequence of ImageRef
        If they are `pinned`, one whose files change meanwhile fails.
    overlap : int, optional
        As in `Model.predict`.
    progress : Progress, optional
    mapper : Mapper, optional
        By default, every core of this machine.

    Yields
    ------
    dict
        After each task, the images that it completed, each with its grades or with what is wrong.
    """
    sizes = [image.file_bytes + 1 for image in images]
    unfinished: dict[int, tuple[Grades, int]] = {}
    ended: set[int] = set()

    def outcome(answer: _Answer) -> Grades | str | None:
        if isinstance(answer, _Failure):
            return answer.problem
        grades, done = unfinished.get(answer.number) or (model.pending(answer.grid), 0)
        grades.fill(answer.cells, answer.predictions)
        unfinished[answer.number] = grades, (done := done + len(answer.cells))
        if done < len(grades):
            return None
        try:
            if len(answer.cells) < done:  # it was read over some time
                images[answer.number].check_unchanged()
        except (InputError, OSError) as error:
            return str(error)
        return _with_notes(grades, answer.assumptions)

    progress(GRADING, 0, _PROGRESS_STEPS)
    tasks, ended_bytes, total = _file_tasks(model, images, sizes, overlap, ended), 0, sum(sizes)
    for answers in (mapper or parallel_map)(partial(_predict, model, None), tasks):
        outcomes = {}
        for answer in answers:
            if answer.number not in ended and (result := outcome(answer)) is not None:
                outcomes[images[answer.number]] = result
                ended.add(answer.number)
                ended_bytes += sizes[answer.number]
                unfinished.pop(answer.number, None)
        yield outcomes
        begun = sum(sizes[n] * done / len(grades) for n, (grades, done) in unfinished.items())
        progress(GRADING, round(_PROGRESS_STEPS * (ended_bytes + begun) / total), _PROGRESS_STEPS)


class _File(NamedTuple):
    """An image that is not open yet. `number` is its place among those of the run."""

    number: int
    image: ImageRef
    overlap: int


class _Part(NamedTuple):
    """Cells of an open image, and the `Coverage` of each. Without `cells`, the whole grid."""

    number: int
    image: ImageRef
    grid: Grid
    coverage: np.ndarray
    cells: np.ndarray = np.empty(0, np.intp)
    notes: tuple[str, ...] = ()
    """What was assumed in reading the image, and in bringing it to the model's bands and scale."""

    def of(self, cells: np.ndarray) -> "_Part":
        """Some cells of the whole grid."""
        return self._replace(coverage=self.coverage[cells], cells=cells)

    def split(self) -> Iterator["_Part"]:
        """The whole grid in reading order, in parts that depend on the image alone."""
        return (self.of(np.array(cells)) for cells in grid_tasks(self.image.open(), self.grid))


class _Graded(NamedTuple):
    number: int
    grid: Grid
    cells: np.ndarray
    assumptions: tuple[str, ...]
    predictions: Predictions


class _Failure(NamedTuple):
    number: int
    problem: str


_Task = list[_File | _Part | _Failure]
_Answer = _Graded | _Failure


def _predict(model: Predictor, cache: FeatureCache | None, task: _Task) -> list[_Answer]:
    """Do one task. Small files are classified together: a call costs as much as many tiles do."""
    answers: list[_Answer] = []
    waiting: list[tuple[Callable[[Predictions], _Graded], np.ndarray, np.ndarray]] = []

    def classify() -> None:
        answer_with, rows, coverage = zip(*waiting, strict=True)
        predictions = model.predict_features(np.concatenate(rows), np.concatenate(coverage))
        start = 0
        for answer, own in zip(answer_with, rows, strict=True):
            answers.append(answer(predictions.of(slice(start, start := start + len(own)))))
        waiting.clear()

    for item in task:
        # A small file is done in one go, so the tiles measured for its scale can serve again.
        own = FeatureCache() if isinstance(item, _File) else cache
        if isinstance(item, _Failure):
            answers.append(item)
            continue
        try:
            for part in _parts(model, item, own) if isinstance(item, _File) else [item]:
                answer = partial(_Graded, part.number, part.grid, part.cells, part.notes)
                waiting.append((answer, _measure(model, part, own), part.coverage))
                if sum(len(rows) for _, rows, _ in waiting) >= TASK_TILES:
                    classify()
        except (InputError, OSError) as error:
            answers.append(_Failure(item.number, str(error)))
    if waiting:
        classify()
    return answers


def _parts(model: Predictor, file: _File, cache: FeatureCache | None = None) -> Iterator[_Part]:
    return _whole(model, file.number, file.image.loaded(), file.overlap, cache)[0].split()


def _whole(
    model: Predictor,
    number: int,
    image: ImageRef,
    overlap: int,
    cache: FeatureCache | None,
    progress: Progress = no_progress,
) -> tuple[_Part, TissueMask]:
    """All of an open image, at the scale that the model grades it at, and its tissue."""
    model.check(cube := image.open())
    tissue = find_tissue(cube, cache := cache or FeatureCache(), progress)
    grid = model.grid(cube, overlap, cache)
    notes = (*cube.assumptions, *grading_notes(model, cube, cache))
    return _Part(number, image, grid, tissue.coverage_of(grid), notes=notes), tissue


def _measure(model: Predictor, part: _Part, cache: FeatureCache | None) -> np.ndarray:
    """A row for each cell. Background is not read, and gets zeros."""
    rows = np.zeros((len(part.cells), len(model.extractor.names)), np.float32)
    tissue = part.coverage != Coverage.NONE
    windows = dict(enumerate(map(part.grid.window, part.cells[tissue].tolist())))
    extractor = model.extractor.with_window(part.image.open(), part.grid.size)
    rows[tissue] = extract(extractor, {part.image: windows}, cache, mapper=map)
    return rows


def _stream(
    model: Predictor,
    parts: Iterator[_Part],
    total: int,
    cache: FeatureCache | None,
    progress: Progress,
    mapper: Mapper = parallel_map,
) -> Iterator[tuple[np.ndarray, Predictions]]:
    """The cells and predictions of each part of one image. A failure is raised."""
    progress(GRADING, done := 0, total)
    for (answer,) in mapper(partial(_predict, model, cache), ([part] for part in parts)):
        if isinstance(answer, _Failure):
            raise InputError(answer.problem)
        yield answer.cells, answer.predictions
        progress(GRADING, done := done + len(answer.cells), total)


class _Pace:
    """Finds how many cells of tissue make a task of `_TASK_SECONDS`."""

    cells = _FIRST_TASK_CELLS

    def timed_map(self, work: Callable, tasks: Iterable) -> Iterator:
        """`parallel_map` for tasks of one part each, which learns from how long they take."""

        def timed(task: list[_Part]) -> object:
            began, answers = time.monotonic(), work(task)
            per_second = np.count_nonzero(task[0].coverage) / max(time.monotonic() - began, 1e-3)
            self.cells = int(np.clip(per_second * _TASK_SECONDS, _FIRST_TASK_CELLS, TASK_TILES))
            return answers

        return parallel_map(timed, tasks)


def _file_tasks(
    model: Predictor,
    images: Sequence[ImageRef],
    sizes: Sequence[int],
    overlap: int,
    ended: Container[int],
) -> Iterator[_Task]:
    """Small files in groups; large ones in parts, until one of those fails."""
    most = min(TASK_TILES, len(images) // _FEWEST_GROUPS)
    group: _Task = []
    group_bytes = 0
    for number, image in enumerate(images):
        is_jpeg = image.path.suffix.lower() in (".jpg", ".jpeg")
        own = sizes[number] * overlap**2 * (_JPEG_RATIO if is_jpeg else 1)
        if most and own <= _SMALL_BYTES:
            group.append(_File(number, image, overlap))
            if (group_bytes := group_bytes + own) >= _GROUP_BYTES or len(group) == most:
                yield group
                group, group_bytes = [], 0
            continue
        try:
            for part in _parts(model, _File(number, image, overlap)):
                if number in ended:
                    break
                yield [part]
        except (InputError, OSError) as error:
            yield [_Failure(number, str(error))]
    if group:
        yield group


def _joined(batch: list[tuple[np.ndarray, Predictions]]) -> tuple[np.ndarray, Predictions]:
    cells, predictions = zip(*batch, strict=True)
    return np.concatenate(cells), Predictions.concatenate(predictions)


def _with_notes(grades: Grades, assumptions: tuple[str, ...]) -> Grades:
    return replace(grades, notes=(*assumptions, *grades.unfamiliarity()))
