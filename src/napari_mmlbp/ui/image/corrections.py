"""Typing the wavelengths and the pixel size, and answering a file's questions again."""

from dataclasses import replace
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QGridLayout, QLabel, QLineEdit, QMenu

from napari_mmlbp.io.parsing import format_wavelengths
from napari_mmlbp.ui import dialogs
from napari_mmlbp.ui.image.asking import open_asking
from napari_mmlbp.ui.image.rereading import apply_to_others, reread
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.widgets import SPACING, tooltip

if TYPE_CHECKING:
    from napari.components import ViewerModel


class CorrectionsForm(PanelWidget):
    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self.wavelengths = self._field("500:10:650, or a list", "First:step:last, or a list")
        self.pixel_size = self._field("such as 0.25", "The width of one pixel on the slide")
        self.apply = self.button(
            "Apply", self._apply, "Use what you typed; the file stays as it is"
        )
        grid = QGridLayout()
        grid.setSpacing(SPACING)
        grid.addWidget(QLabel("Wavelengths (nm)"), 0, 0)
        grid.addWidget(self.wavelengths, 0, 1)
        grid.addWidget(self.menu_button("More", self._fill_menu), 0, 2)
        grid.addWidget(QLabel("Pixel size (µm)"), 1, 0)
        grid.addWidget(self.pixel_size, 1, 1)
        grid.addWidget(self.apply, 1, 2)
        self.add(grid)
        self._shown = "", ""
        self.follow(self._refresh, self.review.cube_changed)

    def _field(self, example: str, tip: str) -> QLineEdit:
        field = QLineEdit()
        field.setMaxLength(10**6)
        field.setPlaceholderText(example)
        field.setToolTip(tooltip(f"{tip}. Leave it empty to use what the file says."))
        field.returnPressed.connect(self.guarded(self._apply))
        return field

    def _refresh(self) -> None:
        cube = self.review.cube
        listed = (
            "" if cube is None or cube.wavelengths is None else format_wavelengths(cube.wavelengths)
        )
        self._shown = listed, f"{cube.pixel_size:g}" if cube and cube.pixel_size else ""
        for field, text in zip((self.wavelengths, self.pixel_size), self._shown, strict=True):
            field.setText(text)
            field.setCursorPosition(0)

    def _apply(self) -> None:
        typed = {"wavelengths": self.wavelengths.text(), "pixel_size": self.pixel_size.text()}
        changed = {
            name: text.strip() or None
            for (name, text), shown in zip(typed.items(), self._shown, strict=True)
            if text != shown
        }
        if changed:
            reread(self.review, **changed)

    def _fill_menu(self, menu: QMenu) -> None:
        entry, cube = self.review.need_cube()
        self.menu_item(menu, "Wavelengths from a text file…", self._load_wavelengths)
        if cube.bands == 3:
            text = (
                "These are three bands, not colours"
                if cube.rgb
                else "These are red, green and blue"
            )
            self.menu_item(menu, text, lambda: reread(self.review, rgb=not cube.rgb))
        source = entry.source
        if source.axes or source.variable or source.plane:
            self.menu_item(menu, "Read the file another way…", self._ask_again)
        typed = [name for name in ("wavelengths", "pixel_size") if getattr(source, name)]
        self.menu_item(
            menu, "Use what I typed for all images", lambda: apply_to_others(self.review, *typed)
        ).setEnabled(bool(typed))

    def _load_wavelengths(self) -> None:
        if path := dialogs.open_file(
            self, "Wavelengths", "Text (*.txt *.csv *.tsv);;All files (*)"
        ):
            reread(self.review, wavelengths=path)

    def _ask_again(self) -> None:
        entry, _ = self.review.need_cube()
        unanswered = replace(entry.source, axes=None, variable=None, plane=None, wavelengths=None)
        if opened := open_asking(unanswered, self, afresh=True):
            self.review.set_source(opened[0])
