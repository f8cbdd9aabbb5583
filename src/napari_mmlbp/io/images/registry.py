"""The image formats: how each is recognised, which module reads it, and which files it uses.

`FORMATS` is the one table of them. It also lists formats that are recognised but not read. Several
of those are TIFF or JPEG on the outside, and read as such they would give a preview, a photograph
of the whole slide, or tiles that are not stitched.
"""

import importlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images import envi
from napari_mmlbp.io.images.axes import Answers
from napari_mmlbp.io.limits import OtherFormat, check_shape, refusing
from napari_mmlbp.io.listing import entries, is_clutter

ZARR_MARKERS = ("zarr.json", ".zattrs", ".zgroup", ".zarray")
_ZARR_CHUNK = re.compile(r"(c|[0-9]+)(\.[0-9]+)*")
_QUPATH = "Convert it to OME-TIFF, as with QuPath's File > Export images > OME-TIFF."
_VENDOR = "Export it as SVS or TIFF from the software that made it."
_EDITOR = "Save it as TIFF or PNG."


@dataclass(frozen=True)
class Format:
    """An image format. It has either a `reader` or a `remedy`."""

    name: str
    endings: str
    """Lower-case file name endings, with spaces between them."""
    reader: str = ""
    """The module of this package with its `read(path, answers)`, imported on first use."""
    remedy: str = ""
    """How to convert a format that is not read."""
    signatures: tuple[bytes, ...] = ()
    """Bytes that show the format whatever a file is called."""
    signature_offset: int = 0
    markers: tuple[str, ...] = ()
    """For a format that is a folder: the names of files that show it."""
    files: Callable[[Path], list[Path]] = lambda path: [path]
    """Every file that the image at a path is read from, in a fixed order."""

    def marks(self, folder: Path) -> bool:
        """Whether `folder` holds one of the `markers`."""
        return any((folder / marker).is_file() for marker in self.markers)


def _tiff_files(path: Path) -> list[Path]:
    if ".ome." in path.name.lower():
        from napari_mmlbp.io.images.tiff import companions  # tifffile is slow to import

        with suppress(InputError), refusing(path):  # Reading it will say what is wrong.
            return [path, *companions(path)]
    return [path]


def _zarr_files(store: Path) -> list[Path]:
    """A store's metadata and chunks, without whatever else was put into its folders."""
    found: list[Path] = []
    for at, folders, names in os.walk(store):
        folders[:] = [name for name in folders if not is_clutter(name)]
        found += (Path(at, n) for n in names if n in ZARR_MARKERS or _ZARR_CHUNK.fullmatch(n))
    return sorted(found)


# A spectral library (.sli) goes to the reader so that it can say what the file is.
ENVI = Format("ENVI", f".hdr .sli {' '.join(envi.DATA_SUFFIXES)}", "envi", files=envi.files)
ZARR = Format("OME-Zarr", ".zarr", "ome_zarr", markers=ZARR_MARKERS, files=_zarr_files)
MRXS = Format("3DHISTECH MRXS", ".mrxs", remedy=_QUPATH, markers=("Slidedat.ini",))
FORMATS = (
    ENVI,
    Format(
        "TIFF",
        ".tif .tiff .qptiff .lsm .svs .btf .tf8 .tf2",
        "tiff",
        signatures=(b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
        files=_tiff_files,
    ),
    MRXS,
    ZARR,
    Format("MATLAB", ".mat", "matlab", signatures=(b"MATLAB",)),
    Format("HDF5", ".h5 .hdf5 .hdf .he5 .nxs", "hdf5", signatures=(b"\x89HDF",)),
    Format("NumPy", ".npy .npz", "npy", signatures=(b"\x93NUMPY",)),
    Format("PNG", ".png", "pictures", signatures=(b"\x89PNG",)),
    Format("JPEG", ".jpg .jpeg", "pictures", signatures=(b"\xff\xd8\xff",)),
    Format("BMP", ".bmp", "pictures"),
    Format("Hamamatsu NDPI", ".ndpi .ndpis", remedy=_QUPATH),
    Format("Hamamatsu VMS", ".vms .vmu", remedy=_QUPATH),
    Format("Leica SCN", ".scn", remedy=_QUPATH),
    Format("Leica LIF", ".lif .lof .xlef", remedy=_QUPATH),
    Format("Aperio AFI", ".afi", remedy=_QUPATH),
    Format("Ventana BIF", ".bif", remedy=_QUPATH),
    Format("DICOM", ".dcm .dicom", remedy=_QUPATH, signatures=(b"DICM",), signature_offset=128),
    Format("Zeiss CZI", ".czi", remedy=_QUPATH, signatures=(b"ZISRAWFILE",)),
    Format("Zeiss ZVI", ".zvi", remedy=_QUPATH),
    Format("Nikon ND2", ".nd2", remedy=_QUPATH, signatures=(b"\xda\xce\xbe\x0a",)),
    Format("Olympus VSI", ".vsi .ets", remedy=_QUPATH),
    Format("Olympus FluoView", ".oir .oib .oif", remedy=_QUPATH),
    Format("Sakura SVSLIDE", ".svslide", remedy=_QUPATH),
    Format("Akoya IM3", ".im3", remedy=_QUPATH),
    Format(
        "JPEG 2000", ".jp2 .j2k .jpx", remedy=_QUPATH, signatures=(b"jP  \r\n",), signature_offset=4
    ),
    Format("Philips iSyntax", ".isyntax .i2syntax", remedy=_VENDOR),
    Format("KFBIO KFB", ".kfb", remedy=_VENDOR),
    Format("Sqray SDPC", ".sdpc", remedy=_VENDOR),
    Format("Motic MDS", ".mds .mdsx", remedy=_VENDOR),
    Format("UNIC TMAP", ".tmap", remedy=_VENDOR),
    Format("WebP", ".webp", remedy=_EDITOR),
    Format("GIF", ".gif", remedy=_EDITOR),
    Format("HEIF", ".heic .heif .avif", remedy=_EDITOR),
    Format("JPEG XL", ".jxl", remedy=_EDITOR),
    Format("JPEG XR", ".jxr", remedy=_EDITOR),
    Format("Photoshop", ".psd .psb", remedy=_EDITOR),
    Format("Netpbm", ".pgm .ppm .pnm", remedy=_EDITOR),
    Format("camera raw", ".dng .cr2 .cr3 .nef .arw .orf", remedy=_EDITOR),
    Format("FITS", ".fits", remedy=_EDITOR),
    Format("NIfTI", ".nii", remedy=_EDITOR),
    Format("NRRD", ".nrrd", remedy=_EDITOR),
    Format("MetaImage", ".mha .mhd", remedy=_EDITOR),
)
BY_ENDING = {ending: each for each in FORMATS for ending in each.endings.split()}
READERS = {ending: each.reader for ending, each in BY_ENDING.items() if each.reader}
"""The module that reads each file name ending."""
# Later offsets come first: a DICOM file may begin like a TIFF.
_SIGNED = sorted((f for f in FORMATS if f.signatures), key=lambda f: -f.signature_offset)
_HEAD_BYTES = max(f.signature_offset + len(mark) for f in _SIGNED for mark in f.signatures)


def format_of(path: Path) -> Format | None:
    """The format of an existing file or folder, if it is a known one.

    A file's first bytes count for more than its name, unless the name is that of a format that is
    not read, or an ENVI header lies beside it.
    """
    if path.is_dir():
        return next((each for each in FORMATS if each.marks(path)), None)
    by_name = BY_ENDING.get(path.suffix.lower())
    if by_name and by_name.remedy:
        return by_name
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    signed = next((f for f in _SIGNED if head.startswith(f.signatures, f.signature_offset)), None)
    if signed and signed.remedy:
        return signed
    return ENVI if by_name in (ENVI, None) and envi.header_of(path) else signed or by_name


def unsupported_format(path: Path) -> Format | None:
    """The format of an existing file or folder, if it is one that is not read."""
    found = format_of(path)
    return found if found and found.remedy else None


def has_unsupported_suffix(path: Path) -> bool:
    """Whether the ending of a name is that of a format that is not read."""
    return path.suffix.lower() in BY_ENDING and path.suffix.lower() not in READERS


def is_zarr(folder: Path) -> bool:
    """Whether a folder is a Zarr store."""
    return ZARR.marks(folder)


def image_files(folder: Path) -> list[Path]:
    """The images directly in a folder, in natural order; of an ENVI pair, the header."""
    kinds = ((entry, Path(entry.name).suffix.lower()) for entry in entries(folder))
    return [
        folder / entry.name
        for entry, suffix in kinds
        if (suffix == ".hdr" or READERS.get(suffix, "envi") != "envi") and entry.is_file()
    ]


def files_of(path: Path) -> list[Path]:
    """Every file that the cube at `path` is read from, in a fixed order."""
    if not path.is_dir():
        found = BY_ENDING.get(path.suffix.lower(), ENVI)  # ENVI's data file may have any name.
        return [path] if found is ZARR else found.files(path)
    if (marked := format_of(path)) and marked.reader:
        return marked.files(path)
    return [file for image in image_files(path) for file in files_of(image)]


def read_format(path: Path, answers: Answers) -> Cube:
    """Open a file, or a folder such as a Zarr store, with the reader of its format.

    Raises
    ------
    InputError
        If it is missing, damaged, past a limit, or of a format that is not read.
    """
    with refusing(path):
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder.")
        if not path.is_dir() and not path.stat().st_size:
            raise InputError(f"{path}: the file is empty.")
        if (found := format_of(path)) is None:
            known = ", ".join(each.name for each in FORMATS if each.reader)
            raise InputError(
                f"{path}: is not an image of a known kind ({known} or a folder of bands)."
            )
        try:
            cube = _read_as(found, path, answers)
        except OtherFormat as other:
            cube = _read_as(BY_ENDING[other.ending], path, answers)
    check_shape(path, cube.data.shape)
    if cube.data.dtype.kind not in "buif":
        raise InputError(f"{path}: holds {cube.data.dtype} values, which are no intensities.")
    return replace(cube, path=path)


def _read_as(found: Format, path: Path, answers: Answers) -> Cube:
    if found.reader:
        return importlib.import_module(f"{__package__}.{found.reader}").read(path, answers)
    remedy = found.remedy
    if found is MRXS and path.is_file() and not path.with_suffix("").is_dir():
        remedy = f"Its data folder, {path.stem}, is missing too. Put that beside it. {remedy}"
    raise InputError(
        f"{path}: is in the {found.name} format, which cannot be read. {remedy}"
    ) from None
