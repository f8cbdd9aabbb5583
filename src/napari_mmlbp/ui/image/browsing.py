"""What happens to a cube's layers in a viewer: the band slider, and overviews as they fill in."""

import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Layer
from napari.utils.notifications import show_error
from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtWidgets import QApplication, QLineEdit

from napari_mmlbp.ui.cube_layers import CUBE, ROLE, Display

if TYPE_CHECKING:
    from napari.components import ViewerModel

_REDRAW_MS = 400
_BROWSERS: dict[int, "_Browser"] = {}


def follow_cubes(viewer: "ViewerModel") -> None:
    """From now on, show the band's wavelength on the slider, with a contrast that suits it."""
    viewer = getattr(viewer, "__wrapped__", viewer)
    if id(viewer) not in _BROWSERS:
        _BROWSERS[id(viewer)] = _Browser(viewer)
        weakref.finalize(viewer, _BROWSERS.pop, id(viewer), None)


def display_of(layer: Layer) -> Display | None:
    return layer.metadata.get(ROLE)


class _Browser(QObject):
    _advanced = Signal()
    _failed = Signal(str)

    def __init__(self, viewer: "ViewerModel") -> None:
        super().__init__()
        self._viewer = weakref.ref(viewer)
        self._seen: tuple[list[int], int | None] = [], None
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._redraw)
        self._advanced.connect(self._redraw_soon)
        self._failed.connect(self._complain)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.dims.events.point.connect(self._show_band)
        viewer.dims.events.axis_labels.connect(self._show_band)
        for layer in viewer.layers:
            self._watch(layer)
        self._show_band()

    def _layers(self) -> list[tuple[Any, Display]]:
        viewer = self._viewer()
        return [
            (each, shown)
            for each in (viewer.layers if viewer else ())
            if (shown := display_of(each))
        ]

    def _watch(self, layer: Layer) -> None:
        if (display := display_of(layer)) and display.overview:
            display.overview.advanced.connect(self._on_advanced, unique=True)
            display.overview.failed.connect(self._on_failed, unique=True)
            layer.events.visible.connect(self._redraw_soon)
            self._redraw_soon()

    def _on_inserted(self, event: Any) -> None:
        self._watch(event.value)
        self._show_band()

    def _on_removed(self, event: Any) -> None:
        if (display := display_of(event.value)) and display.overview:
            display.overview.stop()
        self._show_band()

    def _on_advanced(self) -> None:
        with suppress(RuntimeError):  # Qt has already deleted this object.
            self._advanced.emit()

    def _on_failed(self, message: str) -> None:
        with suppress(RuntimeError):
            self._failed.emit(message)

    def _complain(self, message: str) -> None:
        show_error(message)

    def _redraw_soon(self, _event: object = None) -> None:
        if not self._timer.isActive():
            self._timer.start(_REDRAW_MS)

    def _redraw(self) -> None:
        for layer, display in self._layers():
            if display.overview and layer.visible:
                display.repaint()
                if layer.data_level > 0:
                    layer.refresh(extent=False)

    def _show_band(self, _event: object = None) -> None:
        viewer, layers = self._viewer(), self._layers()
        stacks = [(layer, shown) for layer, shown in layers if shown.limits is not None]
        if viewer is None or not stacks or viewer.dims.ndim < 3 or stacks[-1][0].ndim < 3:
            return
        stack, display = stacks[-1]
        cube = stack.metadata[CUBE]
        position = (viewer.dims.point[-3] - stack.translate[0]) / stack.scale[0]
        band = int(np.clip(round(position), 0, cube.bands - 1))
        before, self._seen = self._seen, ([id(layer) for layer in viewer.layers], band)
        if before != self._seen:
            display.suit(stack, band)
        if before[0] == self._seen[0] and before[1] != band:
            # The user has moved the slider, and would see nothing of it under the colour layer.
            for layer, shown in layers:
                if shown.limits is None and layer.metadata[CUBE] is cube:
                    layer.visible = False
        label, old_label = cube.band_label(band), viewer.dims.axis_labels[-3]
        if label != old_label:
            viewer.dims.set_axis_label(viewer.dims.ndim - 3, label)
            if len(label) > len(old_label):
                QTimer.singleShot(100, _fit_slider_labels)  # once a new slider has its width


def _fit_slider_labels() -> None:
    """napari measures a slider's label when it is typed, but not when a program sets it."""
    for window in QApplication.topLevelWidgets():
        for field in window.findChildren(QLineEdit, "axis_label"):
            field.textChanged.emit(field.text())
