"""The dialog for a file that can be read in several ways, with a preview of each."""

from dataclasses import replace
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtGui import QPixmap
from qtpy.QtWidgets import (
    QApplication,
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QLabel,
    QListWidget,
    QVBoxLayout,
    QWidget,
)

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images.axes import Ambiguous, Choice
from napari_mmlbp.spectra.colour import colour_view
from napari_mmlbp.ui.widgets import Text, row, thumbnail

_PREVIEW = 280
_LARGEST_CROP = 1024
_REMEMBERED: dict[tuple[Path, str], Choice] = {}
"""The answers that the user wants for every file in a folder that raises the same question."""


def open_asking(
    source: ImageRef, parent: QWidget | None = None, *, afresh: bool = False
) -> tuple[ImageRef, Cube] | None:
    """Open a cube, asking the user whatever its file leaves open; None if they cancel.

    `afresh` forgets the answers that were given for whole folders.
    """
    if afresh:
        _REMEMBERED.clear()
    while True:
        try:
            return source, source.open()
        except Ambiguous as question:
            if not any(window.isVisible() for window in QApplication.topLevelWidgets()):
                raise  # A script would wait for ever for a dialog that nobody sees.
            if (choice := _answer(source, question, parent)) is None:
                return None
            source = _answered(source, choice)


def _answered(source: ImageRef, choice: Choice) -> ImageRef:
    return replace(source, **{choice.option: choice.value})


def _answer(source: ImageRef, question: Ambiguous, parent: QWidget | None) -> Choice | None:
    key = source.path.parent, question.question
    if _REMEMBERED.get(key) in question.choices:
        return _REMEMBERED[key]
    dialog = QuestionDialog(source, question, parent or QApplication.activeWindow())
    try:
        if not dialog.exec():
            return None
        if dialog.for_folder.isChecked():
            _REMEMBERED[key] = dialog.choice
        return dialog.choice
    finally:
        dialog.deleteLater()


class QuestionDialog(QDialog):
    def __init__(
        self, source: ImageRef, question: Ambiguous, parent: QWidget | None = None
    ) -> None:
        super().__init__(parent)
        self._source, self._choices = source, question.choices
        self.setWindowTitle("How should this file be read?")
        self.options = QListWidget()
        self.options.addItems(
            [f"{c.value}: {c.label}" if c.option == "variable" else c.label for c in self._choices]
        )
        self.preview = QLabel()
        self.preview.setTextFormat(Qt.TextFormat.PlainText)
        self.preview.setWordWrap(True)
        self.preview.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.preview.setFixedSize(_PREVIEW, _PREVIEW)
        self.for_folder = QCheckBox("Do the same for files like it in this folder")
        kinds = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(kinds.Open | kinds.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        column = QVBoxLayout(self)
        column.addWidget(Text(f"{source.path.name} {question.question} Pick what looks right."))
        column.addLayout(row(self.options, self.preview))
        column.addWidget(self.for_folder)
        column.addWidget(buttons)
        self.options.currentRowChanged.connect(self._show_preview)
        self.options.itemDoubleClicked.connect(self.accept)
        self.options.setCurrentRow(0)

    @property
    def choice(self) -> Choice:
        return self._choices[self.options.currentRow()]

    def _show_preview(self) -> None:
        try:
            self.preview.setPixmap(_picture(_likeliest(_answered(self._source, self.choice))))
        except InputError as error:
            self.preview.setText(str(error))


def _likeliest(source: ImageRef) -> Cube:
    """The cube under the first answer to each question that is still to come."""
    try:
        return source.open()
    except Ambiguous as question:
        return _likeliest(_answered(source, question.choices[0]))


def _picture(cube: Cube) -> QPixmap:
    top, left = (max(0, (side - _LARGEST_CROP) // 2) for side in (cube.height, cube.width))
    crop = colour_view(cube)[top : top + _LARGEST_CROP, left : left + _LARGEST_CROP]
    return thumbnail(crop, _PREVIEW)
