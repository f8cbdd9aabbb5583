"""napari's way in: drag and drop, and File > Open."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from napari_mmlbp.io.images import envi
from napari_mmlbp.io.images.band_folder import is_band_folder
from napari_mmlbp.io.images.folders import cube_in
from napari_mmlbp.io.images.registry import READERS, ZARR_MARKERS, is_zarr, unsupported_format


def get_reader(path: str | Sequence[str]) -> Callable[[Any], list[Any]] | None:
    """`read_layers` if `path` is a cube, or a list of cubes."""
    cubes = [_is_cube(Path(each)) for each in _listed(path)]
    return read_layers if cubes and all(cubes) else None


def _listed(path: str | Path | Sequence[str]) -> list[str | Path]:
    return [path] if isinstance(path, str | Path) else list(path)


def _is_cube(path: Path) -> bool:
    if path.exists() and unsupported_format(path):
        return True  # Reading it says how to convert it.
    if path.is_dir():
        return is_zarr(path) or is_band_folder(path) or cube_in(path) != path
    is_image = path.suffix.lower() in READERS or path.name in ZARR_MARKERS
    return path.exists() and (is_image or envi.header_of(path) is not None)


def read_layers(path: str | Sequence[str]) -> list[Any]:
    """The layers of each cube. In a window, what a file leaves open is asked in a dialog."""
    import napari

    from napari_mmlbp.image_ref import ImageRef
    from napari_mmlbp.ui.cube_layers import layer_data

    viewer = napari.current_viewer()
    layers: list[Any] = []
    for each in map(Path, _listed(path)):
        source = ImageRef(each)
        if viewer is None:
            layers += layer_data(source.open(), source)
            continue
        from napari_mmlbp.ui.image.asking import open_asking
        from napari_mmlbp.ui.image.browsing import follow_cubes

        follow_cubes(viewer)
        if opened := open_asking(source):
            layers += layer_data(opened[1], opened[0])
    return layers or [(None,)]  # napari's sign for a reader that has nothing to add
