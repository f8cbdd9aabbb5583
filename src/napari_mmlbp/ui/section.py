"""A tab of the panel, which also stands alone in the Plugins menu."""

from typing import TYPE_CHECKING

from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QHideEvent, QShowEvent
from qtpy.QtWidgets import QFrame, QScrollArea, QVBoxLayout, QWidget

from napari_mmlbp.ui.footer import Footer
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.widgets import SPACING

if TYPE_CHECKING:
    from napari.components import ViewerModel


class Section(PanelWidget):
    """What is added to it scrolls if it must, above a footer for progress and errors."""

    inspects = False
    """Whether the review's clicks and keys work on the image while this section is on show."""
    shows_grades = True
    """False for a section about the pixels, whose colours the grades would tint."""

    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self.body = QWidget()
        inner = QVBoxLayout(self.body)
        inner.setContentsMargins(SPACING, SPACING, SPACING, SPACING)
        frame, self.column = self.column, QVBoxLayout()
        self.column.setSpacing(SPACING)
        inner.addLayout(self.column)
        inner.addStretch()
        self.scroller = QScrollArea()
        self.scroller.setWidget(self.body)
        self.scroller.setWidgetResizable(True)
        self.scroller.setFrameShape(QFrame.Shape.NoFrame)
        self.scroller.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.scroller.setMinimumWidth(400)
        self.footer = Footer(napari_viewer)
        """Hidden inside the panel, which has its own."""
        frame.addWidget(self.scroller, 1)
        frame.addWidget(self.footer)

    def sizeHint(self) -> QSize:
        return QSize(410, 540)

    def showEvent(self, event: QShowEvent | None) -> None:
        super().showEvent(event)
        self.session.end_with_window_of(self)
        self.session.overlay.wish(id(self), self.shows_grades)
        if self.inspects:
            self.session.controls.hold(id(self))

    def hideEvent(self, event: QHideEvent | None) -> None:
        super().hideEvent(event)
        if not (event and event.spontaneous()):  # as when minimised
            self.leave()

    def leave(self) -> None:
        """The user has turned to another section, or closed this one."""
        self.session.overlay.wish(id(self), None)
        if self.inspects:
            self.session.controls.release(id(self))
