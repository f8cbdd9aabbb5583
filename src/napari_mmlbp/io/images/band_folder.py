"""A folder with one file for each band."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io import units
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.io.images.axes import Ambiguous, Answers, sizes
from napari_mmlbp.io.images.references import is_named_like_reference, is_reference
from napari_mmlbp.io.images.registry import READERS
from napari_mmlbp.io.lazy import Computed, Stacked, window
from napari_mmlbp.io.listing import entries

MAX_FILES = 2000
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_NANOMETRES = re.compile(r"([0-9]{3,4}(?:[.,][0-9]+)?)[ _]?nm(?![a-z])", re.I)
_GREY_TEST_SIDE = 256


def image_files(folder: Path) -> list[Path]:
    """The images directly in a folder, in natural order; of an ENVI pair, the header."""
    kinds = ((entry, Path(entry.name).suffix.lower()) for entry in entries(folder))
    return [
        folder / entry.name
        for entry, suffix in kinds
        if (suffix == ".hdr" or READERS.get(suffix, "envi") != "envi") and entry.is_file()
    ]


def band_files(folder: Path) -> list[Path]:
    """The files that would be bands: the images, less references and a stray preview or two."""
    images = image_files(folder)
    files = [path for path in images if not is_reference(path)]
    if not files and len({_pattern(path.name) for path in images}) == 1:
        return images  # the bands of a reference
    # Beside numbered bands, `white.png` is neither a patient nor one more band.
    others = [path for path in files if not is_named_like_reference(path)]
    if len(others) > 2 and len({_pattern(path.name) for path in others}) <= len(others) // 2:
        files = others
    series: dict[str, list[Path]] = {}
    for path in files:
        series.setdefault(_pattern(path.name), []).append(path)
    longest = max(series.values(), key=len, default=[])
    strays = set(files).difference(longest)
    if len(longest) > 2 and len(strays) <= 2:
        return [path for path in files if path not in strays or _could_be_band(path, longest)]
    return files


def _pattern(name: str) -> str:
    return _NUMBER.sub("#", name.lower())


def _could_be_band(path: Path, series: list[Path]) -> bool:
    """A file of the same kind that cannot be read stays in, so that the cube is refused."""
    if path.suffix.lower() != series[0].suffix.lower():
        return False
    if _NANOMETRES.search(series[0].name) and not _NANOMETRES.search(path.name):
        return False  # a mask or an overview
    try:
        return _as_band(read_cube(path)) is not None
    except InputError:
        return True


def _as_band(cube: Cube) -> Cube | None:
    """The one band of a grey image, also if the camera saved it as RGB."""
    if cube.bands == 1:
        return cube
    if not cube.rgb:
        return None
    y, x = (max(0, (side - _GREY_TEST_SIDE) // 2) for side in (cube.height, cube.width))
    if np.ptp(cube.data[:, y : y + _GREY_TEST_SIDE, x : x + _GREY_TEST_SIDE], axis=0).any():
        return None

    def first_band(bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        return window(cube.data, [0], rows, columns)

    data = Computed(cube.data, 1, cube.data.dtype, first_band)
    return replace(cube, data=data, rgb=False, band_names=None, wavelengths=None, levels=())


def _bands(files: list[Path], variable: str | None = None) -> Iterator[Cube]:
    first = None
    for path in files:
        band = _as_band(read_cube(path, variable=variable))
        if band is None:
            raise InputError(
                f"{path.parent}: is not a folder of bands: {path.name} is an image of several "
                "bands or colours. Open the files in it instead."
            )
        first = first or band
        if (band.data.shape, band.data.dtype) != (first.data.shape, first.data.dtype):
            found = (f"{b.name} is {sizes(b.data.shape[1:])} {b.data.dtype}" for b in (first, band))
            raise InputError(f"{path.parent}: its bands differ: {', but '.join(found)}.")
        yield band


def is_band_folder(folder: Path) -> bool:
    """Whether a folder's images are single bands of one size.

    A file that cannot be read does not count against it: reading the cube then refuses it whole,
    rather than grading its other bands as specimens.
    """
    files = band_files(folder)
    if not 2 <= len(files) <= MAX_FILES:
        return False
    shapes, readable = set(), 0
    for path in files:
        try:
            cube = read_cube(path)
            band = _as_band(cube)
        except Ambiguous:
            return False
        except InputError:
            continue
        shapes.add(cube.data.shape[1:])
        if band is None or len(shapes) > 1:
            return False
        readable += 1
    return readable > len(files) // 2


def read(folder: Path, answers: Answers) -> Cube:
    files = band_files(folder)
    if not files:
        raise InputError(f"{folder}: holds no images.")
    if len(files) > MAX_FILES:
        raise InputError(f"{folder}: holds {len(files):,} images; a cube may have {MAX_FILES:,}.")
    bands = list(_bands(files, answers.variable))
    names = [path.name.removesuffix(path.suffix).removesuffix(".ome") for path in files]
    dotted = [_NANOMETRES.sub(lambda nm: nm[0].replace(",", "."), name) for name in names]
    numbers = _varying_numbers(dotted)
    wavelengths, notes = _wavelengths(bands, dotted, numbers)
    if wavelengths is None:
        _check_one_field(folder, names)
    if strays := [p.name for p in sorted({*image_files(folder)} - {*files})]:
        notes += (f"Not taken as bands: {', '.join(strays)}.",)
    keys = numbers if wavelengths is None else wavelengths
    order = list(range(len(files))) if keys is None else np.argsort(keys, kind="stable").tolist()
    if keys is None and len(files) > 1:
        notes += ("The bands are in the order of their file names.",)
    pixel_sizes = {band.pixel_size for band in bands}
    nodata = {band.nodata for band in bands}
    return Cube(
        Stacked(folder, [bands[i].data for i in order]),
        None if wavelengths is None else wavelengths[order],
        pixel_sizes.pop() if len(pixel_sizes) == 1 else None,
        tuple(names[i] for i in order),
        nodata=nodata.pop() if len(nodata) == 1 else None,
        calibrated=all(band.calibrated for band in bands),
        assumptions=notes + _gaps(numbers if wavelengths is None else None),
    )


def _check_one_field(folder: Path, names: list[str]) -> None:
    """Refuse the bands of two specimens, or a band and its copy, which would be stacked as one."""
    by_wavelength: dict[tuple[str, ...], list[str]] = {}
    for name in names:
        if found := _NANOMETRES.findall(name):
            by_wavelength.setdefault(tuple(found), []).append(name)
    if len(by_wavelength) > 1 and len(alike := max(by_wavelength.values(), key=len)) > 1:
        raise InputError(
            f"{folder}: {alike[0]} and {alike[1]} have the same wavelength. "
            "Give each image a folder of its own, with one file for each band."
        )


def _varying_numbers(names: list[str]) -> np.ndarray | None:
    """The one number in which the names differ, or the wavelength behind a counter."""
    if len(set(map(_pattern, names))) > 1:
        return None
    table = np.array([_NUMBER.findall(name) for name in names], dtype=float)
    varying = [column for column in table.T if len(set(column)) > 1]
    if len(varying) == 2 and set(np.diff(varying[0])) == {1} and _are_wavelengths(varying[1]):
        steps = np.diff(varying[1])  # Uneven ones might be exposure times.
        return None if np.ptp(steps) else varying[1]
    return varying[0] if len(varying) == 1 and len(set(varying[0])) == len(names) else None


def _wavelengths(
    bands: list[Cube], names: list[str], numbers: np.ndarray | None
) -> units.Wavelengths:
    stated = {band.wavelengths[0]: None for band in bands if band.wavelengths is not None}
    if len(stated) == len(bands):
        return np.array(list(stated)), ()
    if (found := units.from_names([f"_{name}" for name in names]))[0] is not None:
        return found
    if numbers is not None and _are_wavelengths(numbers):
        return numbers, ("The numbers in the file names are taken as wavelengths in nm.",)
    return None, ()


def _are_wavelengths(numbers: np.ndarray) -> bool:
    """Frame counters go up by one; a filter's wavelengths go up by more."""
    spaced = np.diff(np.sort(numbers)).min() > 1
    return bool(spaced and 300 <= numbers.min() <= 1100 and numbers.max() <= 2600)


def _gaps(numbers: np.ndarray | None) -> tuple[str, ...]:
    if numbers is None:
        return ()
    ordered = np.sort(numbers)
    steps = np.diff(ordered)
    if steps.min() == 1 and steps.max() > 1:
        return (
            f"No file has the number {ordered[np.argmax(steps > 1)] + 1:g}; is a band missing?",
        )
    return ()
