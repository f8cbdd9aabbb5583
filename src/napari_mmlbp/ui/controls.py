"""The mouse and the keys on the image, for as long as a section that uses them can be seen."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Surface
from qtpy.QtGui import QCursor
from qtpy.QtWidgets import QToolTip

from napari_mmlbp.review.annotating import Tool
from napari_mmlbp.review.inspection import readout
from napari_mmlbp.review.loop import Loop
from napari_mmlbp.ui import keys
from napari_mmlbp.ui.cube_view import CubeView
from napari_mmlbp.ui.overlay import Overlay
from napari_mmlbp.ui.widgets import tooltip

if TYPE_CHECKING:
    from napari.components import ViewerModel

CLICK_REACH = 4  # screen pixels


class Controls:
    def __init__(
        self, viewer: "ViewerModel", loop: Loop, cubes: CubeView, overlay: Overlay
    ) -> None:
        self._viewer, self._loop, self._review = viewer, loop, loop.review
        self._cubes, self._overlay = cubes, overlay
        self._holders: set[int] = set()
        self._keys = keys.bindings(loop, overlay) | {"Space": self._pan_while_held}
        self._attached, self._layer_keys = ExitStack(), ExitStack()
        self._double_clicks: list[Any] = []
        self._panning = False
        self.hovered: tuple[int | None, str] = None, ""
        loop.annotator.changed.connect(self._on_tool)
        cubes.placed.connect(self._suit_canvas)
        loop.inspector.travelled.connect(self._drop_readout)
        loop.review.cube_changed.connect(self._drop_readout)
        loop.review.shown_changed.connect(self._check_readout)

    def hold(self, holder: int) -> None:
        """Take the mouse and keys until every holder has called `release`."""
        if not self._holders:
            self._attach()
        self._holders.add(holder)
        self._suit_canvas()

    def release(self, holder: int) -> None:
        if holder in self._holders:
            self._loop.annotator.set_tool(Tool.INSPECT)
        if self._holders == {holder}:
            self._attached.close()
        self._holders.discard(holder)

    def close(self) -> None:
        self._holders.clear()
        self._attached.close()

    def _attach(self) -> None:
        viewer, hooks = self._viewer, self._attached
        hooks.callback(keys.borrow(viewer, self._keys))
        for callbacks, hook in (
            (viewer.mouse_drag_callbacks, self._on_press),
            (viewer.mouse_move_callbacks, self._on_hover),
        ):
            callbacks.append(hook)
            hooks.callback(callbacks.remove, hook)
        selected = viewer.layers.selection.events.active
        selected.connect(self._on_selected, position="last")
        hooks.callback(selected.disconnect, self._on_selected)
        hooks.callback(self._layer_keys.close)
        self._on_selected()

    def _on_selected(self, _event: object = None) -> None:
        """The active layer's keys beat the viewer's. Layers with drawing tools keep theirs."""
        self._layer_keys.close()
        if isinstance(layer := self._viewer.layers.selection.active, Image | Surface):
            self._layer_keys.callback(keys.borrow(layer, self._keys))
        self._suit_canvas()

    def _pan_while_held(self, _owner: object) -> Iterator[None]:
        layer: Any = self._viewer.layers.selection.active
        mode = None if self._is_ours else layer and layer.mode
        self._panning = True
        if mode:
            layer.mode = "pan_zoom"
        self._suit_canvas()
        yield
        self._panning = False
        if mode:
            layer.mode = mode
        self._suit_canvas()

    @property
    def _is_ours(self) -> bool:
        """The cube is on show in 2-D, and no tool of napari's own is in use."""
        layer, dims = self._viewer.layers.selection.active, self._viewer.dims
        flat = sorted(dims.displayed) == [dims.ndim - 2, dims.ndim - 1]
        return flat and self._cubes.layer is not None and (not layer or layer.mode == "pan_zoom")

    def _on_tool(self) -> None:
        if self._loop.annotator.tool != Tool.INSPECT and (anchor := self._cubes.layer):
            anchor.mode = "pan_zoom"
            self._viewer.layers.selection.active = anchor
        self._suit_canvas()

    def _suit_canvas(self, _event: object = None) -> None:
        if not self._holders:
            return
        viewer, annotator = self._viewer, self._loop.annotator
        tool = annotator.tool if self._is_ours and not self._panning else Tool.INSPECT
        # Labelling neighbouring tiles quickly must not zoom in.
        zooms = viewer.mouse_double_click_callbacks
        every = [*self._double_clicks, *zooms]
        zooms[:], self._double_clicks = (every, []) if tool == Tool.INSPECT else ([], every)
        layer = viewer.layers.selection.active
        if not layer or layer.mode == "pan_zoom":
            viewer.scene.camera.mouse_pan = not tool.drags
            viewer.cursor.size = annotator.brush_width * self._cubes.pixel_width
            viewer.cursor.style = (
                "circle" if tool.paints else "standard" if tool == Tool.INSPECT else "cross"
            )

    def _on_press(self, _viewer: object, event: Any) -> Iterator[None]:
        if event.button != 1 or event.modifiers or self._panning or not self._is_ours:
            return
        annotator, cube = self._loop.annotator, self._review.cube
        start, reach, path = np.array(event.pos), 0.0, [self._cubes.to_cube(event.position)]
        while event.type != "mouse_release":
            yield
            reach = max(reach, float(np.hypot(*(event.pos - start))))
            if annotator.tool.drags and self._is_ours and cube is self._review.cube:
                path.append(self._cubes.to_cube(event.position))
                self._overlay.draw_sketch(annotator.area_drawn(path), self._sketch_colour())
        with self._review.attempt():
            if cube is not self._review.cube:
                return
            if annotator.tool != Tool.INSPECT:
                self._overlay.set_look(visible=True)
            if reach < CLICK_REACH:
                annotator.click(*path[0])
            elif annotator.tool.drags:
                annotator.drag(path)
        self._overlay.draw_pointer()

    def _sketch_colour(self) -> str:
        annotator = self._loop.annotator
        chosen = [
            each for each in self._review.project.labels.classes if each.name == annotator.label
        ]
        return chosen[0].colour if chosen and annotator.tool.labels else "#FFFFFF"

    def _check_readout(self) -> None:
        (cell, text), grade_map = self.hovered, self._review.grade_map
        if cell is not None and not (
            grade_map and cell < len(grade_map.grid) and readout(grade_map, cell) == text
        ):
            self._drop_readout()

    def _drop_readout(self) -> None:
        """Another tile, or another grade, now lies under a pointer that has not moved."""
        self.hovered = None, ""
        QToolTip.hideText()

    def _on_hover(self, _viewer: object, event: Any) -> None:
        grade_map, cell, text = self._review.grade_map, None, ""
        if grade_map and self._is_ours and not event.is_dragging:
            cell = grade_map.grid.at(*self._cubes.to_cube(event.position))
            text = "" if cell is None else readout(grade_map, cell)
        if (cell, text) != self.hovered:
            self.hovered = cell, text
            QToolTip.hideText()  # or the same text would stay where it was
            quiet = self._loop.annotator.tool.drags
            QToolTip.showText(QCursor.pos(), "" if quiet else tooltip(text, wrap=False))
