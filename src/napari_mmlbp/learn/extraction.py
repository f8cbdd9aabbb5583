"""Rows for many windows: each part of a file read once, on every core, through the cache."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache as remembered
from functools import partial

import numpy as np

from napari_mmlbp.errors import InputError
from napari_mmlbp.jobs import Progress, no_progress, parallel_map
from napari_mmlbp.learn.blocks import blocks
from napari_mmlbp.learn.cache import FeatureCache
from napari_mmlbp.learn.extractor import Extractor
from napari_mmlbp.learn.tileset import Image, TileSet, opened
from napari_mmlbp.tiles import Box

Mapper = Callable[[Callable, Iterable], Iterator]
"""An ordered `map`: `jobs.parallel_map` on this machine, or one that uses a cluster."""


@dataclass(frozen=True, eq=False)
class Batch:
    """Windows of one image that lie close together, and their places among all those asked for."""

    image: Image
    windows: list[Box]
    positions: list[int]


def read_rows(extractor: Extractor, least_contrast: float, batch: Batch) -> list[np.ndarray]:
    """The rows of a batch, from one read where its windows fill most of their surroundings."""
    cube, windows = opened(batch.image), batch.windows
    bands, side = extractor.intake.match(cube), extractor.intake.window_size(cube)
    y, x = min(w.y for w in windows), min(w.x for w in windows)
    around = Box(
        y, x, max(w.rows.stop for w in windows) - y, max(w.columns.stop for w in windows) - x
    )
    if min(y, x) < 0 or around.rows.stop > cube.height or around.columns.stop > cube.width:
        raise InputError(f"{cube.name}: a tile lies outside the image.")
    if around.height * around.width > 2 * sum(w.height * w.width for w in windows):
        pixels = (cube.read(window, bands) for window in windows)
    else:
        block = cube.read(around, bands)
        inside = (window._replace(y=window.y - y, x=window.x - x) for window in windows)
        pixels = (block[:, box.rows, box.columns] for box in inside)
    return [extractor.row(values, side, cube.nodata, least_contrast) for values in pixels]


def _key(extractor: Extractor, image_key: str, box: Box) -> str:
    return f"{extractor.key} {image_key} {box.y} {box.x} {box.height} {box.width}"


def _batches(image: Image, windows: Sequence[Box], positions: list[int]) -> Iterator[Batch]:
    if len(positions) == 1:  # a tile that is a file of its own is opened by whoever reads it
        yield Batch(image, [windows[positions[0]]], positions)
        return
    for block in blocks(opened(image), [windows[position] for position in positions]):
        chosen = [positions[index] for index in block]
        yield Batch(image, [windows[position] for position in chosen], chosen)


def extract(
    extractor: Extractor,
    images: Sequence[Image],
    windows: Sequence[Box],
    cache: FeatureCache | None = None,
    least_contrast: float = 0,
    progress: Progress = no_progress,
    mapper: Mapper | None = None,
) -> np.ndarray:
    """`(window, column)` rows; those below `least_contrast` may be zero past their vital signs."""
    rows = np.zeros((len(windows), len(extractor.names)), np.float32)
    key_of = remembered(lambda image: image.key)
    keys = [_key(extractor, key_of(i), w) for i, w in zip(images, windows, strict=True) if cache]
    wanted = defaultdict(list)
    for position, row in enumerate(cache.get(keys) if cache else [None] * len(windows)):
        if row is not None and extractor.suffices(row, least_contrast):
            rows[position, : len(row)] = row
        else:
            wanted[images[position]].append(position)

    def reopened(image: Image, positions: list[int]) -> Image:
        return image if mapper or len(positions) == 1 else opened(image)

    batches = (
        batch
        for image, positions in wanted.items()
        for batch in _batches(reopened(image, positions), windows, positions)
    )
    done, total = 0, sum(map(len, wanted.values()))
    for positions, found in (mapper or parallel_map)(
        partial(_work, extractor, least_contrast), batches
    ):
        for position, row in zip(positions, found, strict=True):
            rows[position, : len(row)] = row
        if cache:
            cache.put({keys[position]: row for position, row in zip(positions, found, strict=True)})
        progress("Measuring texture", done := done + len(positions), total)
    return rows


def _work(
    extractor: Extractor, least_contrast: float, batch: Batch
) -> tuple[list[int], list[np.ndarray]]:
    return batch.positions, read_rows(extractor, least_contrast, batch)


def extract_tiles(
    extractor: Extractor,
    tiles: TileSet,
    cache: FeatureCache | None = None,
    progress: Progress = no_progress,
    mapper: Mapper | None = None,
) -> np.ndarray:
    """The whole row of every labelled tile."""
    images, windows = [t.image for t in tiles.tiles], [t.box for t in tiles.tiles]
    return extract(extractor, images, windows, cache, 0, progress, mapper)
