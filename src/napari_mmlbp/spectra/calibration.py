"""Turning raw captures into one cube: calibration by references, and joining a second cube.

Both are lazy: they compute only the pixels that are read.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from napari_mmlbp.core.cube import Cube, Pixels
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.io.images.axes import sizes
from napari_mmlbp.io.images.conversions import Resampled, stretched
from napari_mmlbp.io.lazy import Computed, Stacked, as_index, window

_STRIP_VALUES = 2**22
_WAVELENGTH_TOLERANCE = 2.0
"""In nanometres."""

_FIELD_TOLERANCE = 0.03


def as_float(cube: Cube, values: np.ndarray) -> np.ndarray:
    """A float32 copy of values read from `cube`, with NaN where it has no data."""
    floats = values.astype(np.float32)
    if cube.nodata is not None:
        floats[values == cube.nodata] = np.nan
    return floats


def _strips(cube: Cube, box: Box) -> list[Box]:
    step = max(1, _STRIP_VALUES // (cube.bands * box.width))
    end = box.y + box.height
    return [Box(y, box.x, min(step, end - y), box.width) for y in range(box.y, end, step)]


def _mean_line(cube: Cube, box: Box) -> np.ndarray:
    """The `(band, 1, x)` mean over the rows of `box`, leaving out missing values."""
    total, count = np.zeros((2, cube.bands, 1, box.width))
    for strip in _strips(cube, box):
        values = as_float(cube, cube.read(strip))
        known = np.isfinite(values)
        total += values.sum(axis=1, keepdims=True, where=known, dtype=float)
        count += known.sum(axis=1, keepdims=True)
    return np.divide(total, count, out=np.full_like(total, np.nan), where=count > 0).astype("f4")


class _Reference:
    """A full frame, used pixel by pixel, or a line scan, averaged over its lines."""

    def __init__(self, cube: Cube, reference: Cube, role: str) -> None:
        if reference.stretch == (1, 1) != cube.stretch:  # Its file gives no pixel size.
            reference = stretched(reference, cube.stretch)
        if (reference.bands, reference.width) != (cube.bands, cube.width):
            raise InputError(
                f"{cube.name} is {sizes(cube.data.shape)} (bands × rows × columns), but its {role} "
                f"reference {reference.name} is {sizes(reference.data.shape)}.\n"
                "Bands and columns must agree. Choose another (--white, --dark), or none "
                "(--no-calibration)."
            )
        if cube.wavelengths is not None and reference.wavelengths is not None:
            band = int(np.argmax(gaps := np.abs(cube.wavelengths - reference.wavelengths)))
            if gaps[band] > _WAVELENGTH_TOLERANCE:
                raise InputError(
                    f"{cube.name}: band {band + 1} is {cube.band_label(band)}, but in its {role} "
                    f"reference {reference.name} it is {reference.band_label(band)}."
                )
        self._cube, self._is_frame = reference, reference.height == cube.height

    @cached_property
    def _line(self) -> np.ndarray:
        return _mean_line(self._cube, Box(0, 0, self._cube.height, self._cube.width))

    def at(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        if self._is_frame:
            return as_float(self._cube, window(self._cube.data, bands, rows, columns))
        return window(self._line, bands, range(1), columns)

    def above(self, dark: Any, bands: Sequence[int], *where: range) -> np.ndarray:
        """How much brighter than `dark` it is."""
        return self.at(bands, *where) - dark


class _Glass:
    """One level above dark for each band: the median of a patch of bare glass."""

    def __init__(self, cube: Cube, patch: Box, dark: _Reference | None) -> None:
        inside = min(patch) >= 0 and min(patch.height, patch.width) > 0
        if not inside or patch.rows.stop > cube.height or patch.columns.stop > cube.width:
            raise InputError(
                f"{cube.name}: the patch of glass (y, x, height, width = {tuple(patch)}) does not "
                f"lie inside its {cube.height} × {cube.width} pixels."
            )
        self._cube, self._patch, self._dark = cube, patch, dark

    @cached_property
    def _levels(self) -> np.ndarray:
        y, x, height, width = self._patch
        rows = range(y, y + height, -(-height // 128))
        columns = range(x, x + width, -(-width // 128))
        where = range(self._cube.bands), rows, columns
        values = as_float(self._cube, window(self._cube.data, *where))
        if self._dark:
            values -= self._dark.at(*where)
        medians = np.ma.median(np.ma.masked_invalid(values.reshape(len(values), -1)), axis=1)
        return medians.filled(np.nan).astype(np.float32)[:, None, None]

    def above(self, dark: Any, bands: Sequence[int], *where: range) -> np.ndarray:
        """The same everywhere: the dark level under the patch is already taken off."""
        return self._levels[as_index(bands)]


def calibrate(cube: Cube, white: Cube | Box, dark: Cube | None = None) -> Cube:
    """Convert a cube to transmittance: (raw − dark) / (white − dark).

    Parameters
    ----------
    cube : Cube
    white : Cube or Box
        A reference with the same bands and columns, or a patch of the cube's own bare glass. A
        reference of another height is a line scan, and is averaged over its rows.
    dark : Cube, optional

    Returns
    -------
    Cube
        Lazy float32 values. They are NaN where white is no brighter than dark, or where any of the
        three has no data.

    Raises
    ------
    InputError
        If a reference does not fit the cube, or the patch lies outside it.
    """
    floor = _Reference(cube, dark, "dark") if dark else None
    top = (
        _Reference(cube, white, "white") if isinstance(white, Cube) else _Glass(cube, white, floor)
    )

    def transmittance(values: np.ndarray, bands: Sequence[int], *where: range) -> np.ndarray:
        values = as_float(cube, values)
        low = floor.at(bands, *where) if floor else np.float32(0)
        span = top.above(low, bands, *where)
        with np.errstate(invalid="ignore", over="ignore"):
            values -= low
            values /= np.where((span > 0) & (span < np.inf), span, np.float32(np.nan))
        values[np.isinf(values)] = np.nan
        return values

    def calibrated(pixels: Pixels) -> Pixels:
        step = _step(pixels, cube) or 1

        def compute(bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
            full = (range(s.start * step, s[-1] * step + 1, s.step * step) for s in (rows, columns))
            return transmittance(window(pixels, bands, rows, columns), bands, *full)

        return Computed(pixels, cube.bands, np.float32, compute)

    levels = tuple(calibrated(level) for level in cube.levels if _step(level, cube))
    return replace(cube, data=calibrated(cube.data), levels=levels, calibrated=True, nodata=None)


def _step(level: Pixels, cube: Cube) -> int | None:
    """The whole step at which a pyramid level's pixels meet the references', if there is one."""
    sides = list(zip(level.shape[1:], (cube.height, cube.width), strict=True))
    ratio = cube.width / level.shape[2]
    for step in (2 ** round(math.log2(ratio)), round(ratio), math.ceil(ratio)):
        if step >= 1 and all(full // step <= side <= -(-full // step) for side, full in sides):
            return step
    return None


def join(first: Cube, second: Cube) -> Cube:
    """Put the bands of a second cube of the same field, such as an infrared one, behind the first.

    The second is interpolated onto the pixels of the first if need be.

    Raises
    ------
    InputError
        If their extents differ, or only one is calibrated.
    """
    _check_same_field(first, second)
    plain = first.nodata == second.nodata and first.data.shape[1:] == second.data.shape[1:]
    parts = [first.data, second.data] if plain else [_on_grid(c, first) for c in (first, second)]
    wavelengths = None
    if first.wavelengths is not None and second.wavelengths is not None:
        wavelengths = np.concatenate([first.wavelengths, second.wavelengths])
    names = tuple(cube.band_label(band) for cube in (first, second) for band in range(cube.bands))
    note = f"The last {second.bands} bands are from {second.name}, taken to show the same field."
    return replace(
        first,
        data=Stacked(first.name, parts),
        wavelengths=wavelengths,
        band_names=names if wavelengths is None else None,
        rgb=False,
        bad_bands=(*first.bad_bands, *(first.bands + band for band in second.bad_bands)),
        nodata=first.nodata if plain else None,
        seams=(*first.seams, *(first.bands + band for band in (0, *second.seams))),
        levels=(),
        assumptions=tuple(dict.fromkeys((*first.assumptions, *second.assumptions, note))),
    )


def _check_same_field(first: Cube, second: Cube) -> None:
    down, across = first.height / second.height, first.width / second.width
    zooms = [across]
    if first.pixel_size and second.pixel_size:
        zooms.append(second.pixel_size / first.pixel_size)
    if not all(math.isclose(down, zoom, rel_tol=_FIELD_TOLERANCE) for zoom in zooms):
        extents = (
            f"{cube.name} is {cube.height} × {cube.width} pixels"
            + (f" of {cube.pixel_size:.3g} µm" if cube.pixel_size else "")
            for cube in (first, second)
        )
        raise InputError(f"{' and '.join(extents)}, so they do not show the same field.")
    if first.calibrated != second.calibrated:
        raise InputError(
            f"Only one of {first.name} and {second.name} is calibrated. "
            "Put references beside both, or calibrate neither."
        )


def _on_grid(cube: Cube, target: Cube) -> Pixels:
    """`cube` as float32 on the pixel centres of `target`."""
    return Resampled(cube.data, target.height, target.width, nodata=cube.nodata, as_float=True)
