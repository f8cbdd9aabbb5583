"""Chosen bands as coloured layers whose light adds up."""

import colorsys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from napari.utils.colormaps import Colormap

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.spectra.bands import positions
from napari_mmlbp.ui.cube_layers import CUBE
from napari_mmlbp.ui.texture.preview import Preview

if TYPE_CHECKING:
    from napari_mmlbp.ui.session import Session

MOST_LAYERS = 12


def band_colours(count: int) -> np.ndarray:
    """`(count, 3)` colours from blue to red that add up to white, as bare glass should."""
    hues = np.array([colorsys.hsv_to_rgb(hue, 1, 1) for hue in np.linspace(2 / 3, 0, count)])
    if count < 3:
        hues = np.array([[1, 1, 1]] if count == 1 else [[0, 1, 1], [1, 0, 0]])
    return hues / hues.sum(axis=0)


class BandLayers:
    """The cube's own layers are hidden for as long as any of these is in the viewer."""

    def __init__(
        self, session: "Session", cube: Cube, bands: Sequence[int], limits: np.ndarray
    ) -> None:
        self._layers = session.viewer.layers
        rising = sorted(bands, key=positions(cube).__getitem__, reverse=cube.rgb)
        self.previews = [
            Preview(
                session,
                cube,
                band,
                block=512,
                name=cube.band_label(band),
                colormap=Colormap([(0, 0, 0), colour], name=f"band colour {colour.round(2)}"),
                contrast_limits=limits[band],
                blending="additive",
            )
            for band, colour in zip(rising, band_colours(len(rising)), strict=True)
        ]
        own = (
            each for each in self._layers if each is session.cubes.layer or CUBE in each.metadata
        )
        self._hidden = [each for each in own if each.visible]
        with self._layers.batched_update():
            for preview in self.previews:
                preview.show()
        for layer in self._hidden:
            layer.visible = False
        self._listener = lambda _: self._on_removed()  # napari would not keep a method alive
        self._layers.events.removed.connect(self._listener)

    @property
    def are_shown(self) -> bool:
        return any(preview.is_shown for preview in self.previews)

    def remove(self) -> None:
        with self._layers.batched_update():
            for preview in self.previews:
                preview.remove()

    def _on_removed(self) -> None:
        if not self.are_shown:
            self._layers.events.removed.disconnect(self._listener)
            for layer in self._hidden:
                layer.visible = True
