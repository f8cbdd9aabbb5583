"""The questions that exporting and importing ask."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QFormLayout,
    QLabel,
    QMessageBox,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from napari_mmlbp.export.destination import is_occupied, safe_name
from napari_mmlbp.ui.widgets import ComboBox, Text

if TYPE_CHECKING:
    from napari_mmlbp.io.annotations.regions import Regions


def ask_destination(
    parent: QWidget, title: str, folder: Path, name: str, ending: str = ""
) -> tuple[Path, bool] | None:
    """A file (or, with no `ending`, a folder) to write, and whether to replace what is there."""
    numbers = chain([""], (f" {number}" for number in count(2)))
    offers = (folder / f"{safe_name(name)}{number}{ending}" for number in numbers)
    chosen, _ = QFileDialog.getSaveFileName(
        parent,
        title,
        str(next(offer for offer in offers if not offer.exists())),
        f"*{ending}" if ending else "New folder (*)",
        options=QFileDialog.Option.DontConfirmOverwrite,
    )
    if not chosen:
        return None
    path = Path(chosen if chosen.lower().endswith(ending) else chosen + ending)
    if not is_occupied(path):
        return path, False
    return (path, True) if _agrees_to_replace(parent, path) else None


def _agrees_to_replace(parent: QWidget, path: Path) -> bool:
    answers = QMessageBox.StandardButton
    text = f"{path.name} exists already. Replace it?"
    if path.is_dir():
        text = f"{path.name} is not empty. Export into it, replacing any earlier export there?"
    box = QMessageBox(QMessageBox.Icon.Question, "Export", text, answers.Yes | answers.No, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDefaultButton(answers.No)
    return box.exec() == answers.Yes


class ClassDialog(QDialog):
    """Which of our classes each label in a file stands for."""

    def __init__(
        self,
        parent: QWidget,
        found: "Regions",
        suggested: Mapping[str, str | None],
        classes: Sequence[str],
        image: str,
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Import annotations")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(420)
        self.choices: dict[str, ComboBox] = {}
        form = QFormLayout(rows := QWidget())
        for label, regions in Counter(region.label for region in found.regions).items():
            offers: list[tuple[str, object]] = [
                ("Leave out", None),
                *zip(classes, classes, strict=True),
            ]
            if (new := suggested[label] or label) not in classes and not new.endswith("*"):
                offers.append((f"New class: {new}", new))
            self.choices[label] = ComboBox()
            self.choices[label].setFocusPolicy(Qt.FocusPolicy.StrongFocus)
            self.choices[label].offer(offers, suggested[label])
            form.addRow(name := QLabel(f"{label[:40]} ({regions})"), self.choices[label])
            name.setTextFormat(Qt.TextFormat.PlainText)
        scroller = QScrollArea()
        scroller.setWidget(rows)
        scroller.setWidgetResizable(True)
        computed = sum(region.computed for region in found.regions)
        self.computed = QCheckBox(f"I accept the {computed} regions that a program made")
        answers = QDialogButtonBox.StandardButton
        buttons = QDialogButtonBox(answers.Ok | answers.Cancel)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        column = QVBoxLayout(self)
        column.addWidget(Text(f"The regions in {found.path.name} become labels on {image}:"))
        for widget in (scroller, self.computed, buttons):
            column.addWidget(widget)
        self.computed.setVisible(computed > 0)

    @property
    def classes(self) -> dict[str, str | None]:
        return {label: choice.currentData() for label, choice in self.choices.items()}
