"""Finding the specimens in a folder."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from napari_mmlbp.errors import InputError
from napari_mmlbp.formats import envi
from napari_mmlbp.formats.band_folder import band_files, image_files, is_band_folder
from napari_mmlbp.formats.kinds import ZARR_MARKERS, files_of, is_zarr
from napari_mmlbp.formats.listing import entries, natural_key
from napari_mmlbp.formats.references import is_reference

_ORPHAN_DATA = (".raw", ".bil", ".bip", ".bsq")
_NOT_SPECIMENS = ("_binary_seg_maps.tif",)
_PREVIEWS = (".png", ".jpg", ".jpeg")
_CAPTURE = "capture"
_DERIVED = re.compile("^(REFLECTANCE|RGBBACKGROUND|RGBSCENE|RGBVIEWFINDER)_")


def find_cubes(folder: Path | str, *, single_band_images: bool = False) -> list[Path]:
    """The specimens in a folder and its subfolders, in natural order, each once.

    A folder of single-band images of one size is one cube, unless `single_band_images`. References
    are left out. Damaged files are not, so that whoever reads them reports them.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder.")
    found = _walk(folder, single_band_images, set())
    return sorted(found, key=lambda path: [natural_key(part) for part in path.parts])


def cube_in(path: Path) -> Path:
    """What opening `path` reads: itself, the Zarr store that it marks, or a camera's capture."""
    if path.name in ZARR_MARKERS:
        return path.parent
    if not path.is_dir() or is_zarr(path):
        return path
    found = _captures(path) or list(islice(_specimens(path), 2))
    return found[0] if len(found) == 1 and _is_header(found[0]) else path


def _is_header(path: Path) -> bool:
    return path.suffix.lower() == ".hdr"


def _captures(folder: Path) -> list[Path]:
    inner = folder / _CAPTURE
    return list(filter(_is_header, _specimens(inner))) if inner.is_dir() else []


def _walk(folder: Path, single_band_images: bool, seen: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    if is_zarr(folder):
        yield folder
        return
    if single_band_images or not is_band_folder(folder):
        found = list(_specimens(folder))
    else:
        found = [] if all(map(is_reference, band_files(folder))) else [folder]
    for entry in entries(folder):
        if entry.is_dir() and not is_reference(folder / entry.name):
            found += _walk(folder / entry.name, single_band_images, seen)
    # Specim's software keeps previews and a processed copy of each capture around it.
    stems = {path.stem for path in _captures(folder)}
    for path in found:
        is_preview = path.stem in stems and path.suffix.lower() in _PREVIEWS
        is_processed = path.stem not in stems and _DERIVED.sub("", path.stem) in stems
        if not (is_preview or is_processed):
            yield path


def _specimens(folder: Path) -> Iterator[Path]:
    """The files directly in a folder that are cubes of their own."""
    images = image_files(folder)
    headers = {path.stem for path in images if _is_header(path)}
    parts: set[Path] = set()
    for path in images:
        is_preview = path.stem in headers and path.suffix.lower() in _PREVIEWS
        if is_preview or path in parts or path.name.endswith(_NOT_SPECIMENS) or is_reference(path):
            continue
        parts.update(files_of(path))
        yield path
    for entry in entries(folder):
        if entry.name.lower().endswith(_ORPHAN_DATA):
            path = folder / entry.name
            if not envi.header_of(path) and not is_reference(path):
                yield path
