"""Reading image files: `registry` lists the formats, and each has a module that gives a `Cube`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images.axes import Answers
from napari_mmlbp.io.images.folders import cube_in
from napari_mmlbp.io.images.grouping import read_image
from napari_mmlbp.io.limits import refusing
from napari_mmlbp.io.units import parse_pixel_size, parse_wavelengths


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
    """Open an image, without reading its pixels where the format allows.

    Parameters
    ----------
    path : Path or str
        An image file, a Zarr store, or a folder with one file for each band.
    axes : str, optional
        The stored axes, such as `YXC`, if the file does not say.
    variable : str, optional
        Which image to read, if the file holds several.
    plane : int, optional
        Which focal plane or time point to read, counted from 1.
    wavelengths : str, Path or sequence of float, optional
        Nanometres in place of the file's: numbers, `500:10:650`, or a text file.
    pixel_size : float or str, optional
        Micrometres in place of the file's.
    rgb : bool, optional
        Whether three bands are red, green and blue, in place of what the file says.

    Returns
    -------
    Cube
        The `(band, y, x)` values, with what the file says about them.

    Raises
    ------
    InputError
        Naming the file and the cause. It is an `Ambiguous` if `axes`, `variable` or `plane` is
        needed.
    """
    cube = read_answered(Path(path), Answers(axes, variable, plane))
    return corrected(cube, wavelengths, pixel_size, rgb)


def read_answered(path: Path, answers: Answers) -> Cube:
    """`read_cube`, with the replies to its questions in one value and nothing corrected."""
    with refusing(path):
        return read_image(cube_in(path), answers)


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
