"""Which reader a path belongs to, and which files make up its cube."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from napari_mmlbp.errors import InputError
from napari_mmlbp.formats import envi
from napari_mmlbp.formats.limits import refusing
from napari_mmlbp.formats.listing import is_clutter

READERS = {
    suffix: module
    for module, suffixes in {
        "envi": (".hdr", *envi.DATA_SUFFIXES[1:], ".sli"),
        "tiff": (".tif", ".tiff", ".qptiff", ".lsm", ".svs", ".btf", ".tf8", ".tf2"),
        "pictures": (".png", ".jpg", ".jpeg", ".bmp"),
        "matlab": (".mat",),
        "hdf5": (".h5", ".hdf5", ".hdf", ".he5", ".nxs"),
        "npy": (".npy", ".npz"),
    }.items()
    for suffix in suffixes
}
"""The module of this package that reads each file name ending."""
ZARR_MARKERS = ("zarr.json", ".zattrs", ".zgroup", ".zarray")
_ZARR_CHUNK = re.compile(r"(c|[0-9]+)(\.[0-9]+)*")
_SIGNATURES = {
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): "tiff",
    (b"\x89PNG", b"\xff\xd8\xff"): "pictures",
    (b"MATLAB",): "matlab",
    (b"\x89HDF",): "hdf5",
    (b"\x93NUMPY",): "npy",
}


def is_zarr(folder: Path) -> bool:
    return any((folder / marker).is_file() for marker in ZARR_MARKERS)


def reader_of(path: Path) -> str | None:
    """The module that reads an existing path. A file's first bytes count for more than its name."""
    if path.is_dir():
        return "ome_zarr" if is_zarr(path) else "band_folder"
    by_name = READERS.get(path.suffix.lower())
    if by_name in ("envi", None) and envi.header_of(path):
        return "envi"
    with path.open("rb") as file:
        start = file.read(8)
    return next((kind for marks, kind in _SIGNATURES.items() if start.startswith(marks)), by_name)


def files_of(path: Path) -> list[Path]:
    """Every file that the cube at `path` is read from, in a fixed order."""
    if path.is_dir():
        if is_zarr(path):
            return sorted(_zarr_files(path))
        from napari_mmlbp.formats.band_folder import image_files

        return [file for image in image_files(path) for file in files_of(image)]
    kind = READERS.get(path.suffix.lower(), "envi")
    if kind == "envi" and (header := envi.header_of(path)):
        return [header, *(envi.data_candidates(header) if header == path else [path])]
    if kind == "tiff" and ".ome." in path.name.lower():
        from napari_mmlbp.formats.tiff import companions

        with suppress(InputError), refusing(path):  # Reading it will say what is wrong.
            return [path, *companions(path)]
    return [path]


def _zarr_files(store: Path) -> Iterator[Path]:
    """A store's metadata and chunks, without whatever else was put into its folders."""
    for at, folders, names in os.walk(store):
        folders[:] = [name for name in folders if not is_clutter(name)]
        yield from (Path(at, n) for n in names if n in ZARR_MARKERS or _ZARR_CHUNK.fullmatch(n))
