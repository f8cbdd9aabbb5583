"""Reading image files: one module for each format, each giving a `Cube`."""

import importlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images.axes import Answers
from napari_mmlbp.io.images.registry import reader_of, refusal, unsupported_format
from napari_mmlbp.io.limits import check_shape, refusing
from napari_mmlbp.io.parsing import parse_pixel_size, parse_wavelengths


def read_cube(
    path: Path | str,
    *,
    axes: str | None = None,
    variable: str | None = None,
    plane: int | None = None,
    wavelengths: str | Path | Sequence[float] | None = None,
    pixel_size: float | str | None = None,
    rgb: bool | None = None,
) -> Cube:
    """Open an image as lazy `(band, y, x)` stored values, with what its file says about them.

    `axes` (such as `YXC`), `variable` and `plane` (from 1) settle what a file leaves open.
    `wavelengths` (nm: numbers, `500:10:650`, or a text file), `pixel_size` (µm) and `rgb` take the
    place of what it says. Raises `InputError`, which names the file and the cause.
    """
    from napari_mmlbp.io.images.folders import cube_in

    with refusing(path):
        path = cube_in(Path(path))
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder.")
        if not path.is_dir() and not path.stat().st_size:
            raise InputError(f"{path}: the file is empty.")
        if suffix := unsupported_format(path):
            raise refusal(path, suffix)
        if (kind := reader_of(path)) is None:
            raise InputError(
                f"{path}: is not an image of a known kind "
                "(ENVI, TIFF, OME-Zarr, MATLAB, HDF5, NumPy, PNG, JPEG or a folder of bands)."
            )
        reader = importlib.import_module(f"{__name__}.{kind}")
        cube = reader.read(path, Answers(axes, variable, plane))
    check_shape(path, cube.data.shape)
    if cube.data.dtype.kind not in "buif":
        raise InputError(f"{path}: holds {cube.data.dtype} values, which are no intensities.")
    return corrected(replace(cube, path=path), wavelengths, pixel_size, rgb)


def corrected(
    cube: Cube,
    wavelengths: str | Path | Sequence[float] | None = None,
    pixel_size: float | str | None = None,
    rgb: bool | None = None,
) -> Cube:
    """The cube with what the user typed in place of what its file says."""
    changes: dict[str, Any] = {}
    notes = cube.assumptions
    if wavelengths is not None:
        changes.update(wavelengths=parse_wavelengths(wavelengths), rgb=False)
        notes = tuple(note for note in notes if "wavelength" not in note)
    if pixel_size is not None:
        changes["pixel_size"] = parse_pixel_size(pixel_size)
    if rgb is not None:
        if rgb and cube.bands != 3:
            raise InputError(f"{cube.name}: has {cube.bands} bands, so it is no RGB picture.")
        changes["rgb"] = rgb
    return replace(cube, assumptions=notes, **changes) if changes else cube
