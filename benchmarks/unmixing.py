"""How well and how fast stains are unmixed. Every figure with known amounts is synthetic."""

import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import nnls
from skimage.color import hed_from_rgb, separate_stains
from timing import DATA, duration, table

import napari_mmlbp as mm
from napari_mmlbp.samples.phantoms import WAVELENGTHS, WHITE
from napari_mmlbp.spectra.stain_files import write_amounts

SEEDS, SHAPE = range(5), (256, 384)
THREE = [0, 3, 11]
"""500, 530 and 610 nm: one band on each stain's peak, which favours three bands."""


def median_time(work: Callable[[], object], repeats: int = 5) -> float:
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def cameras(cube: mm.Cube) -> dict[str, mm.Cube]:
    """The same field in 16 bands, in three of them, and in three means of a third of them."""
    thirds = np.array_split(np.arange(cube.bands), 3)
    broad = np.array([cube.data[each].mean(axis=0) for each in thirds])
    return {
        "16 bands": cube,
        "3 narrow bands": mm.Cube(cube.data[THREE], WAVELENGTHS[THREE]),
        "3 broad bands": mm.Cube(broad, np.array([WAVELENGTHS[each].mean() for each in thirds])),
    }


def errors(found: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Each stain's root mean square error, in per cent of its root mean square amount."""
    return 100 * np.sqrt(((found - true) ** 2).sum(axis=(1, 2)) / (true**2).sum(axis=(1, 2)))


def scaled_errors(found: np.ndarray, true: np.ndarray) -> np.ndarray:
    """As `errors`, with the best factor for each stain: a peak that no band sees has no unit."""
    factors = (found * true).sum(axis=(1, 2)) / (found**2).sum(axis=(1, 2))
    return errors(found * factors[:, None, None], true)


def recovery() -> Iterator[list[str]]:
    found: dict[tuple[str, str], list[np.ndarray]] = {}
    for seed in SEEDS:
        sample = mm.phantom(seed=seed, shape=SHAPE)
        spectra = mm.Cube(WHITE * 10 ** -(0.3 * sample.stains.spectra.T[:, None]), WAVELENGTHS)
        for (name, cube), pure in zip(
            cameras(sample.cube).items(), cameras(spectra).values(), strict=True
        ):
            seen = np.log10(WHITE / pure.data[:, 0].T) / 0.3  # each stain alone, by this camera
            known = mm.Stains(sample.stains.names, seen, tuple(cube.wavelengths))
            for source, stains in ("estimated", None), ("known", known):
                amounts = mm.unmix(cube, stains).data[:2]
                found.setdefault((source, name), []).append(scaled_errors(amounts, sample.amounts))
    for (source, name), each in sorted(found.items(), key=lambda item: item[0][0]):
        yield [source, name, *(f"{value:.1f} %" for value in np.median(each, axis=0))]


def speed() -> Iterator[list[str]]:
    cube = mm.phantom(shape=(512, 512)).cube
    cube = replace(cube, data=np.tile(cube.data, (1, 2, 2)))
    pixels = np.ascontiguousarray(mm.colour_view(cube)[:])
    picture = mm.Cube(np.ascontiguousarray(np.moveaxis(pixels, 2, 0)), rgb=True)
    stains = mm.estimate_stains(cube)
    some = np.log10(WHITE / cube.data[:, ::8, ::8].reshape(16, -1).T)
    ours, rgb = mm.unmix(cube, stains), mm.unmix(picture)
    loop = 64 * median_time(lambda: [nnls(stains.spectra.T, each) for each in some], 3)
    yield ["16 bands: `unmix`", duration(median_time(lambda: ours.data[:]))]
    yield ["16 bands: SciPy's `nnls` per pixel, from 1/64 of them", duration(loop)]
    yield ["RGB: `unmix`", duration(median_time(lambda: rgb.data[:]))]
    theirs = median_time(lambda: separate_stains(pixels, hed_from_rgb))
    yield ["RGB: scikit-image's `separate_stains`, which only clips", duration(theirs)]
    fresh = median_time(lambda: mm.estimate_stains(replace(cube)))
    yield ["16 bands: `estimate_stains`", duration(fresh)]


def writing() -> Iterator[list[str]]:
    tile = mm.phantom(shape=(512, 512)).cube
    for side in 2560, 5120:
        with tempfile.TemporaryDirectory() as folder:
            stored = np.lib.format.open_memmap(Path(folder, "a.npy"), "w+", "u2", (16, side, side))
            for band, plane in zip(stored, tile.data, strict=True):
                band[:] = np.tile(plane, (side // 512, side // 512))
            tracemalloc.start()
            start = time.perf_counter()
            cube = replace(tile, data=stored)
            write_amounts(Path(folder, "b.ome.tif"), mm.unmix(cube), cube)
            took, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        yield [f"16 × {side:,} × {side:,}", duration(took), f"{peak / 2**20:.0f} MB"]


def real() -> Iterator[list[str]]:
    bladder = mm.read_cube(DATA / "bladder/bladder.ome.tif")
    share = mm.unexplained(bladder, mm.estimate_stains(bladder))
    yield ["bladder, 420-700 nm", "1", "0", f"{share * 100:.1f} %", ""]
    for name in "colon-grades", "colon-warwick", "prostate-panda", "prostate-zurich":
        paths, shares = sorted((DATA / name).glob("*/*")), []
        for path in (paths := paths[:: max(1, len(paths) // 60)]):
            try:
                shares.append(mm.unexplained(cube := mm.read_cube(path), mm.estimate_stains(cube)))
            except mm.InputError:
                continue
        figures = (f"{100 * each(shares):.1f} %" for each in (statistics.median, max))
        yield [name, str(len(paths)), str(len(paths) - len(shares)), *figures]


if __name__ == "__main__":
    table(["spectra (synthetic)", "camera", "haematoxylin error", "eosin error"], recovery())
    table(["1,024 × 1,024 pixels", "time"], speed())
    table(["unmixed and written (one run)", "time", "peak allocated"], writing())
    if DATA.is_dir():
        table(["real images", "count", "refused", "median unexplained", "most"], real())
