"""Going from one cube's layers to the next one's with as short a pause as can be."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.components import LayerList
from napari.layers import Image, Layer

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.ui.cube_layers import ROLE, layer_data

LayerData = list[tuple[Any, dict[str, Any], str]]


def prepared(cube: Cube, source: ImageRef | None, name: str | None) -> LayerData:
    """A cube's layer data, with its colour picture computed. Call it off the interface thread."""
    layers = layer_data(cube, source, name)
    for pixels, look, _ in layers:
        if look["rgb"] and not look["multiscale"]:
            np.asarray(pixels)  # it remembers the last window that was asked for
    return layers


def layers_for(new: LayerData, old: list[Image], band: int) -> list[Any]:
    """Refill `old` where it can show `new`: napari is slow to remove a layer and to add one."""
    if len(old) != len(new) or not all(map(_can_show, old, new)):
        return [Layer.create(*each) for each in new]
    for layer, (pixels, look, _) in zip(old, new, strict=True):
        layer.metadata, layer.name = look["metadata"], look["name"]
        layer.data = pixels
        if not look["rgb"]:
            layer.contrast_limits_range = layer.contrast_limits = look["contrast_limits"]
            look["metadata"][ROLE].suit(layer, min(band, pixels.shape[0] - 1))
    return old


def remove(layers: LayerList, leaving: Sequence[Layer]) -> None:
    """In one batch, or napari collects all garbage and lays out the scene after each."""
    if leaving:
        with layers.batched_update():
            for layer in leaving:
                layers.remove(layer)


def _can_show(layer: Image, new: tuple[Any, dict[str, Any], str]) -> bool:
    pixels, look, _ = new
    return (
        ROLE in layer.metadata
        and not (layer.source.path or layer.source.sample)  # or napari would go on naming that
        and not (layer.multiscale or look["multiscale"])
        and (layer.rgb, layer.data.dtype) == (look["rgb"], pixels.dtype)
        and (layer.rgb or layer.data.shape[0] == pixels.shape[0])
        and tuple(layer.scale) == tuple(look["scale"])
        and (layer.units[-1] == "pixel") == (look["units"][-1] == "pixel")
    )
