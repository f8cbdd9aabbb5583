"""The order in which windows are read, so that each part of a file is decoded once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from napari_mmlbp.cube import Cube
from napari_mmlbp.formats.lazy import chunks_of
from napari_mmlbp.tiles import Box, Grid

TASK_TILES = 64
"""About how many tiles are graded in one go."""
_BLOCK_BYTES = 32 * 2**20
_BLOCK_SIDE_TILES = 4


def block_shape(cube: Cube, side: int, tiles: int = _BLOCK_SIDE_TILES) -> tuple[int, int]:
    """The pixels that one read spans: at most `tiles` squared windows, in whole storage chunks."""
    fitting = int(np.sqrt(_BLOCK_BYTES / (cube.bands * cube.data.dtype.itemsize)) // side)
    tiles = min(max(fitting, 1), tiles)
    _, height, width = chunks_of(cube.data)
    if width == cube.width and height <= side:  # stored in rows, so go along them
        return side, side * tiles**2
    extent = side * tiles
    height, width = (extent // n * n if n <= extent else extent for n in (height, width))
    return height, width


def blocks(cube: Cube, windows: Sequence[Box], tiles: int = _BLOCK_SIDE_TILES) -> list[list[int]]:
    """Indices into `windows`, grouped by block, in reading order."""
    if len(windows) == 1:
        return [[0]]
    height, width = block_shape(cube, max(windows[0][2:]), tiles)
    return _grouped((window.y // height, window.x // width) for window in windows)


def grid_tasks(cube: Cube, grid: Grid) -> Iterator[list[int]]:
    """The cells of `grid` in runs of whole blocks, without ever listing them all.

    The runs depend on the cube alone, so that every machine does the very same sums.
    """
    if len(grid) == 1:
        yield [0]
        return
    height, width = block_shape(cube, max(grid.window(0)[2:]))
    down, across = grid.shape
    enough = min(TASK_TILES, len(grid) // 16)
    columns = _grouped(grid.window(column).x // width for column in range(across))
    cells: list[int] = []
    for rows in _grouped(grid.window(row * across).y // height for row in range(down)):
        for block in columns:
            cells += [row * across + column for row in rows for column in block]
            if len(cells) >= enough:
                yield cells
                cells = []
    if cells:
        yield cells


def _grouped(places: Iterable[int | tuple[int, int]]) -> list[list[int]]:
    grouped = defaultdict(list)
    for index, place in enumerate(places):
        grouped[place].append(index)
    return [grouped[place] for place in sorted(grouped)]
