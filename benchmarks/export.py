"""Exporting labelled tiles, beside a bare tifffile loop that writes the same tiles.

Run `python benchmarks/export.py`; `--large` adds 10,000 tiles of 128 pixels (5 GB of disk).
"""

import shutil
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import shapely
import tifffile
from timing import duration, table

from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.export.tiles import export_tiles
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.project.project import Project

WAVELENGTHS = list(range(500, 651, 10))
COLUMNS = 50
METADATA = {
    "axes": "CYX",
    "PhysicalSizeX": 0.5,
    "PhysicalSizeY": 0.5,
    "Channel": {
        "Name": [f"{nm} nm" for nm in WAVELENGTHS],
        "EmissionWavelength": WAVELENGTHS,
        "EmissionWavelengthUnit": ["nm"] * len(WAVELENGTHS),
    },
}


def make_project(folder: Path, count: int, size: int) -> Project:
    """One 16-band cube of noise, all of it labelled."""
    shape = len(WAVELENGTHS), count // COLUMNS * size, COLUMNS * size
    pixels = tifffile.memmap(folder / "cube.ome.tif", shape=shape, dtype="u2", metadata=METADATA)
    pixels[:] = np.random.default_rng(0).integers(0, 4096, shape[1:], "u2")
    pixels.flush()
    project = Project.create(folder / "project")
    project.configure(tile_size=size)
    entry = project.cubes.add(ImageRef(folder / "cube.ome.tif"), "case")
    project.labels.annotate(entry.id, [Annotation(shapely.box(0, 0, shape[2], shape[1]), "Ca")])
    return project


def bare_loop(project: Project, out: Path, **options: object) -> None:
    pixels, size = tifffile.memmap(project.cubes[1].source.path, mode="r"), project.tile_size
    out.mkdir()
    for y in range(0, pixels.shape[1], size):
        for x in range(0, pixels.shape[2], size):
            tile = pixels[:, y : y + size, x : x + size]
            tifffile.imwrite(out / f"{y}-{x}.tif", tile, photometric="minisblack", **options)


def seconds(write: Callable[[Path], object], out: Path, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        write(out)
        times.append(time.perf_counter() - start)
        shutil.rmtree(out)
    return min(times)


def measure(count: int, size: int) -> list[object]:
    with tempfile.TemporaryDirectory() as name, make_project(Path(name), count, size) as project:
        out, repeats = Path(name, "out"), 3 if count <= 1000 else 1
        ours = seconds(lambda out: export_tiles(project, out), out, repeats)
        ome = seconds(
            lambda out: bare_loop(project, out, ome=True, metadata=METADATA), out, repeats
        )
        plain = seconds(lambda out: bare_loop(project, out), out, repeats)
        tracemalloc.start()
        export_tiles(project, out)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    peers = [f"{duration(peer)} ({ours / peer:.2f}×)" for peer in (ome, plain)]
    return [f"{count:,} of 16 × {size} × {size}", duration(ours), *peers, f"{peak / 2**20:.1f} MB"]


if __name__ == "__main__":
    sets = [(1000, 128), (1000, 32), (10_000, 32), *[(10_000, 128)] * ("--large" in sys.argv)]
    header = ["tiles", "export", "tifffile loop, same OME-TIFF (our share)", "loop, plain TIFF"]
    table([*header, "our peak allocation"], (measure(*each) for each in sets))
