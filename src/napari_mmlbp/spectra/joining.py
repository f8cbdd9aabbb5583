"""Joining a second cube of the same field, such as an infrared one, behind the first."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_mmlbp.cube import Cube, Pixels
from napari_mmlbp.errors import InputError
from napari_mmlbp.formats.lazy import Computed, Stacked, window
from napari_mmlbp.spectra.calibration import as_float

_FIELD_TOLERANCE = 0.03


def join(first: Cube, second: Cube) -> Cube:
    """The bands of both cubes on the pixels of the first; the second is interpolated if need be."""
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
    """`cube` as float32 on the pixel centres of `target`, by linear interpolation."""

    def compute(bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        y = _positions(rows, cube.height, target.height)
        x = _positions(columns, cube.width, target.width)
        if cube.data.shape[1:] == target.data.shape[1:]:
            return as_float(cube, window(cube.data, bands, rows, columns))
        top, left = int(y[0]), int(x[0])
        around = range(top, math.ceil(y[-1]) + 1), range(left, math.ceil(x[-1]) + 1)
        values = as_float(cube, window(cube.data, bands, *around))
        return _interpolate(_interpolate(values, y - top, 1), x - left, 2)

    return Computed(target.data, cube.bands, np.float32, compute)


def _positions(span: range, length: int, target_length: int) -> np.ndarray:
    centres = np.arange(span.start, span.stop, span.step) + 0.5
    return np.clip(centres * length / target_length - 0.5, 0, length - 1)


def _interpolate(values: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    below, above = (values.take(end(positions).astype(int), axis) for end in (np.floor, np.ceil))
    weights = (positions % 1).astype(np.float32).reshape(-1, *(1,) * (2 - axis))
    return below + (above - below) * weights
