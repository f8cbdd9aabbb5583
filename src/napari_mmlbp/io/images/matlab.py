"""MATLAB files. Those before v7.3 cannot be read in parts, so their image is loaded whole."""

import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images.axes import Answers, Vector, choose_variable, interpret, is_vector
from napari_mmlbp.io.limits import OtherFormat, check_memory

_HEADER_BYTES, _MATRIX, _ZIPPED = 128, 14, 15
_VALUE_TYPES = (1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18)
_PARTS = {4: 4, 5: 6} | dict.fromkeys(range(6, 16), 4)
"""How many elements a real array has, by its class: text, sparse, or numbers."""
_COMPLEX = 0x800
_TYPES = {"double": "f8", "single": "f4", "logical": "?"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def read(path: Path, answers: Answers) -> Cube:
    """Load the variable that is the image, with the wavelengths stored beside it."""
    from scipy.io import matlab

    with path.open("rb") as file:
        if (version := matlab.matfile_version(file)[0]) == 2:
            raise OtherFormat(".h5")
        if version == 1:
            _check_structure(path, file)
            check_memory(path, path.stat().st_size)
            # SciPy cannot list an object, such as a string. It calls each of them None.
            listed = [
                (name, (), "object") if name == "None" else matlab.whosmat(alone)[0]
                for name, alone in matlab.varmats_from_mat(file)
            ]
        else:
            listed = matlab.whosmat(file)

    def load(names: list[str], typed: bool = False) -> dict[str, np.ndarray]:
        with path.open("rb") as file:
            loaded = matlab.loadmat(file, variable_names=names, mat_dtype=typed) if names else {}
        return dict(found for name in names for found in _numeric(name, loaded[name]))

    types = {name: np.dtype(_TYPES[kind]) for name, _, kind in listed if kind in _TYPES}
    shapes = {name: shape for name, shape, _ in listed if name in types}
    arrays = load([name for name in shapes if is_vector(shapes[name])])
    structs = [name for name, shape, kind in listed if (kind, shape) == ("struct", (1, 1))]
    if structs:
        stored = zip(listed, _stored_sizes(path), strict=True)
        check_memory(path, sum(size for (name, _, _), size in stored if name in structs))
        arrays |= load(structs, typed=True)
    shapes |= {name: array.shape for name, array in arrays.items()}
    chosen = choose_variable(path, shapes, answers.variable)
    vectors = [
        Vector(name.rpartition(".")[2], array.ravel())
        for name, array in arrays.items()
        if is_vector(array.shape)
    ]
    dtype = arrays[chosen].dtype if chosen in arrays else types[chosen]
    found = interpret(path, shapes[chosen], dtype, answers, vectors)
    if chosen not in arrays:
        check_memory(path, math.prod(shapes[chosen]) * dtype.itemsize)
        # MATLAB stores whole doubles as integers. SciPy's own cast would drop imaginary parts.
        if chosen not in (stored_values := load([chosen])):
            raise InputError(f"{path}: {chosen} is complex or sparse, and so no image.")
        arrays[chosen] = stored_values[chosen].astype(dtype, copy=False)
    return found.cube(found.layout.view(arrays[chosen]))


def _tag_format(file: BinaryIO) -> struct.Struct:
    """Read the header, and give the format of an element's type and size in its byte order."""
    file.seek(0)
    return struct.Struct("<II" if file.read(_HEADER_BYTES).endswith(b"IM") else ">II")


def _check_structure(path: Path, file: BinaryIO) -> None:
    """SciPy trusts each element's type code, and a wrong one crashes the whole process."""
    tag = _tag_format(file)
    damaged = InputError(
        f"{path}: the file is damaged or cut short: its parts do not fit together."
    )

    def pair() -> tuple[int, int]:
        if len(found := file.read(tag.size)) < tag.size:
            raise damaged
        return tag.unpack(found)

    def check_matrix(end: int) -> None:
        kinds: list[int] = []
        flags = 0
        while (start := file.tell()) < end:
            kind, size = pair()
            if kind >> 16:  # Up to four bytes of data share the tag's eight.
                kind, size = kind & 0xFFFF, 0
            if not kinds:
                if size != tag.size:
                    raise damaged
                flags = pair()[0]
            elif kind == _MATRIX:
                check_matrix(file.tell() + size)
            kinds.append(kind)
            file.seek(start + tag.size + size + -size % 8)
        parts = _PARTS.get(flags & 0xFF)
        allowed = _VALUE_TYPES if parts else (*_VALUE_TYPES, _MATRIX)
        if set(kinds).difference(allowed) or (
            parts and len(kinds) < parts + bool(flags & _COMPLEX)
        ):
            raise damaged

    length = path.stat().st_size
    while file.tell() < length:
        kind, size = pair()
        if (end := file.tell() + size) > length:
            raise damaged
        if kind == _ZIPPED:  # Unzipping it to its end verifies its checksum.
            stream = zlib.decompressobj()
            while block := file.read(min(2**16, end - file.tell())):
                stream.decompress(block)
        else:
            check_matrix(end)
        file.seek(end)
    file.seek(0)


def _stored_sizes(path: Path) -> Iterator[int]:
    """The bytes of each variable once unzipped. For a struct, SciPy tells only by loading it."""
    with path.open("rb") as file:
        tag = _tag_format(file)
        while start := file.read(tag.size):
            kind, size = tag.unpack(start)
            end = file.tell() + size
            if kind == _ZIPPED:
                size = tag.unpack(zlib.decompressobj().decompress(file.read(1024), tag.size))[1]
            yield size
            file.seek(end)


def _numeric(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays of numbers in a variable; those in a struct are named `struct.field`."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "buif":
            yield name, value
        elif value.dtype.names and value.size == 1:
            for field in value.dtype.names:
                yield from _numeric(f"{name}.{field}", value[field].item())
