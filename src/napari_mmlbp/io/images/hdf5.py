"""HDF5 and NeXus files, and MATLAB's v7.3 files, which are HDF5 with the axes reversed."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_mmlbp.core.cube import Cube, Pixels
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images.axes import (
    Answers,
    Layout,
    Raw,
    Sliced,
    Vector,
    choose_variable,
    interpret,
    is_vector,
    letters,
)
from napari_mmlbp.io.units import square_pixel


def read(path: Path, answers: Answers) -> Cube:
    """Open the dataset that is the image, with the wavelengths stored near it."""
    file = h5py.File(path, "r")  # It closes when its last dataset is let go.
    datasets = _datasets(file)
    shapes = {name: one.shape[:: _order(one)] for name, one in datasets.items()}
    name = choose_variable(path, shapes, answers.variable)
    dataset = datasets[name]
    vectors = _vectors(dataset, datasets)
    found = interpret(path, shapes[name], dataset.dtype, answers, vectors, _stated(dataset))
    _check_stored(path, name, dataset)
    layout = found.layout if _order(dataset) > 0 else found.layout.reversed()
    return replace(found.cube(_pixels(path, dataset, layout)), **_described(dataset))


def _described(dataset: h5py.Dataset) -> dict[str, Any]:
    """The pixel size as Fiji's plugin stores it, by z, y and x, and netCDF's no-data value."""
    sides, fill = (np.ravel(dataset.attrs.get(n, ())) for n in ("element_size_um", "_FillValue"))
    is_sized = sides.dtype.kind in "uif" and len(sides) > 1 and (sides != 1).any()
    return {
        "pixel_size": square_pixel(*map(float, sides[-2:]))[0] if is_sized else None,
        "nodata": float(fill[0]) if fill.dtype.kind in "uif" and fill.size else None,
    }


def _text(value: Any) -> str:
    value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _order(dataset: h5py.Dataset) -> int:
    return -1 if "MATLAB_class" in dataset.attrs else 1


def _datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """The arrays of numbers. MATLAB stores text as uint16, and the parts of cells under `#`."""
    found = {}

    def note(name: str, item: Any) -> None:
        name = _text(name)
        is_numeric = isinstance(item, h5py.Dataset) and item.dtype.kind in "buif" and item.shape
        if is_numeric and name[0] != "#" and _text(item.attrs.get("MATLAB_class")) != "char":
            found[name] = item

    file.visititems(note)
    return found


def _vectors(dataset: h5py.Dataset, datasets: dict[str, h5py.Dataset]) -> list[Vector]:
    """Lists in the attributes of the image and its group, and in datasets, the nearest first."""
    vectors = []
    for holder in (dataset, dataset.parent, dataset.file):
        unit = holder.attrs.get("wavelength_units", holder.attrs.get("wavelength units"))
        for name in holder.attrs:
            if isinstance(name, str) and ("wav" in name.lower() or "lambda" in name.lower()):
                values = np.asarray(holder.attrs[name])
                if values.dtype.kind in "uif" and is_vector(values.shape):
                    vectors.append(Vector(name, values.ravel(), unit and _text(unit)))
    group = _text(dataset.parent.name).strip("/")
    for name in sorted(datasets, key=lambda name: name.rpartition("/")[0] != group):
        other = datasets[name]
        if is_vector(other.shape) and other.size in dataset.shape and not other.external:
            unit = other.attrs.get("units", other.attrs.get("unit"))
            vectors.append(Vector(name.rpartition("/")[2], other[()].ravel(), unit and _text(unit)))
    return vectors


def _stated(dataset: h5py.Dataset) -> str | None:
    """Axes as ilastik tags them, as HDF5 labels them, or as an `axes` attribute lists them."""
    attributes = dataset.attrs
    if "axistags" in attributes:
        names = [axis["key"] for axis in json.loads(_text(attributes["axistags"]))["axes"]]
    else:
        listed = attributes.get("DIMENSION_LABELS", attributes.get("axes", ()))
        is_letters = isinstance(listed, str | bytes)
        names = list(_text(listed) if is_letters else map(_text, np.ravel(listed)))
    return letters(names) if len(names) == dataset.ndim else None


def _check_stored(path: Path, name: str, dataset: h5py.Dataset) -> None:
    """HDF5 reads what was never written, or lies in a file that is gone, as zeros."""
    if dataset.is_virtual or dataset.external:
        raise InputError(f"{path}: {name} only points to other files. Open those instead.")
    if dataset.chunks:
        needed = math.prod(-(-n // c) for n, c in zip(dataset.shape, dataset.chunks, strict=True))
        is_complete = dataset.id.get_num_chunks() >= needed
    else:
        is_complete = dataset.id.get_storage_size() > 0
    if not is_complete:
        raise InputError(f"{path}: parts of {name} were never written. Was the scan interrupted?")


def _pixels(path: Path, dataset: h5py.Dataset, layout: Layout) -> Pixels:
    offset = dataset.id.get_offset()
    if offset is not None and dataset.id.get_type().equal(h5py.h5t.py_create(dataset.dtype)):
        return Raw(path, offset, dataset.dtype, dataset.shape, layout)
    return Sliced(path, dataset, layout, dataset.chunks or dataset.shape)
