"""The mouse and the keys on the image, for as long as the Grade section can be seen."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtGui import QCursor
from qtpy.QtWidgets import QToolTip

from napari_mmlbp.review.annotating import Tool
from napari_mmlbp.review.inspection import readout
from napari_mmlbp.review.loop import Loop
from napari_mmlbp.ui.cube_view import CubeView
from napari_mmlbp.ui.overlay import Overlay
from napari_mmlbp.ui.widgets import tooltip

if TYPE_CHECKING:
    from napari.components import ViewerModel

TOOL_KEYS = {
    Tool.INSPECT: "Q",
    Tool.REGION: "G",
    Tool.TILE: "T",
    Tool.BRUSH: "B",
    Tool.OUTLINE: "D",
    Tool.ERASE: "E",
}
CLASS_KEYS = "1234567890"

_CLICK_REACH = 4  # screen pixels


class Controls:
    def __init__(
        self, viewer: "ViewerModel", loop: Loop, cubes: CubeView, overlay: Overlay
    ) -> None:
        self._viewer, self._loop, self._review = viewer, loop, loop.review
        self._cubes, self._overlay = cubes, overlay
        self._holders: set[int] = set()
        self._keymap_before: dict[Any, Any] = {}
        self._keymap_ours: dict[Any, Any] = {}
        self._double_clicks: list[Any] = []
        self._panning = False
        self.hovered: tuple[int | None, str] = None, ""
        loop.annotator.changed.connect(self._on_tool)
        cubes.placed.connect(self._suit_canvas)

    def hold(self, holder: int) -> None:
        """Take the mouse and keys until every holder has called `release`."""
        if not self._holders:
            self._attach()
        self._holders.add(holder)
        self._suit_canvas()

    def release(self, holder: int) -> None:
        if self._holders == {holder}:
            self._loop.annotator.set_tool(Tool.INSPECT)
            self._detach()
        self._holders.discard(holder)

    def _keys(self) -> dict[str, Callable[[], object]]:
        loop, annotator, overlay = self._loop, self._loop.annotator, self._overlay
        return {
            **{key: partial(annotator.set_tool, tool) for tool, key in TOOL_KEYS.items()},
            **{key: partial(loop.press_class, index) for index, key in enumerate(CLASS_KEYS)},
            "A": loop.accept,
            "N": loop.next_doubt,
            "H": lambda: overlay.set_look(visible=not overlay.look.visible),
            "U": lambda: overlay.set_look(
                mode="grade" if overlay.look.mode == "confidence" else "confidence", visible=True
            ),
            "L": lambda: loop.trainer.set_live(not self._review.project.settings.live),
            "[": partial(annotator.scale_brush, 0.8),
            "]": partial(annotator.scale_brush, 1.25),
            "Escape": self._let_go,
            "PageUp": partial(loop.step_cube, -1),
            "PageDown": partial(loop.step_cube, +1),
            "Control-Z": annotator.undo,
            "Control-Shift-Z": annotator.redo,
            "Control-S": lambda: self._review.say("Everything is saved as you work."),
        }

    def _attach(self) -> None:
        viewer = self._viewer
        self._keymap_before = dict(viewer.keymap)
        for key, action in self._keys().items():
            viewer.bind_key(key, self._on_key(action), overwrite=True)
        viewer.bind_key("Space", lambda _: (yield from self._pan_while_held()), overwrite=True)
        self._keymap_ours = dict(viewer.keymap.items() - self._keymap_before.items())
        viewer.mouse_drag_callbacks.append(self._on_press)
        viewer.mouse_move_callbacks.append(self._on_hover)
        viewer.layers.selection.events.active.connect(self._suit_canvas, position="last")

    def _detach(self) -> None:
        viewer = self._viewer
        for key, action in self._keymap_ours.items():
            if viewer.keymap.get(key) is action:
                del viewer.keymap[key]
                if key in self._keymap_before:
                    viewer.keymap[key] = self._keymap_before[key]
        viewer.mouse_drag_callbacks.remove(self._on_press)
        viewer.mouse_move_callbacks.remove(self._on_hover)
        viewer.layers.selection.events.active.disconnect(self._suit_canvas)

    def _on_key(self, action: Callable[[], object]) -> Callable[[object], None]:
        def press(_viewer: object) -> None:
            with self._review.attempt():
                action()

        return press

    def _let_go(self) -> None:
        self._loop.inspector.clear()
        self._loop.annotator.set_tool(Tool.INSPECT)

    def _pan_while_held(self) -> Iterator[None]:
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
        return flat and self._cubes.anchor is not None and (not layer or layer.mode == "pan_zoom")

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
            if reach < _CLICK_REACH:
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

    def _on_hover(self, _viewer: object, event: Any) -> None:
        shown, cell, text = self._review.shown, None, ""
        if shown and self._is_ours and not event.is_dragging:
            cell = shown.grid.at(*self._cubes.to_cube(event.position))
            text = "" if cell is None else readout(shown, cell)
        if (cell, text) != self.hovered:
            self.hovered = cell, text
            QToolTip.hideText()  # or the same text would stay where it was
            quiet = self._loop.annotator.tool.drags
            QToolTip.showText(QCursor.pos(), "" if quiet else tooltip(text, wrap=False))
