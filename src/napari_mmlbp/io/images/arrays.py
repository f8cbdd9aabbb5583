"""Bare arrays, as in MATLAB, HDF5 and NumPy files: finding their bands, and reading them lazily."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_mmlbp.core.cube import Cube, Pixels
from napari_mmlbp.io import units
from napari_mmlbp.io.images.axes import Answers, Layout, bands_at, settle, spread
from napari_mmlbp.io.lazy import Blocks
from napari_mmlbp.io.limits import MAX_BANDS, check_shape

_WAVELENGTH = re.compile(r"wav(?!e?_?num)|lambda|^wv?ls?$|^nm$", re.I)
_SPECTRAL = re.compile(r"wav|lambda|^wv?ls?$|^nm$|band|energ|channel|freq|spectr", re.I)
_SPATIAL = re.compile(
    r"(?<![a-z])([xyz]|rows?|col(umn)?s?|lines?|lat|lon|time|fwhm)(?![a-z])|^[xy]|stamp|position",
    re.I,
)


class Vector(NamedTuple):
    """A list of numbers stored beside an image, which may be its wavelengths."""

    name: str
    values: np.ndarray
    unit: str | None = None


class Found(NamedTuple):
    """What could be worked out about a bare array."""

    layout: Layout
    wavelengths: np.ndarray | None
    rgb: bool
    notes: tuple[str, ...]

    def cube(self, data: Pixels) -> Cube:
        return Cube(data, self.wavelengths, rgb=self.rgb, assumptions=self.notes)


def is_vector(shape: Sequence[int]) -> bool:
    return sum(side > 1 for side in shape) == 1 and min(shape) > 0 and max(shape) <= MAX_BANDS


def letters(names: Sequence[Any]) -> str | None:
    """The letters of `settle` for axis names such as `("channel", "y", "x")`, if they are known."""
    known = {"y": "Y", "x": "X", "z": "Z", "t": "T", "time": "T", "c": "C"}
    known |= dict.fromkeys(("row", "rows", "height", "lines"), "Y")
    known |= dict.fromkeys(("column", "columns", "width", "samples"), "X")
    axes = "".join(
        known.get(str(n).lower(), "C" if _SPECTRAL.search(str(n)) else "P") for n in names
    )
    return axes if axes.count("Y") == axes.count("X") == 1 >= axes.count("C") else None


def interpret(
    path: Path | str,
    shape: Sequence[int],
    dtype: np.dtype,
    answers: Answers,
    vectors: Sequence[Vector] = (),
    stated: str | None = None,
) -> Found:
    """Find the bands by the `stated` axes, a vector of their length, or the look of a picture."""
    sides = [side for side in shape if side > 1]
    vectors = [v for v in vectors if len(v.values) in sides and not _SPATIAL.search(v.name)]
    named = [v for v in vectors if _SPECTRAL.search(v.name)]
    vectors = named or [v for v in vectors if _could_be_spectral(v, min(sides))]
    lengths = {len(vector.values) for vector in vectors}
    notes: tuple[str, ...] = ()
    is_picture = len(sides) == 3 and sides[2] == 3 and min(sides[:2]) > 4 and dtype == np.uint8
    if stated is None and len(sides) == 2:
        stated = spread("YX", shape)
    elif stated is None and not answers.axes and len(sides) > 2:
        if len(lengths) == 1 and sides.count(*lengths) == 1:
            stated = bands_at(sides.index(*lengths), shape)
            notes = (f"The bands are taken to be the axis that is as long as {vectors[0].name}.",)
        elif is_picture:
            stated = spread("YXC", shape)
            notes = ("The last axis is taken as red, green and blue.",)
    layout = settle(path, shape, stated or "?" * len(shape), answers)
    arranged = layout.arrange(shape)
    check_shape(path, arranged)
    wavelengths, assumed = _wavelengths([v for v in vectors if len(v.values) == arranged[0]])
    rgb = is_picture and arranged[0] == 3 and wavelengths is None
    return Found(layout, wavelengths, rgb, notes + layout.notes + assumed)


def _could_be_spectral(vector: Vector, shortest_side: int) -> bool:
    """A line scanner also keeps a rising number for each of its many lines."""
    values = vector.values
    is_light = units.to_nanometres(values, vector.unit, len(values))[0] is not None
    return _is_ordered(vector) and (is_light or len(values) == shortest_side)


def _is_ordered(vector: Vector) -> bool:
    steps = np.diff(vector.values.astype(float))
    return bool(np.all(steps > 0) or np.all(steps < 0))


def _wavelengths(vectors: list[Vector]) -> units.Wavelengths:
    named = [vector for vector in vectors if _WAVELENGTH.search(vector.name)]
    others = [v for v in vectors if _is_ordered(v) and not re.search("energ|freq", v.name, re.I)]
    for name, values, unit in named or others:
        unit = unit or ("wavenumber" if re.search("wave?_?num", name, re.I) else None)
        unit = unit or next(iter(re.findall("(?:^|_)(nm|um)$", name)), None)
        found = units.to_nanometres(values, unit, len(values))
        if named or found[0] is not None:
            return found
    return None, ()


class Sliced(Blocks):
    """An array of h5py, zarr or dask, seen as `(band, y, x)` through `layout`."""

    def __init__(self, name: object, stored: Any, layout: Layout, chunks: Sequence[int]) -> None:
        super().__init__(name, layout.arrange(stored.shape), stored.dtype, layout.arrange(chunks))
        self._stored, self._layout = stored, layout

    def _decode(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        area = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
        runs = [list(run) for _, run in groupby(enumerate(bands), lambda at: at[1] - at[0])]
        parts = [
            self._layout.view(self._stored, (slice(run[0][1], run[-1][1] + 1), *area))
            for run in runs
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
