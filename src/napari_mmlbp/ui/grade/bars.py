"""Labelled horizontal bars."""

from typing import NamedTuple

from qtpy.QtCore import QRect, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

_ROW, _FIGURE = 16, 52


class Bar(NamedTuple):
    name: str
    parts: list[tuple[str, float]]
    """Colours and their shares of the full length, laid end to end."""
    figure: str


class Bars(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.set_bars([])

    def set_bars(self, bars: list[Bar]) -> None:
        self.bars = bars
        self.setFixedHeight(_ROW * len(bars))
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        metrics, middle = self.fontMetrics(), Qt.AlignmentFlag.AlignVCenter
        names = max((metrics.horizontalAdvance(bar.name) for bar in self.bars), default=0) + 8
        figures = max((metrics.horizontalAdvance(bar.figure) for bar in self.bars), default=0) + 8
        names, figures = (
            min(names, self.width() // 2),
            min(max(figures, _FIGURE), self.width() // 3),
        )
        length = self.width() - names - figures
        with QPainter(self) as painter:
            for position, bar in enumerate(self.bars):
                top, left = position * _ROW, float(names)
                name = metrics.elidedText(bar.name, Qt.TextElideMode.ElideRight, names - 4)
                painter.drawText(QRect(0, top, names, _ROW), middle, name)
                painter.fillRect(names, top + 3, length, _ROW - 6, QColor(128, 128, 128, 50))
                for colour, share in bar.parts:
                    width = round(left + share * length) - round(left)
                    painter.fillRect(round(left), top + 3, width, _ROW - 6, QColor(colour))
                    left += share * length
                figure = metrics.elidedText(bar.figure, Qt.TextElideMode.ElideLeft, figures - 4)
                right = middle | Qt.AlignmentFlag.AlignRight
                painter.drawText(QRect(names + length, top, figures, _ROW), right, figure)
