"""Making an image's fine map, from its graded tiles and the model's pixel classifier."""

import time
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.fine_map import (
    MOST_CELLS,
    Field,
    FineMap,
    GuidedField,
    raster_grid,
    smooth_tiles,
)
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress, no_progress, parallel_map, single_threaded_algebra
from napari_mmlbp.core.predictions import Grades
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.dense import BLOCK, Block, DenseImage
from napari_mmlbp.model.pixel_classifier import with_tiles
from napari_mmlbp.spectra.colour import colour_view

if TYPE_CHECKING:
    from napari_mmlbp.features.input_spec import InputSpec
    from napari_mmlbp.model.pixel_classifier import PixelClassifier

_PANEL = 8  # blocks a side that are mapped together; their maps fit in the cache
_SHOW_EVERY = 1.0  # seconds


def fine_maps(
    classifier: "PixelClassifier | None",
    spec: "InputSpec",
    cube: Cube,
    grades: Grades,
    *,
    cache: FeatureCache | None = None,
    first: Callable[[], Box | None] | None = None,
    progress: Progress = no_progress,
) -> Iterator[FineMap]:
    """Make the fine map of a graded image. The last map yielded is complete.

    With `first`, which gives the part of the image in sight, that part is mapped first, and maps
    are yielded now and then in which the rest still has the tiles' grades. The last map does not
    depend on that order.

    Raises
    ------
    InputError
        If the cube cannot be read.
    """
    tiles = smooth_tiles(grades)
    if classifier is None:
        yield FineMap.of(grades, tiles)
        return
    cache = cache or FeatureCache()
    spec = spec.with_window(cube, grades.grid.size)
    image, weight = DenseImage(cube, spec, cache), float(classifier.tile_weight)
    pool = 1  # cells that are averaged, on an image too large to keep them all
    while len(image.cells) > MOST_CELLS * pool**2 and pool < BLOCK:
        pool *= 2
    step, coarser = image.step * pool, max(pool, 4)
    rows, columns = ((np.arange(-(-n // pool)) + 0.5) * step - 0.5 for n in image.cells.shape)
    probabilities = tiles.at(rows, columns)
    strangeness = np.zeros((1, *(-(-n // coarser) for n in image.cells.shape)), np.float32)

    def classify(block: Block) -> None:
        box = image.box(block)
        context = tiles.at(*image.centres(box)) if weight else np.empty(0)
        found = with_tiles(classifier.logits(image, block), context, weight)
        _put(probabilities, found, box, pool, pool)
        _put(strangeness, classifier.strangeness(image, block)[None], box, coarser, coarser // 4)

    def snapshot() -> FineMap:
        strange = Field(strangeness, image.step * coarser) if weight < 0.5 else None
        field = Field(probabilities.copy(), step)
        if strange and raster_grid(grades.grid).step == 1:
            field = GuidedField.of(
                field, cache.memo(f"guide {cube.key}", lambda: _brightness(cube))
            )
        return FineMap.of(grades, field, strange)

    def panel(block: Block) -> Block:
        return block[0] // _PANEL, block[1] // _PANEL

    blocks = sorted(image.tissue_blocks(), key=panel)
    waiting = {key: list(group) for key, group in groupby(blocks, panel)}
    done, due = 0, 0.0
    if blocks:
        image.reference()
    while waiting:
        seen = (
            {panel(block) for block in image.blocks_under(box)}
            if first and (box := first())
            else set()
        )
        urgent = [key for key in waiting if key in seen]
        some = waiting.pop(next(iter(urgent or waiting)))
        needed = dict.fromkeys(other for block in some for other in image.neighbours(block))
        with single_threaded_algebra():
            for _ in parallel_map(image.maps, needed):
                progress("Making the fine map", done, len(blocks))
            done += len(list(parallel_map(classify, some)))
        is_due = len(urgent) == 1 or time.monotonic() > (
            due := due or time.monotonic() + _SHOW_EVERY
        )
        if first and waiting and is_due:
            yield snapshot()
            due = time.monotonic() + _SHOW_EVERY
    yield snapshot()


def _brightness(cube: Cube) -> np.ndarray:
    """The green of the image in colour, where both stains absorb, in standard deviations."""
    green = colour_view(cube)[:, :][..., 1].astype(np.float32)
    return (green - green.mean()) / (green.std() + np.float32(1e-6))


def _put(target: np.ndarray, values: np.ndarray, box: Box, cells: int, pool: int) -> None:
    """Average `pool` × `pool` values into each place of `target`, which are `cells` wide."""
    for axis in (1, 2) if pool > 1 else ():
        starts = np.arange(0, values.shape[axis], pool)
        counts = np.diff(starts, append=values.shape[axis]).reshape(-1, *[1] * (2 - axis))
        values = np.add.reduceat(values, starts, axis) / counts
    top, left = box.y // cells, box.x // cells
    target[:, top : top + values.shape[1], left : left + values.shape[2]] = values
