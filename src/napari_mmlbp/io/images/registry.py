"""Which reader a path belongs to, and which files make up its cube.

Image formats that are recognised but not read, and how to convert each.

Several are TIFF or JPEG on the outside. Read as such they would give a preview, a photograph of the
whole slide, or tiles that are not stitched, so they are refused before any reader sees them.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images import envi
from napari_mmlbp.io.limits import refusing
from napari_mmlbp.io.listing import is_clutter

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
        from napari_mmlbp.io.images.band_folder import image_files

        return [file for image in image_files(path) for file in files_of(image)]
    kind = READERS.get(path.suffix.lower(), "envi")
    if kind == "envi" and (header := envi.header_of(path)):
        return [header, *(envi.data_candidates(header) if header == path else [path])]
    if kind == "tiff" and ".ome." in path.name.lower():
        from napari_mmlbp.io.images.tiff import companions

        with suppress(InputError), refusing(path):  # Reading it will say what is wrong.
            return [path, *companions(path)]
    return [path]


def _zarr_files(store: Path) -> Iterator[Path]:
    """A store's metadata and chunks, without whatever else was put into its folders."""
    for at, folders, names in os.walk(store):
        folders[:] = [name for name in folders if not is_clutter(name)]
        yield from (Path(at, n) for n in names if n in ZARR_MARKERS or _ZARR_CHUNK.fullmatch(n))


_QUPATH = "Convert it to OME-TIFF, as with QuPath's File > Export images > OME-TIFF."
_VENDOR = "Export it as SVS or TIFF from the software that made it."
_EDITOR = "Save it as TIFF or PNG."
_FORMATS = {
    suffix: (name, remedy)
    for remedy, names in {
        _QUPATH: {
            "Hamamatsu NDPI": ".ndpi .ndpis",
            "Hamamatsu VMS": ".vms .vmu",
            "Leica SCN": ".scn",
            "Leica LIF": ".lif .lof .xlef",
            "Aperio AFI": ".afi",
            "Ventana BIF": ".bif",
            "3DHISTECH MRXS": ".mrxs",
            "DICOM": ".dcm .dicom",
            "Zeiss CZI": ".czi",
            "Zeiss ZVI": ".zvi",
            "Nikon ND2": ".nd2",
            "Olympus VSI": ".vsi .ets",
            "Olympus FluoView": ".oir .oib .oif",
            "Sakura SVSLIDE": ".svslide",
            "Akoya IM3": ".im3",
            "JPEG 2000": ".jp2 .j2k .jpx",
        },
        _VENDOR: {
            "Philips iSyntax": ".isyntax .i2syntax",
            "KFBIO KFB": ".kfb",
            "Sqray SDPC": ".sdpc",
            "Motic MDS": ".mds .mdsx",
            "UNIC TMAP": ".tmap",
        },
        _EDITOR: {
            "WebP": ".webp",
            "GIF": ".gif",
            "HEIF": ".heic .heif .avif",
            "JPEG XL": ".jxl",
            "JPEG XR": ".jxr",
            "Photoshop": ".psd .psb",
            "Netpbm": ".pgm .ppm .pnm",
            "camera raw": ".dng .cr2 .cr3 .nef .arw .orf",
            "FITS": ".fits",
            "NIfTI": ".nii",
            "NRRD": ".nrrd",
            "MetaImage": ".mha .mhd",
        },
    }.items()
    for name, suffixes in names.items()
    for suffix in suffixes.split()
}
_SIGNATURES_UNSUPPORTED = {
    ".dcm": (128, b"DICM"),
    ".czi": (0, b"ZISRAWFILE"),
    ".nd2": (0, b"\xda\xce\xbe\x0a"),
    ".jp2": (4, b"jP  \r\n"),
}
"""Where in a file which bytes show its format, whatever the file is called."""


def has_unsupported_suffix(path: Path) -> bool:
    """Whether the ending of a name is that of a format that is not read."""
    return path.suffix.lower() in _FORMATS


def is_mrxs_data(folder: Path) -> bool:
    """Whether a folder holds the pixels of an MRXS slide."""
    return (folder / "Slidedat.ini").is_file()


def unsupported_format(path: Path) -> str | None:
    """The usual ending of the format at an existing path, if it is one that is not read."""
    if path.is_dir():
        return ".mrxs" if is_mrxs_data(path) else None
    if has_unsupported_suffix(path):
        return path.suffix.lower()
    with path.open("rb") as file:
        start = file.read(132)
    return next(
        (s for s, (at, mark) in _SIGNATURES_UNSUPPORTED.items() if start.startswith(mark, at)), None
    )


def refusal(path: Path, suffix: str) -> InputError:
    """The error for a file of the format whose usual ending is `suffix`."""
    name, remedy = _FORMATS[suffix]
    if suffix == ".mrxs" and path.is_file() and not path.with_suffix("").is_dir():
        remedy = f"Its data folder, {path.stem}, is missing too. Put that beside it. {remedy}"
    return InputError(f"{path}: is in the {name} format, which cannot be read. {remedy}")
