"""The tools, undo, and the menu of classes."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QMenu
from superqt.utils import signals_blocked

from napari_mmlbp.review.annotating import Tool
from napari_mmlbp.ui.keys import TOOL_KEYS
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.widgets import row, slider, tooltip

if TYPE_CHECKING:
    from napari.components import ViewerModel

_TIPS = {
    Tool.INSPECT: "Click a tile to see its grade",
    Tool.REGION: "Draw around a region to see its grade",
    Tool.TILE: "Label a whole tile with a click",
    Tool.BRUSH: "Label by painting",
    Tool.OUTLINE: "Label by drawing around a region",
    Tool.ERASE: "Rub out labels",
}


class ToolBar(PanelWidget):
    def __init__(self, napari_viewer: "ViewerModel", class_menu: Callable[[QMenu], None]) -> None:
        super().__init__(napari_viewer)
        self._annotator = annotator = self.session.loop.annotator
        self.tools = {
            tool: self.button(
                tool.value, partial(annotator.set_tool, tool), f"{tip} ({TOOL_KEYS[tool]})"
            )
            for tool, tip in _TIPS.items()
        }
        for button in self.tools.values():
            button.setCheckable(True)
        self.classes = self.menu_button("Classes", class_menu, "Add, rename, recolour or merge.")
        self.undo = self.button("Undo", annotator.undo)
        self.redo = self.button("Redo", annotator.redo)
        self.brush = slider(5, 200, "The width of the brush and the eraser ([ and ])")
        self.brush.valueChanged.connect(lambda value: annotator.set_brush(value / 100))
        self.add(
            row(*self.tools.values()),
            row(self.classes, self.undo, self.redo, " Brush size", self.brush, stretch=4),
        )
        self.follow(self._show_tool, annotator.changed)
        self.follow(self._show_history, self.review.labels_changed)

    def _show_tool(self) -> None:
        for tool, button in self.tools.items():
            button.setChecked(tool == self._annotator.tool)
        with signals_blocked(self.brush):
            self.brush.setValue(round(self._annotator.brush_share * 100))

    def _show_history(self) -> None:
        labels = self.review.project.labels
        for button, step, key in (
            (self.undo, labels.undoable, "Ctrl+Z"),
            (self.redo, labels.redoable, "Ctrl+Shift+Z"),
        ):
            button.setEnabled(step is not None)
            button.setToolTip(tooltip(f"{button.text()} the {step.what} ({key})" if step else ""))
