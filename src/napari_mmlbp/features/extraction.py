"""From the pixels of one window to one row of features.

Rows for many windows: each part of a file read once, on every core, through the cache.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache as remembered
from functools import cached_property, partial

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import (
    Progress,
    no_progress,
    parallel_map,
    single_threaded_algebra,
)
from napari_mmlbp.features import quality
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.handle import Handle
from napari_mmlbp.features.input_spec import Band, InputSpec
from napari_mmlbp.features.reading_order import TASK_TILES, blocks
from napari_mmlbp.features.tileset import Image, TileSet
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.learn.families.family import Block, Patch
from napari_mmlbp.learn.recipes import FeatureSpec, Recipe
from napari_mmlbp.model.stack import BaseLearnerPlan

FORMAT_VERSION = 1
"""Of the model file, and with it of what every feature means. Cached rows depend on it."""
_LAST_VISIBLE_NM = 750


@dataclass(frozen=True)
class Extractor:
    """A row is a tile's vital signs, then the features of each member in turn."""

    recipe: Recipe
    intake: InputSpec

    @cached_property
    def key(self) -> str:
        """Equal for extractors that give equal rows."""
        text = f"{FORMAT_VERSION}{self.recipe.model_dump_json()}{self.intake.model_dump_json()}"
        return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()

    @cached_property
    def _blocks(self) -> list[tuple[FeatureSpec, Block]]:
        return [
            (ingredient, block._replace(member=block.member + self._range_name(bands)))
            for bands in self.intake.ranges
            for ingredient in self.recipe.ingredients
            for block in ingredient.family.blocks([b.label for b in bands], self.intake.tile_size)
        ]

    def _range_name(self, bands: tuple[Band, ...]) -> str:
        if len(self.intake.ranges) == 1:
            return ""
        infrared = [(other[0].nm or 0) > _LAST_VISIBLE_NM for other in self.intake.ranges]
        if infrared == [False, True]:
            return ", visible" if bands == self.intake.ranges[0] else ", infrared"
        return f", from {bands[0].label}"

    @property
    def members(self) -> tuple[str, ...]:
        return tuple(block.member for _, block in self._blocks)

    @cached_property
    def names(self) -> list[str]:
        """A name for each column of a row."""
        named = [f"{block.member}: {name}" for _, block in self._blocks for name in block.features]
        return [*quality.NAMES, *named]

    @property
    def plans(self) -> list[BaseLearnerPlan]:
        ends = np.cumsum([len(quality.NAMES)] + [len(block.features) for _, block in self._blocks])
        return [
            BaseLearnerPlan(np.arange(start, end), ingredient.learner, ingredient.cost)
            for (ingredient, _), start, end in zip(self._blocks, ends, ends[1:], strict=False)
        ]

    @cached_property
    def _spans(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """Each range's lows, highs and wavelengths."""
        known = self.intake.wavelengths is not None
        columns = (np.array([(b.low, b.high, b.nm or 0) for b in r]).T for r in self.intake.ranges)
        return [(low, high, nm if known else None) for low, high, nm in columns]

    @single_threaded_algebra()
    def row(self, values: np.ndarray, side: int, nodata: float | None = None) -> np.ndarray:
        """The row of a window that holds the intake's bands, where `side` pixels make a tile."""
        shown = np.prod(np.minimum(values.shape[1:], side)) / side**2
        values, missing = quality.fill_missing(values, nodata)
        values = self.intake.resampled(values, side)
        parts = [quality.quality(values, 1 - shown * (1 - missing))]
        for low, high, nm in self._spans:
            patch, values = Patch(values[: len(low)], low, high, nm), values[len(low) :]
            parts += [item.family.describe(patch).ravel() for item in self.recipe.ingredients]
        row = np.concatenate(parts, dtype=np.float32)
        if not np.isfinite(row).all():
            raise InputError("A tile holds values too large to be light. Is a no-data value unset?")
        return row


Mapper = Callable[[Callable, Iterable], Iterator]
"""An ordered `map`: `jobs.parallel_map` on this machine, or one that uses a cluster."""

_LOOKUPS = 1024
_FEWEST_TASKS = 32


@dataclass(frozen=True, eq=False)
class _Batch:
    """Windows of one image that lie close together, by their places among all those asked for."""

    image: ImageRef | Handle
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
        yield _Batch(image if isinstance(image, ImageRef) else Handle(image), windows)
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
