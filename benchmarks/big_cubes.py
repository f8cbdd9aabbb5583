"""Cubes of any size and band count, made by repeating the real bladder cube."""

import itertools
import math
from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from timing import DATA

import napari_mmlbp as mm
from napari_mmlbp.core.files import replacing

TILE = 128
CHUNK = 256
PERIOD = 512, 768


@cache
def tissue(bands: int = 16) -> np.ndarray:
    """`(band, 512, 768)` uint16, from 500 to 650 nm; other than 16 bands are interpolated."""
    real = mm.read_cube(DATA / "bladder" / "bladder.ome.tif").data[12:28, : PERIOD[0], : PERIOD[1]]
    lower, share = np.divmod(np.linspace(0, 15, bands), 1)
    mixed = (
        real[band] * (1 - part) + real[min(band + 1, 15)] * part
        for band, part in zip(lower.astype(int), share, strict=True)
    )
    return np.stack([plane.astype(np.uint16) for plane in mixed])


def glass(bands: int = 16) -> np.ndarray:
    white = tissue(bands).max(axis=(1, 2), keepdims=True) * 0.9
    return (white * np.random.default_rng(0).normal(1, 0.005, (bands, *PERIOD))).astype(np.uint16)


def wavelengths(bands: int) -> list[float]:
    return np.linspace(500, 650, bands).round(3).tolist()


def envi(path: Path, pixels: np.ndarray, side: int) -> Path:
    """A square ENVI bil cube, unless it is there already."""
    if not path.exists():
        rows = np.tile(pixels, (1, 1, math.ceil(side / pixels.shape[2])))[:, :, :side]
        rows = np.ascontiguousarray(rows.transpose(1, 0, 2), "<u2")
        with path.with_suffix(".raw").open("wb") as raw:
            for y in range(0, side, len(rows)):
                raw.write(rows[: side - y].data)
        path.write_text(
            f"ENVI\nsamples = {side}\nlines = {side}\nbands = {len(pixels)}\ndata type = 12\n"
            "interleave = bil\nbyte order = 0\nwavelength units = nm\n"
            f"wavelength = {{{', '.join(map(str, wavelengths(len(pixels))))}}}\n"
        )
    return path


def ome_tiff(path: Path, pixels: np.ndarray, side: int) -> Path:
    """A square, tiled, deflated OME-TIFF, unless it is there already."""

    @cache
    def chunk(band: int, y: int, x: int) -> bytes:
        return imagecodecs.deflate_encode(pixels[band, y : y + CHUNK, x : x + CHUNK].tobytes())

    if not path.exists():
        starts = range(0, side, CHUNK)
        places = itertools.product(range(len(pixels)), starts, starts)
        with replacing(path) as scratch:
            tifffile.imwrite(
                scratch,
                (chunk(band, y % PERIOD[0], x % PERIOD[1]) for band, y, x in places),
                shape=(len(pixels), side, side),
                dtype=np.uint16,
                tile=(CHUNK, CHUNK),
                compression="zlib",
                photometric="minisblack",
                bigtiff=True,
                ome=True,
                metadata={
                    "axes": "CYX",
                    "Channel": {"EmissionWavelength": wavelengths(len(pixels))},
                },
            )
    return path


def label_at(y: int, x: int) -> str:
    """Made-up classes, by the darkness of the tile at a position. They serve timing only."""
    band = tissue()[5]
    tile = band.take(range(y, y + TILE, 8), 0, mode="wrap").take(
        range(x, x + TILE, 8), 1, mode="wrap"
    )
    return "dark" if tile.mean() < _mean_light() else "pale"


@cache
def _mean_light() -> float:
    return float(tissue()[5].mean())


def tile_files(folder: Path, count: int, bands: int = 16) -> Path:
    """A manifest of `count` different tiles, each an OME-TIFF of its own, from ten cases."""
    from napari_mmlbp.io.images.ome_writer import write_ome_tiff

    manifest = folder / "manifest.csv"
    if not manifest.exists():
        folder.mkdir(exist_ok=True)
        corners = np.random.default_rng(0).integers(0, np.subtract(PERIOD, TILE), (count, 2))
        lines = ["path,label,case"]
        for number, (y, x) in enumerate(corners):
            cube = mm.Cube(tissue(bands)[:, y : y + TILE, x : x + TILE], wavelengths(bands))
            write_ome_tiff(folder / f"{number}.ome.tif", cube, compress=False, staged=True)
            lines.append(f"{number}.ome.tif,{label_at(y, x)},{number % 10}")
        manifest.write_text("\n".join(lines))
    return manifest
