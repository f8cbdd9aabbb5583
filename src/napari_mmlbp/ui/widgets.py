"""Small widgets that the sections share. All of them show users' text as text, never as markup."""

import html
from collections.abc import Sequence

import numpy as np
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QColor, QIcon, QImage, QPainter, QPaintEvent, QPixmap
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QSizePolicy,
    QSlider,
    QStyle,
    QStyleOptionComboBox,
    QStylePainter,
    QWidget,
)

SPACING = 4
_ARROW_AND_PADDING = 42


class Text(QLabel):
    """Plain text that wraps, and never widens the dock."""

    def __init__(self, text: str = "", lines: int = 0) -> None:
        """`lines` are always kept free, so that what lies below does not jump about."""
        super().__init__(text)
        self._lines = lines
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        policy = self.sizePolicy()
        policy.setHorizontalPolicy(QSizePolicy.Policy.Ignored)
        self.setSizePolicy(policy)

    def heightForWidth(self, width: int) -> int:
        return max(super().heightForWidth(width), self._lines * self.fontMetrics().lineSpacing())

    def tell(self, text: str) -> None:
        """Show `text`, and take no room if it is empty."""
        self.setText(text)
        self.setHidden(not text)


class Line(QLabel):
    """One line of plain text, shortened to fit."""

    def __init__(self, text: str = "") -> None:
        super().__init__(text)
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def paintEvent(self, event: QPaintEvent | None) -> None:
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.width())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, text)


class ComboBox(QComboBox):
    """A drop-down list that neither widens the dock nor takes the keys from the image."""

    def __init__(self, tip: str = "") -> None:
        super().__init__()
        self.setToolTip(tooltip(tip))
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(6)

    def paintEvent(self, event: QPaintEvent | None) -> None:
        option = QStyleOptionComboBox()
        self.initStyleOption(option)
        room = self.width() - _ARROW_AND_PADDING
        option.currentText = self.fontMetrics().elidedText(
            option.currentText, Qt.TextElideMode.ElideRight, room
        )
        with QStylePainter(self) as painter:
            painter.drawComplexControl(QStyle.ComplexControl.CC_ComboBox, option)
            painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)

    def showPopup(self) -> None:
        if view := self.view():
            view.setMinimumWidth(view.sizeHintForColumn(0) + _ARROW_AND_PADDING)
        super().showPopup()

    def offer(self, items: Sequence[tuple[str, object]], current: object) -> None:
        """List (text, value) pairs. Connect to `activated`, which only the user sets off."""
        if list(items) != [(self.itemText(i), self.itemData(i)) for i in range(self.count())]:
            self.clear()
            for text, value in items:
                self.addItem(text, value)
        values = [value for _, value in items]
        self.setCurrentIndex(values.index(current) if current in values else -1)


def check_box(text: str, tip: str) -> QCheckBox:
    box = QCheckBox(text)
    box.setToolTip(tooltip(tip))
    box.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    return box


def slider(low: int, high: int, tip: str) -> QSlider:
    bar = QSlider(Qt.Orientation.Horizontal)
    bar.setRange(low, high)
    bar.setToolTip(tooltip(tip))
    bar.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    return bar


def rule() -> QFrame:
    line = QFrame()
    line.setFixedHeight(1)
    line.setStyleSheet("background: rgba(128, 128, 128, 90);")
    return line


def tooltip(text: str, wrap: bool = True) -> str:
    """`text` as a tooltip that shows any markup literally."""
    style = "pre-wrap" if wrap else "pre"
    return f"<p style='white-space: {style}'>{html.escape(text)}</p>" if text else ""


def caption(text: str) -> str:
    """`text` for a button or menu, where an ampersand would otherwise mark a shortcut."""
    return text.replace("&", "&&")


def swatch(colour: str) -> QIcon:
    pixmap = QPixmap(QSize(12, 12))
    pixmap.fill(QColor(colour))
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)
    return icon


def thumbnail(picture: np.ndarray, side: int) -> QPixmap:
    """`(y, x, 3)` uint8 pixels, scaled to fit a square."""
    (height, width, _), pixels = picture.shape, picture.tobytes()
    image = QImage(pixels, width, height, 3 * width, QImage.Format.Format_RGB888)
    return QPixmap.fromImage(image.scaled(side, side, Qt.AspectRatioMode.KeepAspectRatio))


def row(*items: QWidget | QLayout | str, stretch: int | None = None) -> QHBoxLayout:
    """Lay items side by side; a string becomes a label, and item `stretch` takes spare room."""
    layout = QHBoxLayout()
    layout.setSpacing(SPACING)
    for position, item in enumerate(items):
        if isinstance(item, QLayout):
            layout.addLayout(item, position == stretch)
        else:
            layout.addWidget(QLabel(item) if isinstance(item, str) else item, position == stretch)
    return layout
