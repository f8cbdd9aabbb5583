"""NumPy's `.npy` files, which are mapped, and `.npz` archives. Nothing is ever unpickled."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images.axes import Answers, Raw, Vector, choose_variable, interpret, is_vector
from napari_mmlbp.io.limits import check_length, check_memory


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if npy_format.read_magic(file) == (1, 0):
        return npy_format.read_array_header_1_0(file)
    return npy_format.read_array_header_2_0(file)


def read(path: Path, answers: Answers) -> Cube:
    """Map a `.npy` file, or load the array of a `.npz` archive that is the image."""
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            return _read_archive(path, answers)
        file.seek(0)
        shape, fortran, dtype = _header(file)
        offset = file.tell()
    if dtype.kind not in "buif" or sum(side > 1 for side in shape) < 2 or min(shape) < 1:
        raise InputError(f"{path}: holds no array of numbers that could be an image.")
    check_length(path, offset + math.prod(shape) * dtype.itemsize)
    found = interpret(path, shape, dtype, answers)
    stored = (shape[::-1], found.layout.reversed()) if fortran else (shape, found.layout)
    return found.cube(Raw(path, offset, dtype, *stored))


def _read_archive(path: Path, answers: Answers) -> Cube:
    with zipfile.ZipFile(path) as archive:
        headers = {
            name.removesuffix(".npy"): _header(archive.open(name))
            for name in archive.namelist()
            if name.endswith(".npy")
        }
    shapes = {name: shape for name, (shape, _, dtype) in headers.items() if dtype.kind in "buif"}
    chosen = choose_variable(path, shapes, answers.variable)
    shape, _, dtype = headers[chosen]
    check_memory(path, math.prod(shape) * dtype.itemsize)
    with np.load(path) as arrays:
        vectors = [Vector(name, arrays[name].ravel()) for name in shapes if is_vector(shapes[name])]
        found = interpret(path, shape, dtype, answers, vectors)
        return found.cube(found.layout.view(arrays[chosen]))
