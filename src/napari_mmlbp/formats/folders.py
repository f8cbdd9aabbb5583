"""Finding the specimens in a folder."""

from collections.abc import Iterator
from pathlib import Path

from napari_mmlbp.errors import InputError
from napari_mmlbp.formats import envi
from napari_mmlbp.formats.band_folder import image_files, is_band_folder
from napari_mmlbp.formats.kinds import files_of, is_zarr
from napari_mmlbp.formats.listing import entries, natural_key
from napari_mmlbp.formats.references import is_reference

_ORPHAN_DATA = (".raw", ".bil", ".bip", ".bsq")
_NOT_SPECIMENS = ("_binary_seg_maps.tif",)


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


def _walk(folder: Path, single_band_images: bool, seen: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    if is_zarr(folder):
        yield folder
        return
    if not single_band_images and is_band_folder(folder):
        yield folder
    else:
        yield from specimens(folder)
    for entry in entries(folder):
        if entry.is_dir() and not is_reference(folder / entry.name):
            yield from _walk(folder / entry.name, single_band_images, seen)


def specimens(folder: Path) -> Iterator[Path]:
    """The files directly in a folder that are cubes of their own."""
    images = image_files(folder)
    headers = {path.stem for path in images if path.suffix.lower() == ".hdr"}
    parts: set[Path] = set()
    for path in images:
        is_preview = path.stem in headers and path.suffix.lower() in (".png", ".jpg", ".jpeg")
        if is_preview or path in parts or path.name.endswith(_NOT_SPECIMENS) or is_reference(path):
            continue
        parts.update(files_of(path))
        yield path
    for entry in entries(folder):
        if entry.name.lower().endswith(_ORPHAN_DATA):
            path = folder / entry.name
            if not envi.header_of(path) and not is_reference(path):
                yield path
