"""The options of a tile export."""

from typing import Any

from qtpy.QtWidgets import QCheckBox, QSpinBox, QVBoxLayout, QWidget

from napari_mmlbp.ui.widgets import SPACING, ComboBox, row, tooltip

_CONTENTS: dict[str, dict[str, bool]] = {
    "All bands, as training sees them": {},
    "All bands, raw values": {"raw": True},
    "Chosen bands only": {"chosen_bands": True},
    "Chosen bands only, raw values": {"chosen_bands": True, "raw": True},
    "Colour pictures (PNG)": {"png": True},
}


class TileForm(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.content = ComboBox("Bands are written as OME-TIFF, with wavelengths and pixel size.")
        self.content.addItems(list(_CONTENTS))
        self.predictions = _check(
            "Add the model's grades, if confidence ≥",
            "Tiles that nobody labelled and that the model is at least this confident of. "
            "They are marked as predicted.",
        )
        self.confidence = _percent(90, 100, self.predictions, "The least confidence.")
        self.split = _check(
            "Split off validation, test",
            "Set these shares aside, and the rest for training. Each case stays in one part.",
        )
        self.validation = _percent(15, 45, self.split, "The share for validation.")
        self.test = _percent(15, 45, self.split, "The share for testing.")
        self.anonymise = _check(
            "Replace file and case names by codes",
            "The key to the codes is saved beside the export, not in it.",
        )
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(SPACING)
        column.addWidget(self.content)
        column.addLayout(row(self.predictions, self.confidence, stretch=0))
        column.addLayout(row(self.split, self.validation, self.test, stretch=0))
        column.addWidget(self.anonymise)

    def options(self) -> dict[str, Any]:
        """The fields of `TileOptions`."""
        aside = self.validation.value(), self.test.value()
        return {
            "predictions": self.confidence.value() / 100 if self.predictions.isChecked() else None,
            "split": (100 - sum(aside), *aside) if self.split.isChecked() else None,
            "anonymise": self.anonymise.isChecked(),
            **_CONTENTS[self.content.currentText()],
        }


def _check(text: str, tip: str) -> QCheckBox:
    box = QCheckBox(text)
    box.setToolTip(tooltip(tip))
    return box


def _percent(value: int, most: int, switch: QCheckBox, tip: str) -> QSpinBox:
    box = QSpinBox()
    box.setRange(0, most)
    box.setValue(value)
    box.setSuffix(" %")
    box.setToolTip(tooltip(tip))
    box.setFixedWidth(92)
    box.setEnabled(False)
    switch.toggled.connect(box.setEnabled)
    return box
