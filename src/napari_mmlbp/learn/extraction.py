"""Rows for many windows: each part of a file read once, on every core, through the cache."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache as remembered
from functools import partial

import numpy as np

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.jobs import (
    Progress,
    no_progress,
    parallel_map,
    single_threaded_algebra,
)
from napari_mmlbp.learn.blocks import TASK_TILES, blocks
from napari_mmlbp.learn.cache import FeatureCache
from napari_mmlbp.learn.extractor import Extractor
from napari_mmlbp.learn.handle import Handle
from napari_mmlbp.learn.tileset import Image, TileSet
from napari_mmlbp.source import Source
from napari_mmlbp.tiles import Box

Mapper = Callable[[Callable, Iterable], Iterator]
"""An ordered `map`: `jobs.parallel_map` on this machine, or one that uses a cluster."""

_LOOKUPS = 1024
_FEWEST_TASKS = 32


@dataclass(frozen=True, eq=False)
class _Batch:
    """Windows of one image that lie close together, by their places among all those asked for."""

    image: Source | Handle
    windows: dict[int, Box]


def extract(
    extractor: Extractor,
    images: Sequence[Image],
    windows: Sequence[Box],
    cache: FeatureCache | None = None,
    progress: Progress = no_progress,
    mapper: Mapper | None = None,
) -> np.ndarray:
    """`(window, column)` rows."""
    rows = np.zeros((len(windows), len(extractor.names)), np.float32)
    keys = _keys(extractor, images, windows) if cache else []
    wanted: dict[Image, dict[int, Box]] = defaultdict(dict)
    for position, row in enumerate(_cached(cache, keys) if cache else [None] * len(windows)):
        if row is not None and len(row) == rows.shape[1]:
            rows[position] = row
        else:
            wanted[images[position]][position] = windows[position]

    done, total = 0, sum(map(len, wanted.values()))
    if not total:
        return rows
    tasks = _tasks(wanted, min(TASK_TILES, total // _FEWEST_TASKS))
    for found in (mapper or parallel_map)(partial(_work, extractor), tasks):
        for position, row in found.items():
            rows[position] = row
        if cache:
            cache.put({keys[position]: row for position, row in found.items()})
        progress("Measuring texture", done := done + len(found), total)
    return rows


def extract_tiles(
    extractor: Extractor,
    tiles: TileSet,
    cache: FeatureCache | None = None,
    progress: Progress = no_progress,
    mapper: Mapper | None = None,
) -> np.ndarray:
    """The whole row of every labelled tile."""
    images, windows = [t.image for t in tiles.tiles], [t.box for t in tiles.tiles]
    return extract(extractor, images, windows, cache, progress, mapper)


def _keys(extractor: Extractor, images: Sequence[Image], windows: Sequence[Box]) -> list[str]:
    key_of = remembered(lambda image: image.key)
    return [
        f"{extractor.key} {key_of(image)} {box.y} {box.x} {box.height} {box.width}"
        for image, box in zip(images, windows, strict=True)
    ]


def _cached(cache: FeatureCache, keys: list[str]) -> Iterator[np.ndarray | None]:
    for start in range(0, len(keys), _LOOKUPS):
        yield from cache.get(keys[start : start + _LOOKUPS])


def _tasks(wanted: dict[Image, dict[int, Box]], enough: int) -> Iterator[list[_Batch]]:
    task, size = [], 0
    for image, windows in wanted.items():
        for batch in _batches(image, windows):
            task.append(batch)
            if (size := size + len(batch.windows)) >= enough:
                yield task
                task, size = [], 0
    if task:
        yield task


def _batches(image: Image, windows: dict[int, Box]) -> Iterator[_Batch]:
    if len(windows) == 1:  # a tile that is a file of its own is opened by whoever reads it
        yield _Batch(image if isinstance(image, Source) else Handle(image), windows)
        return
    handle, placed = Handle(image), list(windows.items())
    for block in blocks(handle.open(), list(windows.values())):
        yield _Batch(handle, dict(placed[index] for index in block))


@single_threaded_algebra()  # once for the task, which makes it free for each row
def _work(extractor: Extractor, task: list[_Batch]) -> dict[int, np.ndarray]:
    rows = {}
    for batch in task:
        cube = batch.image.open()
        bands, side = extractor.intake.match(cube), extractor.intake.window_size(cube)
        pixels = read_windows(cube, list(batch.windows.values()), bands)
        for position, values in zip(batch.windows, pixels, strict=True):
            try:
                rows[position] = extractor.row(values, side, cube.nodata)
            except InputError as error:
                raise InputError(f"{cube.name}: {error}") from error
    return rows


def read_windows(cube: Cube, windows: list[Box], bands: list[int]) -> Iterator[np.ndarray]:
    """Each window's values, from one read where the windows fill most of their surroundings."""
    y, x = min(w.y for w in windows), min(w.x for w in windows)
    bottom, right = max(w.rows.stop for w in windows), max(w.columns.stop for w in windows)
    if min(y, x) < 0 or bottom > cube.height or right > cube.width:
        raise InputError(f"{cube.name}: a tile lies outside the image.")
    around = Box(y, x, bottom - y, right - x)
    if around.height * around.width > 2 * sum(w.height * w.width for w in windows):
        return (cube.read(window, bands) for window in windows)
    block = cube.read(around, bands)
    inside = (window._replace(y=window.y - y, x=window.x - x) for window in windows)
    return (block[:, box.rows, box.columns] for box in inside)
