"""Feature extraction: from windows of images to the rows of a `FeatureTable`.

Windows are read from the pyramid level that fits the model, in an order that decodes each part of
a file once, and measured on every core.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import groupby
from math import isqrt
from typing import NamedTuple

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box, Grid
from napari_mmlbp.core.jobs import (
    Progress,
    no_progress,
    parallel_map,
    single_threaded_algebra,
)
from napari_mmlbp.features import quality
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.input_spec import SAME_PIXEL_SIZE, Band, InputSpec
from napari_mmlbp.features.instruments import model_bands
from napari_mmlbp.features.profile import Profile
from napari_mmlbp.features.tileset import TileSet
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.lazy import CACHE_BYTES, chunks_of
from napari_mmlbp.learn.families.family import Block, Patch
from napari_mmlbp.learn.recipes import BaseLearnerPlan, FeatureSpec, Recipe

TASK_TILES = 64
"""About how many tiles are graded in one go."""
_FEWEST_TASKS = 8
_BLOCK_BYTES = 32 * 2**20
_BLOCK_SIDE_TILES = 4

_FEATURES_VERSION = 1
"""Of what every feature means. Cached rows and model ids depend on it."""
READING_VERSION = 2
"""Of which pixels are read for a tile. Cached rows and resumed runs depend on it."""
_NOT_OF_ROWS = {"learned_at", "pixel_size_is_estimate", "profile"}
_LAST_VISIBLE_NM = 750
Mapper = Callable[[Callable, Iterable], Iterator]
"""An ordered `map`: `jobs.parallel_map` on this machine, or one that uses a cluster."""
Batch = tuple[ImageRef, dict[int, Box]]
"""Windows of one image that lie close together, by their places among all those asked for."""
_LOOKUPS = 1024
_FEWEST_MEASURING_TASKS = 32


class _Layout(NamedTuple):
    """Blocks are read row by row within a panel, and panel by panel.

    A window may reach into the chunks below its block. A panel is narrow enough for those to
    be still in the readers' cache when their own row comes.
    """

    height: int
    width: int
    panel: int
    """In blocks."""


def _layout(cube: Cube, side: int) -> _Layout:
    pixel = cube.bands * cube.data.dtype.itemsize
    tiles = min(max(isqrt(_BLOCK_BYTES // pixel) // side, 1), _BLOCK_SIDE_TILES)
    _, *chunk = chunks_of(cube.data)
    if chunk[1] == cube.width:  # stored in rows, so go along them
        return _Layout(side, side * tiles**2, cube.width)
    if chunk == [cube.height, 1]:  # stored in columns, as MATLAB does
        return _Layout(side * tiles**2, side, 1)
    extent = side * tiles
    height, width = (extent // n * n if n <= extent else extent for n in chunk)
    unit = max(chunk[1], width)
    fitting = CACHE_BYTES // (3 * max(height, chunk[0]) * unit * pixel)
    return _Layout(height, width, max(fitting, 1) * unit // width)


def blocks(cube: Cube, windows: Sequence[Box]) -> list[list[int]]:
    """Indices into `windows`, in groups that one read can serve, in reading order."""
    height, width, panel = _layout(cube, max(windows[0][2:]))
    places = ((w.x // width // panel, w.y // height, w.x // width) for w in windows)
    return list(_grouped(places).values())


def grid_tasks(cube: Cube, grid: Grid, wanted: np.ndarray | None = None) -> Iterator[list[int]]:
    """The cells of `grid`, or those where `wanted` is true, in runs of whole blocks.

    The runs do not depend on the machine, so that every one does the very same sums.
    """
    is_wanted = [True] * len(grid) if wanted is None else wanted.tolist()
    enough = min(TASK_TILES, max(sum(is_wanted) // _FEWEST_TASKS, 1))
    cells: list[int] = []
    for block in _grid_blocks(cube, grid) if len(grid) > 1 else [[0]]:
        cells += (cell for cell in block if is_wanted[cell])
        if len(cells) >= enough:
            yield cells
            cells = []
    if cells:
        yield cells


def _grid_blocks(cube: Cube, grid: Grid) -> Iterator[list[int]]:
    height, width, panel = _layout(cube, max(grid.window(0)[2:]))
    down, across = grid.shape
    by_row = _grouped((grid.window(row * across).y // height,) for row in range(down))
    by_column = _grouped((grid.window(column).x // width,) for column in range(across))
    for _, places in groupby(by_column, lambda place: place[0] // panel):
        within = [by_column[place] for place in places]
        for rows in by_row.values():
            for columns in within:
                yield [row * across + column for row in rows for column in columns]


def read_windows(cube: Cube, windows: list[Box], bands: list[int]) -> Iterator[np.ndarray]:
    """Each window's values, from one read where the windows fill most of their surroundings."""
    around = _around(cube, windows)
    if around.height * around.width > 2 * sum(w.height * w.width for w in windows):
        return (cube.read(window, bands) for window in windows)
    block = cube.read(around, bands)
    inside = (window._replace(y=window.y - around.y, x=window.x - around.x) for window in windows)
    return (block[:, box.rows, box.columns] for box in inside)


def _around(cube: Cube, windows: list[Box]) -> Box:
    y, x = min(w.y for w in windows), min(w.x for w in windows)
    bottom, right = max(w.rows.stop for w in windows), max(w.columns.stop for w in windows)
    if min(y, x) < 0 or bottom > cube.height or right > cube.width:
        raise InputError(f"{cube.name}: a tile lies outside the image.")
    return Box(y, x, bottom - y, right - x)


class TilePixels(NamedTuple):
    """A window in the bands of a model. These are the parameters of `FeatureExtractor.row`."""

    values: np.ndarray
    side: int
    nodata: float | None


def read_tile_pixels(spec: InputSpec, cube: Cube, windows: list[Box]) -> Iterator[TilePixels]:
    """Read windows that lie close together, each from the coarsest level that a model can use.

    That is the coarsest level of the pyramid in which a tile has as many pixels as the model's.

    Parameters
    ----------
    spec : InputSpec
    cube : Cube
    windows : list of Box
        In the cube's full resolution.

    Raises
    ------
    InputError
        If the cube cannot be read, does not fit `spec`, or does not hold a window.
    """
    cube, bands, _ = model_bands(spec, cube)
    _around(cube, windows)
    for side, alike in groupby(windows, partial(spec.side_in, cube)):
        level = cube.level(SAME_PIXEL_SIZE * side / spec.tile_size)
        boxes = list(alike)
        if level is not cube:
            reduction = max(cube.height, cube.width) / max(level.height, level.width)
            reduced = max(round(side / reduction), spec.tile_size)
            boxes = [_in_level(box, cube, level, reduced / side) for box in boxes]
            side = reduced
        for values in read_windows(level, boxes, bands):
            yield TilePixels(values, side, cube.nodata)


def _in_level(window: Box, cube: Cube, level: Cube, zoom: float) -> Box:
    """The box of a level that has the window's centre, and `zoom` times its sides."""

    def span(start: int, length: int, full: int, reduced: int) -> tuple[int, int]:
        kept = min(max(round(length * zoom), 1), reduced)
        first = round((start + length / 2) * reduced / full - kept / 2)
        return min(max(first, 0), reduced - kept), kept

    y, height = span(window.y, window.height, cube.height, level.height)
    x, width = span(window.x, window.width, cube.width, level.width)
    return Box(y, x, height, width)


def read_batches(image: ImageRef, windows: dict[int, Box]) -> Iterator[Batch]:
    """Numbered windows of one image, in groups that one read can serve."""
    if len(windows) == 1:  # a tile that is a file of its own is opened by whoever reads it
        yield image, windows
        return
    image, numbered = image.held_open(), list(windows.items())
    for block in blocks(image.open(), list(windows.values())):
        yield image, dict(numbered[index] for index in block)


def _grouped(places: Iterable[tuple[int, ...]]) -> dict[tuple[int, ...], list[int]]:
    grouped = defaultdict(list)
    for index, place in enumerate(places):
        grouped[place].append(index)
    return dict(sorted(grouped.items()))


@dataclass(frozen=True)
class FeatureExtractor:
    """Turns a tile into a row: its quality measures, then the features of each member in turn."""

    recipe: Recipe
    input_spec: InputSpec

    @cached_property
    def key(self) -> str:
        """Equal for extractors that give equal rows."""
        recipe = self.recipe.model_dump_json(by_alias=True)
        spec = self.input_spec.model_dump_json(exclude=_NOT_OF_ROWS, exclude_defaults=True)
        text = f"{_FEATURES_VERSION}{recipe}{spec}"
        return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()

    def with_window(self, cube: Cube, side: int) -> "FeatureExtractor":
        """The extractor that makes one tile of `side` pixels of `cube`."""
        spec = self.input_spec.with_window(cube, side)
        return self if spec is self.input_spec else _extractor_for(self.recipe, spec)

    def with_profile(self, profile: Profile) -> "FeatureExtractor":
        """An extractor that gives the same rows, and carries `profile` into a model."""
        spec = self.input_spec.model_copy(update={"profile": profile.encoded()})
        return FeatureExtractor(self.recipe, spec)

    def cache_keys(self, image: ImageRef, windows: Iterable[Box]) -> Iterator[str]:
        """The key of each window's row in a `FeatureCache`."""
        prefix = f"{self.key} {READING_VERSION} {image.key}"
        return (f"{prefix} {box.y} {box.x} {box.height} {box.width}" for box in windows)

    @cached_property
    def _blocks(self) -> list[tuple[FeatureSpec, Block]]:
        return [
            (spec, block._replace(member=block.member + self._range_name(bands)))
            for bands in self.input_spec.ranges
            for spec in self.recipe.features
            for block in spec.family.blocks([b.label for b in bands], self.input_spec.tile_size)
        ]

    def _range_name(self, bands: tuple[Band, ...]) -> str:
        if len(self.input_spec.ranges) == 1:
            return ""
        infrared = [(other[0].nm or 0) > _LAST_VISIBLE_NM for other in self.input_spec.ranges]
        if infrared == [False, True]:
            return ", visible" if bands == self.input_spec.ranges[0] else ", infrared"
        return f", from {bands[0].label}"

    @property
    def members(self) -> tuple[str, ...]:
        """The name of each base learner that the recipe gives for these bands."""
        return tuple(block.member for _, block in self._blocks)

    @cached_property
    def names(self) -> list[str]:
        """A name for each column of a row."""
        named = [f"{block.member}: {name}" for _, block in self._blocks for name in block.features]
        return [*quality.NAMES, *named]

    @property
    def plans(self) -> list[BaseLearnerPlan]:
        """Each member's columns and learner."""
        ends = np.cumsum([len(quality.NAMES)] + [len(block.features) for _, block in self._blocks])
        return [
            BaseLearnerPlan(np.arange(start, end), spec.learner, spec.cost)
            for (spec, _), start, end in zip(self._blocks, ends, ends[1:], strict=False)
        ]

    @cached_property
    def _spans(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """Each range's lows, highs and wavelengths."""
        known = self.input_spec.wavelengths is not None
        columns = (
            np.array([(b.low, b.high, b.nm or 0) for b in r]).T for r in self.input_spec.ranges
        )
        return [(low, high, nm if known else None) for low, high, nm in columns]

    @single_threaded_algebra()
    def row(self, values: np.ndarray, side: int, nodata: float | None = None) -> np.ndarray:
        """The float32 features of one window.

        Parameters
        ----------
        values : ndarray, shape (band, y, x)
            The bands of `input_spec`, in its order.
        side : int
            How many of these pixels make the side of a tile.
        nodata : float, optional
            The value that marks a missing pixel; NaN always does.

        Raises
        ------
        InputError
            If the values are so large that a feature is not finite.
        """
        shown = np.prod(np.minimum(values.shape[1:], side)) / side**2
        values, missing = quality.fill_missing(values, nodata)
        values = self.input_spec.resampled(values, side)
        parts = [quality.quality(values, 1 - shown * (1 - missing))]
        for low, high, nm in self._spans:
            patch, values = Patch(values[: len(low)], low, high, nm), values[len(low) :]
            parts += [item.family.describe(patch).ravel() for item in self.recipe.features]
        row = np.concatenate(parts, dtype=np.float32)
        if not np.isfinite(row).all():
            raise InputError("A tile holds values too large to be light. Is a no-data value unset?")
        return row


_extractor_for = lru_cache(maxsize=32)(FeatureExtractor)  # naming its columns takes milliseconds


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """All that fitting needs: rows of features, with their labels, cases and places.

    Attributes
    ----------
    extractor : FeatureExtractor
        What gave the rows; it names the columns.
    tiles : TileSet
        Each row's label, case and place.
    rows : ndarray of float32, shape (tile, column)
    copies : ndarray of int, shape (tile,), optional
        Equal for tiles with the same pixels, as `find_copies` numbers them.
    """

    extractor: FeatureExtractor
    tiles: TileSet
    rows: np.ndarray
    copies: np.ndarray | None = None

    def subset(self, indices: np.ndarray) -> "FeatureTable":
        """The table of the tiles with these indices."""
        copies = None if self.copies is None else self.copies[indices]
        return FeatureTable(self.extractor, self.tiles.subset(indices), self.rows[indices], copies)


def extract_tiles(
    extractor: FeatureExtractor,
    tiles: TileSet,
    cache: FeatureCache | None = None,
    progress: Progress = no_progress,
    mapper: Mapper | None = None,
) -> FeatureTable:
    """The feature table of `tiles`. The other parameters and the errors are those of `extract`.

    The table's extractor has the `Profile` of these tiles, unless `extractor` has one already.
    """
    windows = {
        image: {index: tiles.tiles[index].box for index in indices}
        for image, indices in tiles.by_image.items()
    }
    rows = extract(extractor, windows, cache, progress, mapper)
    if len(tiles.classes) > 1 and not extractor.input_spec.profile:
        extractor = extractor.with_profile(Profile.of(rows, tiles.truth))
    return FeatureTable(extractor, tiles, rows)


def extract(
    extractor: FeatureExtractor,
    windows: dict[ImageRef, dict[int, Box]],
    cache: FeatureCache | None = None,
    progress: Progress = no_progress,
    mapper: Mapper | None = None,
) -> np.ndarray:
    """Measure windows of images, reading each part of a file once.

    Parameters
    ----------
    extractor : FeatureExtractor
    windows : dict
        For each image, its windows by their row numbers, which together count from 0.
    cache : FeatureCache, optional
        Rows that it holds are not measured again, and new ones are added.
    progress : Progress, optional
    mapper : Mapper, optional
        By default, every core of this machine.

    Returns
    -------
    ndarray of float32, shape (window, column)

    Raises
    ------
    InputError
        If an image cannot be read, does not fit the extractor, or does not hold its window.
    """
    rows = np.zeros((sum(map(len, windows.values())), len(extractor.names)), np.float32)
    keys: dict[int, str] = {}
    is_known = np.zeros(len(rows), bool)
    if cache:
        for image, boxes in windows.items():
            keys.update(zip(boxes, extractor.cache_keys(image, boxes.values()), strict=True))
        for start in range(0, len(rows), _LOOKUPS):
            some = range(len(rows))[start : start + _LOOKUPS]
            for number, row in zip(some, cache.get([keys[n] for n in some]), strict=True):
                if row is not None and len(row) == rows.shape[1]:
                    rows[number], is_known[number] = row, True
    if not (total := int(np.count_nonzero(~is_known))):
        return rows
    batches = (
        batch
        for image, boxes in windows.items()
        if (wanted := {number: box for number, box in boxes.items() if not is_known[number]})
        for batch in read_batches(image, wanted)
    )
    tasks, done = _tasks(batches, min(TASK_TILES, total // _FEWEST_MEASURING_TASKS)), 0
    for found in (mapper or parallel_map)(partial(_measure, extractor), tasks):
        for number, row in found.items():
            rows[number] = row
        if cache:
            cache.put({keys[number]: row for number, row in found.items()})
        progress("Measuring texture", done := done + len(found), total)
    return rows


def _tasks(batches: Iterable[Batch], enough: int) -> Iterator[list[Batch]]:
    task, size = [], 0
    for batch in batches:
        task.append(batch)
        if (size := size + len(batch[1])) >= enough:
            yield task
            task, size = [], 0
    if task:
        yield task


@single_threaded_algebra()  # once for the task, which makes it free for each row
def _measure(extractor: FeatureExtractor, task: list[Batch]) -> dict[int, np.ndarray]:
    rows = {}
    for image, windows in task:
        cube = image.open()
        tiles = read_tile_pixels(extractor.input_spec, cube, list(windows.values()))
        for number, pixels in zip(windows, tiles, strict=True):
            try:
                rows[number] = extractor.row(*pixels)
            except InputError as error:
                raise InputError(f"{cube.name}: {error}") from error
    return rows
