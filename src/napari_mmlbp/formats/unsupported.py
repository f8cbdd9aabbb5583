"""Image formats that are recognised but not read, and how to convert each.

Several are TIFF or JPEG on the outside. Read as such they would give a preview, a photograph of the
whole slide, or tiles that are not stitched, so they are refused before any reader sees them.
"""

from pathlib import Path

from napari_mmlbp.errors import InputError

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
_SIGNATURES = {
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
    return next((s for s, (at, mark) in _SIGNATURES.items() if start.startswith(mark, at)), None)


def refusal(path: Path, suffix: str) -> InputError:
    """The error for a file of the format whose usual ending is `suffix`."""
    name, remedy = _FORMATS[suffix]
    if suffix == ".mrxs" and path.is_file() and not path.with_suffix("").is_dir():
        remedy = f"Its data folder, {path.stem}, is missing too. Put that beside it. {remedy}"
    return InputError(f"{path}: is in the {name} format, which cannot be read. {remedy}")
