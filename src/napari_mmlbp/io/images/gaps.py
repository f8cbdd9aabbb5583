"""Damaged parts of an image: finding them, and reading around them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np

from napari_mmlbp.core.cube import Cube, Pixels
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress, no_progress, parallel_map
from napari_mmlbp.io.lazy import Computed, chunks_of, pieces, window
from napari_mmlbp.io.limits import ReaderError

MOST_GAPS = 1000


def find_gaps(cube: Cube, progress: Progress = no_progress) -> tuple[Box, ...] | None:
    """Read every tile of a cube, and give the boxes of those that are damaged.

    Returns
    -------
    tuple of Box, or None
        Empty if only the pyramid's coarser levels are damaged. None if nothing is, or if the file
        is past saving: all of its tiles are damaged, or more than `MOST_GAPS`.
    """
    gaps = tuple(islice(_damaged(cube.data, progress), MOST_GAPS + 1))
    if len(gaps) > MOST_GAPS or sum(g.height * g.width for g in gaps) == cube.height * cube.width:
        return None
    return gaps if gaps or any(any(_damaged(each, progress)) for each in cube.levels) else None


def _damaged(pixels: Pixels, progress: Progress) -> Iterator[Box]:
    (_, height, width), (_, tall, wide) = pixels.shape, chunks_of(pixels)
    boxes = [
        Box(y, x, min(tall, height - y), min(wide, width - x))
        for y, x in product(range(0, height, tall), range(0, width, wide))
    ]

    def is_damaged(box: Box) -> bool:
        try:
            pixels[:, box.rows, box.columns]
        except ReaderError:
            raise
        except InputError:
            return True
        return False

    for done, (box, bad) in enumerate(zip(boxes, parallel_map(is_damaged, boxes), strict=True), 1):
        progress("Looking for damaged tiles", done, len(boxes))
        if bad:
            yield box


def with_gaps(cube: Cube, gaps: Sequence[Box]) -> Cube:
    """The cube with the `gaps` of `find_gaps` read as unscanned, and without its pyramid."""
    pixels, corners = cube.data, {(gap.y, gap.x) for gap in gaps}
    _, tall, wide = chunks_of(pixels)
    blank = np.nan if pixels.dtype.kind == "f" else 0

    def compute(bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        out = np.full((len(bands), len(rows), len(columns)), blank, pixels.dtype)
        parts = product(pieces(rows, tall, cube.height), pieces(columns, wide, cube.width))
        for (down, _, to_rows), (across, _, to_columns) in parts:
            if (down.start, across.start) not in corners:
                part = window(pixels, bands, rows[to_rows], columns[to_columns])
                out[:, to_rows, to_columns] = part
        return out

    return replace(cube, data=Computed(pixels, cube.bands, pixels.dtype, compute), levels=())
