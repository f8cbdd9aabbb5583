"""The order in which windows are read, so that each part of a file is decoded once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from math import isqrt
from typing import NamedTuple

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.grid import Box, Grid
from napari_mmlbp.io.lazy import CACHE_BYTES, chunks_of

TASK_TILES = 64
"""About how many tiles are graded in one go."""
_FEWEST_TASKS = 16
_BLOCK_BYTES = 32 * 2**20
_BLOCK_SIDE_TILES = 4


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


def grid_tasks(cube: Cube, grid: Grid) -> Iterator[list[int]]:
    """The cells of `grid` in runs of whole blocks, without ever listing them all.

    The runs depend on the cube alone, so that every machine does the very same sums.
    """
    enough = min(TASK_TILES, len(grid) // _FEWEST_TASKS)
    cells: list[int] = []
    for block in _grid_blocks(cube, grid) if len(grid) > 1 else [[0]]:
        cells += block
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


def _grouped(places: Iterable[tuple[int, ...]]) -> dict[tuple[int, ...], list[int]]:
    grouped = defaultdict(list)
    for index, place in enumerate(places):
        grouped[place].append(index)
    return dict(sorted(grouped.items()))
