"""Reading other programs' annotation files. To add a format, add its reader to `READERS`."""

from collections.abc import Callable
from pathlib import Path

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.annotations.masks import read_mask
from napari_mmlbp.io.annotations.qupath import read_geojson
from napari_mmlbp.io.annotations.regions import Regions

READERS: dict[str, Callable[[Path, tuple[int, int]], Regions]] = {
    **dict.fromkeys((".geojson", ".json"), lambda path, _shape: read_geojson(path)),
    **dict.fromkeys((".png", ".tif", ".tiff"), read_mask),
}
"""By lower-case file ending. A reader takes the path and the image's (height, width)."""


def read_regions(path: str | Path, shape: tuple[int, int]) -> Regions:
    """Read an annotation file with the reader for its ending.

    Parameters
    ----------
    path : str or Path
    shape : tuple of int
        The (height, width) of the annotated image, in pixels.

    Raises
    ------
    InputError
        If no reader takes the ending, or the file is damaged.
    """
    path = Path(path)
    if reader := READERS.get(path.suffix.lower()):
        return reader(path, shape)
    raise InputError(f"{path.name}: annotations must be GeoJSON, or a PNG or TIFF label mask.")
