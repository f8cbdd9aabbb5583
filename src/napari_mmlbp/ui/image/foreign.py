"""An image layer from another reader, as a cube."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from napari_mmlbp.core.cube import Cube, Pixels
from napari_mmlbp.io import units
from napari_mmlbp.io.images.arrays import Sliced, letters
from napari_mmlbp.io.images.axes import Layout, layout_of
from napari_mmlbp.io.images.pictures import without_alpha
from napari_mmlbp.io.limits import check_shape

_NARROWEST_IMAGE = 16
_KNOWN: WeakKeyDictionary[Any, tuple[Any, float | None, Cube]] = WeakKeyDictionary()


def foreign_cube(layer: Any) -> Cube:
    """The layer's pixels, with what its scale and metadata say; the same cube while they stay."""
    stored = list(layer.data) if layer.multiscale else [layer.data]
    layout = _layout(layer, stored[0].shape)
    pixel_size, not_square = units.square_pixel(*(_micrometres(layer, axis) for axis in (-1, -2)))
    known = _KNOWN.get(layer)
    if known and known[0] is stored[0] and known[1] == pixel_size:
        return known[2]
    check_shape(layer.name, layout.arrange(stored[0].shape))
    data, *levels = (_pixels(layer, level, layout) for level in stored)
    listed = [v for key, v in layer.metadata.items() if str(key).lower().startswith("wavelength")]
    listed = [values for values in listed if np.ndim(values) == 1]
    wavelengths, assumed = (
        units.to_nanometres(listed[0], None, data.shape[0]) if listed else (None, ())
    )
    cube = Cube(
        data,
        wavelengths,
        pixel_size,
        rgb=layer.rgb,
        levels=tuple(level for level in levels if level.shape[0] == data.shape[0]),
        assumptions=layout.notes + assumed + not_square,
    )
    _KNOWN[layer] = stored[0], pixel_size, cube
    return cube


def _layout(layer: Any, shape: tuple[int, ...]) -> Layout:
    """The image is in the axes that napari shows; the bands are a labelled or the longest other."""
    leading = list(shape[: layer.ndim - 2])
    axes = "Z" * len(leading) + ("YXC" if layer.rgb else "YX")
    notes: tuple[str, ...] = ()
    if not layer.rgb and math.prod(leading) > 1:
        labelled = letters([*layer.axis_labels[:-2], "y", "x"]) or axes
        band = labelled.index("C") if "C" in labelled else leading.index(max(leading))
        axes = axes[:band] + "C" + axes[band + 1 :]
        if len(shape) == 3 and shape[2] < _NARROWEST_IMAGE <= min(shape[:2]):
            axes, band = "YXC", 2
        if "C" not in labelled:
            notes = (f"The layer's axis of length {shape[band]} is taken as the bands.",)
    if (planes := math.prod(n for axis, n in zip(axes, shape, strict=True) if axis == "Z")) > 1:
        notes += (f"Only the first of the layer's {planes} planes is read.",)
    return layout_of(axes)._replace(notes=notes)


def _pixels(layer: Any, stored: Any, layout: Layout) -> Pixels:
    pixels: Pixels
    if isinstance(stored, np.ndarray):
        pixels = layout.view(stored)
    else:
        chunks = getattr(stored, "chunksize", None) or getattr(stored, "chunks", None)
        if not (isinstance(chunks, tuple) and all(isinstance(side, int) for side in chunks)):
            chunks = [
                256 if axis in (layout.y, layout.x) else 1 for axis in range(len(stored.shape))
            ]
        pixels = Sliced(layer.name, stored, layout, chunks)
    return without_alpha(pixels) if layer.rgb and pixels.shape[0] == 4 else pixels


def _micrometres(layer: Any, axis: int) -> float | None:
    return units.micrometres(abs(layer.scale[axis]), str(layer.units[axis]))
