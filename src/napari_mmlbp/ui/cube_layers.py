"""From a cube to napari's layers, and from any image layer to a cube."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from napari_mmlbp.core.cube import Cube, Pixels
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.lazy import Computed, window
from napari_mmlbp.spectra.colour import MOST_BANDS, ColourView, band_limits, colour_view
from napari_mmlbp.ui.image.foreign import foreign_cube
from napari_mmlbp.ui.image.overview import SCREEN_CHUNKS, Overview

CUBE, SOURCE, ROLE = "mmlbp_cube", "mmlbp_source", "mmlbp_display"
"""The metadata keys of both of a cube's layers."""
CLASSES = "mmlbp_classes"
"""The metadata key of the classes that a sample brings to a new project."""

_AT_ONCE_VALUES = 2**26
"""A cube without a pyramid is shown through an overview if it has more values than this."""
_LONGEST_TEXTURE = 8192
_LARGE_CUBE_BANDS = 6
"""A large cube's colour is made anew at each pan, so from only this many bands."""
_PENDING_GREY = 60


@dataclass(eq=False)
class Display:
    """What the viewer needs to keep one of a cube's layers looking right."""

    pixels: Any
    """The finest level that the layer was made with."""
    overview: Overview | None = None
    limits: np.ndarray | None = None
    """Of a band stack: `(band, 2)` contrast limits."""
    last_limits: tuple[float, ...] = ()
    coarsest: tuple[np.ndarray, ColourView] | None = None
    """napari reads a 2-D layer's coarsest level only once, so it gets an array that we repaint."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "Display":
        return self

    def repaint(self) -> None:
        if self.coarsest:
            self.coarsest[0][...] = self.coarsest[1][:]

    def suit(self, layer: Any, band: int) -> None:
        """Set the band's contrast, unless the user has set one."""
        if self.limits is not None and np.allclose(layer.contrast_limits, self.last_limits):
            layer.contrast_limits = self.limits[band]
            self.last_limits = tuple(layer.contrast_limits)


def layer_data(
    cube: Cube, source: ImageRef | None = None, name: str | None = None
) -> list[tuple[Any, dict[str, Any], str]]:
    """The band stack and, above it, the cube in colour. It reads a sample of the pixels."""
    name = name or cube.name
    size, unit = (cube.pixel_size, "um") if cube.pixel_size else (1, "pixel")

    def layer(levels: list[Any], display: Display, **look: Any) -> tuple[Any, dict[str, Any], str]:
        look["metadata"] = {CUBE: cube, SOURCE: source, ROLE: display}
        if cube.wavelengths is not None:
            look["metadata"]["wavelengths_nm"] = cube.wavelengths
        look["multiscale"] = len(levels) > 1
        return levels if len(levels) > 1 else levels[0], look, "image"

    levels, display = _stack(cube)
    stack = layer(
        levels,
        display,
        name=name,
        rgb=False,
        contrast_limits=display.last_limits,
        scale=(1, size, size),
        units=("pixel", unit, unit),
        axis_labels=("band", "y", "x"),
    )
    if cube.bands == 1:
        return [stack]
    views, display = _picture(cube)
    place = {"scale": (size, size), "units": (unit, unit), "axis_labels": ("y", "x")}
    look = {"name": f"{name} ({views[0].name})", "rgb": True, "contrast_limits": (0, 255)}
    return [stack, layer(views, display, **look, **place)]


def _needs_overview(cube: Cube) -> bool:
    bands, height, width = (cube.levels[-1] if cube.levels else cube.data).shape
    is_large = height * width * max(4, min(bands, 32)) > _AT_ONCE_VALUES
    return max(height, width) > (2048 if is_large else _LONGEST_TEXTURE)


def _stack(cube: Cube) -> tuple[list[Any], Display]:
    limits = band_limits(cube)
    usable = np.delete(limits, cube.bad_bands, 0) if len(cube.bad_bands) < cube.bands else limits
    widest = float(usable.min()), float(usable.max())
    levels: list[Any] = [cube.data, *cube.levels]
    overview = Overview(levels[-1], widest[0]) if _needs_overview(cube) else None
    if overview:
        levels = [*map(_in_screen_chunks, levels), *overview.levels]
    return levels, Display(levels[0], overview, limits, widest)


def _in_screen_chunks(pixels: Pixels) -> Pixels:
    """A file may count a whole band, or rows of its full width, as one chunk."""
    view = Computed(pixels, pixels.shape[0], pixels.dtype, partial(window, pixels))
    view.chunks = SCREEN_CHUNKS
    return view


def _picture(cube: Cube) -> tuple[list[Any], Display]:
    is_large = _needs_overview(cube)
    view = colour_view(cube, _LARGE_CUBE_BANDS if is_large else MOST_BANDS)
    planes, overview = [_remembering(each.planes) for each in (view, *view.levels)], None
    if is_large:
        overview = Overview((view, *view.levels)[-1].planes, _PENDING_GREY)
        planes += overview.levels
    views: list[Any] = [ColourView(view.name, level) for level in planes]
    display = Display(views[0], overview)
    if overview:
        display.coarsest = np.full(views[-1].shape, _PENDING_GREY, np.uint8), views[-1]
        views[-1] = display.coarsest[0]
    return views, display


def _remembering(planes: Pixels) -> Pixels:
    """napari asks for the same window of a 2-D layer again whenever the band slider moves."""
    return Computed(planes, 3, planes.dtype, lru_cache(maxsize=1)(partial(window, planes)))


def cube_of(layer: Any) -> tuple[Cube, ImageRef | None]:
    """The cube that an image layer shows, and the file behind it if this plugin opened it."""
    layer = getattr(layer, "__wrapped__", layer)
    finest = layer.data[0] if layer.multiscale else layer.data
    display = layer.metadata.get(ROLE)
    if display and display.pixels is finest:
        return layer.metadata[CUBE], layer.metadata[SOURCE]
    return foreign_cube(layer), None
