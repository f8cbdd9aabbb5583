"""Grading for the viewer: what is in sight first, in batches that can be shown as they come."""

import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.grid import Box, Grid
from napari_mmlbp.core.jobs import Progress, no_progress, parallel_map
from napari_mmlbp.core.predictions import Predictions
from napari_mmlbp.core.tissue_mask import Coverage
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.extraction import TASK_TILES, extract, grid_tasks
from napari_mmlbp.features.tissue_detection import find_tissue
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.model.prediction import GRADING, Predictor

_BATCH_SECONDS = 0.25
_TASK_SECONDS = _BATCH_SECONDS / 3  # each thread has two more tasks queued
_FIRST_TASK_CELLS, _CACHED_TASK_CELLS = 8, 4096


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
    image, coverage = ImageRef.of(cube), find_tissue(cube, cache, progress).coverage_of(grid)
    ordered = np.concatenate(list(grid_tasks(cube, grid)))
    if cells is not None:
        ordered = ordered[np.isin(ordered, cells)]
    extractor, pace = model.extractor.with_window(cube, grid.size), _FIRST_TASK_CELLS

    def is_cached(some: np.ndarray) -> bool:
        keys = extractor.cache_keys(image, map(grid.window, some[coverage[some] > 0]))
        return cache is not None and all(key in cache for key in keys)

    def tasks() -> Iterator[np.ndarray]:
        waiting, in_sight = ordered, None
        while len(waiting):
            if first and (box := first()) and box != in_sight:
                in_sight, is_seen = box, np.isin(waiting, grid.touching(box))
                waiting = np.concatenate([waiting[is_seen], waiting[~is_seen]])
            if is_cached(waiting[:_CACHED_TASK_CELLS]):
                count = _CACHED_TASK_CELLS
            else:  # background costs nothing, so only tissue counts
                tissue = np.cumsum(coverage[waiting[:_CACHED_TASK_CELLS]] > 0)
                count = int(np.searchsorted(tissue, pace)) + 1
            some, waiting = np.split(waiting, [count])
            yield some

    def grade(some: np.ndarray) -> tuple[np.ndarray, Predictions]:
        nonlocal pace
        began, tissue = time.monotonic(), coverage[some] != Coverage.NONE
        rows = np.zeros((len(some), len(extractor.names)), np.float32)
        windows = dict(enumerate(map(grid.window, some[tissue].tolist())))
        rows[tissue] = extract(extractor, {image: windows}, cache, mapper=map)
        predictions = model.predict_features(rows, coverage[some])
        per_second = len(windows) / max(time.monotonic() - began, 1e-3)
        pace = int(np.clip(per_second * _TASK_SECONDS, _FIRST_TASK_CELLS, TASK_TILES))
        return some, predictions

    batch, due = [], 0.0
    progress(GRADING, done := 0, len(ordered))
    for answer in parallel_map(grade, tasks()):
        batch.append(answer)
        if time.monotonic() >= due:
            yield _joined(batch)
            batch, due = [], time.monotonic() + _BATCH_SECONDS
        progress(GRADING, done := done + len(answer[0]), len(ordered))
    if batch:
        yield _joined(batch)


def _joined(batch: list[tuple[np.ndarray, Predictions]]) -> tuple[np.ndarray, Predictions]:
    cells, predictions = zip(*batch, strict=True)
    return np.concatenate(cells), Predictions.concatenate(predictions)
