"""The Grade section, top to bottom in the order of the work."""

from typing import TYPE_CHECKING

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QPushButton, QWidget

from napari_mmlbp.review.wording import next_step
from napari_mmlbp.ui.grade.class_list import ClassList
from napari_mmlbp.ui.grade.look_bar import LookBar
from napari_mmlbp.ui.grade.model_bar import ModelBar
from napari_mmlbp.ui.grade.reasons import Reasons
from napari_mmlbp.ui.grade.tile_card import TileCard
from napari_mmlbp.ui.grade.tool_bar import ToolBar
from napari_mmlbp.ui.section import Section
from napari_mmlbp.ui.widgets import Text, row, rule

if TYPE_CHECKING:
    from napari.components import ViewerModel


class GradeSection(Section):
    inspects = True

    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        loop = self.session.loop
        self.hint = Text(lines=2)
        self.hint.setStyleSheet("font-weight: bold;")
        self.classes = ClassList(napari_viewer)
        self.tools = ToolBar(napari_viewer, self.classes.fill_menu)
        self.model = ModelBar(napari_viewer)
        self.look = LookBar(napari_viewer)
        self.card = TileCard(napari_viewer)
        self.reasons = Reasons(napari_viewer)
        self.advanced: QWidget | None = None
        self.why = self.button("Why this grade?", lambda: self._fold(self.why, self.reasons))
        self.more = self.button("Advanced", self._fold_advanced, "The method and the tile size.")
        self.why.setCheckable(True)
        self.more.setCheckable(True)
        self.add(self.hint, self.classes, self.tools, rule(), self.model, self.look, rule())
        self.add(self.card, row(self.why, self.more, stretch=0), self.reasons)
        self.reasons.hide()
        self.follow(
            lambda: self.hint.setText(next_step(loop)),
            loop.annotator.changed,
            loop.inspector.changed,
            self.review.shown_changed,
            self.review.model_changed,
        )

    def _fold_advanced(self) -> None:
        if self.advanced is None:
            from napari_mmlbp.ui.grade.advanced import Advanced

            self.advanced = Advanced(self.viewer)
            self.add(self.advanced)
        self._fold(self.more, self.advanced)

    def _fold(self, button: QPushButton, part: QWidget) -> None:
        part.setVisible(button.isChecked())
        bar = self.scroller.verticalScrollBar()
        if bar and button.isChecked():
            QTimer.singleShot(150, self.while_alive(lambda: bar.setValue(bar.maximum())))
