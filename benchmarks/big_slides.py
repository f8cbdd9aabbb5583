"""Synthetic Aperio slides of any size, made by repeating a mosaic of real colon tiles.

Run `python benchmarks/big_slides.py OUT.svs SIDE` to write one.
"""

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from timing import DATA

TILE = 256
PERIOD = 4096
"""The tissue repeats after this many pixels."""
COLON_PIXEL_SIZE = 1.4
"""In µm: the starter model's estimate for the colon tiles."""
QUALITY = 80
_GLASS = 243
_FRAGMENTS = 2  # along each side


def slide(
    path: Path,
    side: int,
    pixel_size: float = 0.25,
    tissue: float = 0.3,
    downsamples: Sequence[int] = (1, 4, 16, 32),
) -> Path:
    """Write a square JPEG pyramid, unless it is there already. 50,000 pixels take seconds.

    Parameters
    ----------
    path : Path
        Ending in `.svs`.
    side : int
        In pixels.
    pixel_size : float
        In µm. The colon tiles are enlarged to it.
    tissue : float
        The share of the slide that is tissue: four round fragments on glass.
    downsamples : sequence of int
        Of each level; powers of two.
    """
    if not path.exists():
        period, is_tissue = _period(pixel_size), _fragments(math.ceil(side / TILE), tissue)
        levels = [(side // by, _tiles(period, is_tissue, side // by, by)) for by in downsamples]
        write_pyramid(path, levels, pixel_size)
    return path


def write_pyramid(
    path: Path, levels: Sequence[tuple[int, Iterator[bytes]]], pixel_size: float
) -> None:
    """Write an SVS file from each square level's side and its `encoded` tiles, row by row."""
    description = f"Aperio Image Library (synthetic)\n|MPP = {pixel_size}"
    scratch = path.with_suffix(".part")
    with tifffile.TiffWriter(scratch, bigtiff=True) as tiff:
        for number, (side, tiles) in enumerate(levels):
            tiff.write(
                tiles,
                shape=(side, side, 3),
                dtype=np.uint8,
                tile=(TILE, TILE),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                description=description,
                metadata=None,
            )
            if not number:  # Aperio's second picture is a thumbnail
                thumbnail = np.full((64, 64, 3), _GLASS, np.uint8)
                tiff.write(thumbnail, description=description, metadata=None)
    scratch.replace(path)


def encoded(tile: np.ndarray) -> bytes:
    """A `(y, x, 3)` tile as JPEG."""
    return bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(tile), QUALITY, subsampling="420"))


def _period(pixel_size: float) -> Image.Image:
    """Carcinoma above benign tissue."""
    tile = round(224 * COLON_PIXEL_SIZE / pixel_size)
    period, starts = Image.new("RGB", (PERIOD, PERIOD)), range(0, PERIOD, tile)
    files = {name: sorted((DATA / "colon-grades" / name).iterdir()) for name in ("Ca", "BH")}
    for number, (y, x) in enumerate(itertools.product(starts, starts)):
        own = files["Ca" if 2 * y < PERIOD else "BH"]
        with Image.open(own[7 * number % len(own)]) as picture:
            period.paste(picture.resize((tile, tile), Image.Resampling.BICUBIC), (x, y))
    return period


def _fragments(count: int, share: float) -> np.ndarray:
    """Which of `count` × `count` tiles of the finest level are tissue."""
    from_centre = ((np.arange(count) + 0.5) * _FRAGMENTS / count % 1 - 0.5) ** 2
    distances = np.add.outer(from_centre, from_centre)
    return distances <= np.quantile(distances, share)


def _tiles(period: Image.Image, is_tissue: np.ndarray, side: int, by: int) -> Iterator[bytes]:
    pixels, is_tissue = np.asarray(period.reduce(by)), np.pad(is_tissue, (0, by))
    glass = np.random.default_rng(0).normal(_GLASS, 2 / by, (TILE, TILE, 1)).round().astype("u1")

    @cache
    def tile(y: int, x: int, shown: bytes) -> bytes:
        mask = np.frombuffer(shown, bool).reshape(by, by, 1)
        rows, columns = (np.arange(start, start + TILE) % len(pixels) for start in (y, x))
        mask = mask.repeat(TILE // by, 0).repeat(TILE // by, 1)
        return encoded(np.where(mask, pixels.take(rows, 0).take(columns, 1), glass))

    for row, column in itertools.product(range(math.ceil(side / TILE)), repeat=2):
        shown = is_tissue[row * by : (row + 1) * by, column * by : (column + 1) * by]
        y, x = (place * TILE % len(pixels) * shown.any() for place in (row, column))
        yield tile(y, x, shown.tobytes())


if __name__ == "__main__":
    slide(Path(sys.argv[1]), int(sys.argv[2]))
