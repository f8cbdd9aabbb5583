"""HDF5 and NeXus files, and MATLAB's v7.3 files, which are HDF5 with the axes reversed."""

import json
import math
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (importing it gives HDF5 the Blosc, LZ4, Zstandard and other filters)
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
from napari_mmlbp.io.images.conversions import FORMAT1_NOTE, noting, with_gains, with_pixel_size


def read(path: Path, answers: Answers) -> Cube:
    """Open the dataset that is the image, with the wavelengths stored near it."""
    file = h5py.File(path, "r")  # It closes when its last dataset is let go.
    datasets = _datasets(path, file)
    shapes = {name: one.shape[:: _order(one)] for name, one in datasets.items()}
    signals = [name for name in datasets if _is_signal(file, name) and len(shapes[name]) > 2]
    wanted = answers.variable or (signals[0] if len(signals) == 1 else None)
    dataset = datasets[name := choose_variable(path, shapes, wanted)]
    stated = _stated(dataset)
    named = None if stated else _named_axes(file, name)
    stated = stated or (None if answers.format1 else named)
    found = interpret(
        path, shapes[name], dataset.dtype, answers, _vectors(dataset, datasets), stated
    )
    _check_stored(path, name, dataset)
    layout = found.layout if _order(dataset) > 0 else found.layout.reversed()
    cube = found.cube(_pixels(path, dataset, layout))
    return _described(
        noting(cube, FORMAT1_NOTE) if named and answers.format1 else cube, dataset, answers
    )


def linked_files(path: Path) -> list[Path]:
    """The other files that a file's external links lead to."""
    status = path.stat()
    names = _linked_names(path.absolute(), status.st_size, status.st_ctime_ns, status.st_mtime_ns)
    return [path.parent / name for name in names]


@lru_cache(maxsize=2**12)
def _linked_names(path: Path, *version: int) -> list[str]:
    with h5py.File(path, "r") as file:
        links = _links(file).values()
        return sorted({link.filename for link in links if isinstance(link, h5py.ExternalLink)})


def _links(group: h5py.Group) -> dict[str, Any]:
    found: dict[str, Any] = {}
    group.visititems_links(lambda name, link: found.update({_text(name): link}))
    return found


def _described(cube: Cube, dataset: h5py.Dataset, answers: Answers) -> Cube:
    """With netCDF's no-data value and scaling, and Fiji's pixel size, which is by z, y and x."""

    def numbers(name: str) -> list[float]:
        values = np.ravel(dataset.attrs.get(name, ()))
        return values.astype(float).tolist() if values.dtype.kind in "uif" else []

    cube = replace(cube, nodata=next(iter(numbers("_FillValue")), None))
    cube = with_gains(
        cube, numbers("scale_factor")[:1] or 1, numbers("add_offset")[:1] or 0, answers
    )
    sides = numbers("element_size_um")
    is_sized = len(sides) > 1 and set(sides) != {1}
    return with_pixel_size(cube, sides[-1], sides[-2], answers=answers) if is_sized else cube


def _text(value: Any) -> str:
    value = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _order(dataset: h5py.Dataset) -> int:
    return -1 if "MATLAB_class" in dataset.attrs else 1


def _datasets(path: Path, file: h5py.File) -> dict[str, h5py.Dataset]:
    """The arrays of numbers. MATLAB stores text as uint16, and the parts of cells under `#`."""
    found = {}

    def note(name: str, item: Any) -> None:
        name = _text(name)
        is_numeric = isinstance(item, h5py.Dataset) and item.dtype.kind in "buif" and item.shape
        if is_numeric and name[0] != "#" and _text(item.attrs.get("MATLAB_class")) != "char":
            found[name] = item

    file.visititems(note)
    for name, link in _links(file).items():
        if isinstance(link, h5py.ExternalLink):
            if (item := file.get(name)) is None:
                raise InputError(f"{path}: {name} is in {link.filename}, which is missing.")
            note(name, item)
            if isinstance(item, h5py.Group):
                item.visititems(lambda inner, each, outer=name: note(f"{outer}/{inner}", each))
        elif name not in found and _is_signal(file, name):  # a second name for an array
            note(name, file.get(name))
    return found


def _group_of(file: h5py.File, name: str) -> Any:
    """The attributes of the group that `name` is in. An array's `parent` may be another file's."""
    group = file.get(name.rpartition("/")[0] or "/")
    return {} if group is None else group.attrs


def _is_signal(file: h5py.File, name: str) -> bool:
    """Whether a NeXus group names this array as its data."""
    return _text(_group_of(file, name).get("signal", "")) == name.rpartition("/")[2]


def _named_axes(file: h5py.File, name: str) -> str | None:
    """Axes as a NeXus group lists them, or by the names of netCDF's dimension scales."""
    if (dataset := file.get(name)) is None:
        return None
    if _is_signal(file, name):
        listed = map(_text, np.ravel(_group_of(file, name).get("axes", ())))
        names = [each for entry in listed for each in entry.split(":")]
    else:
        names = [_text(axis[0].name).rpartition("/")[2] for axis in dataset.dims if len(axis)]
    axes = letters(names) if len(names) == dataset.ndim else None
    return axes if axes and "P" not in axes else None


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
        return Raw(Path(dataset.file.filename), offset, dataset.dtype, dataset.shape, layout)
    return Sliced(path, dataset, layout, dataset.chunks or dataset.shape)
