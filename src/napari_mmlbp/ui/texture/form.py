"""A map's settings, each with its explanation, built from the fields of `MapSettings`."""

from typing import Any

from magicgui.widgets import ComboBox, SpinBox
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_mmlbp.texture.maps.features import FEATURES, SETTINGS, SETTINGS_USED, MapSettings
from napari_mmlbp.ui.widgets import Text, row

_DIRECTIONS = [("mean of all four", None), *((f"{angle}°", angle) for angle in (0, 45, 90, 135))]


class SettingsForm(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.fields: dict[str, Any] = {name: self._field(name) for name in SETTINGS}
        self._rows: dict[str, QWidget] = {}
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        for name, about in SETTINGS.items():
            holder = self._rows[name] = QWidget()
            meaning = Text(about["meaning"])
            meaning.setStyleSheet("font-size: 11px;")
            lines = QVBoxLayout(holder)
            lines.setContentsMargins(0, 0, 0, 0)
            lines.setSpacing(0)
            lines.addLayout(row(about["label"], self.fields[name].native, stretch=0))
            lines.addWidget(meaning)
            column.addWidget(holder)

    def suit(self, feature: str) -> None:
        """Show only the settings that matter to `feature`."""
        for name, holder in self._rows.items():
            holder.setVisible(name in SETTINGS_USED[FEATURES[feature].family])

    def values(self, feature: str) -> dict[str, Any]:
        return {name: self.fields[name].value for name in SETTINGS_USED[FEATURES[feature].family]}

    def _field(self, name: str) -> Any:
        field: Any
        if name == "direction":
            field = ComboBox(choices=_DIRECTIONS)
        else:
            low, high = SETTINGS[name]["limits"]
            field = SpinBox(value=getattr(MapSettings, name), min=low, max=high)
            field.native.setKeyboardTracking(False)
        field.native.setFixedWidth(150)
        field.changed.connect(lambda _: self.changed.emit())
        return field
