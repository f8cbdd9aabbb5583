"""The Image section: what was read and assumed, the spectrum, corrections and calibration."""

from typing import TYPE_CHECKING, Any

from qtpy.QtWidgets import QFormLayout, QPlainTextEdit, QWidget

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.spectra.facts import check_pixels, in_words, is_quick_to_check
from napari_mmlbp.ui.cube_layers import CUBE
from napari_mmlbp.ui.image.browsing import display_of
from napari_mmlbp.ui.image.calibration import CalibrationForm
from napari_mmlbp.ui.image.corrections import CorrectionsForm
from napari_mmlbp.ui.image.spectrum import SpectrumPlot
from napari_mmlbp.ui.section import Section
from napari_mmlbp.ui.widgets import Text, row, rule

if TYPE_CHECKING:
    from napari.components import ViewerModel

_CHECKING = "Checking the pixels"
_LIST_HEIGHT = 90


class ImageSection(Section):
    shows_grades = False

    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self.hint = Text("Drop an image on the window, or use File > Open.")
        self.facts, self.notes = QWidget(), Text()
        self._table = QFormLayout(self.facts)
        self._table.setContentsMargins(0, 0, 0, 0)
        self._table.setVerticalSpacing(0)
        self.colour = self.button(
            "Colour / one band", self._switch_view, "Show or hide the colour layer"
        )
        self.check = self.button(
            "Check every pixel", self._check, "Find damage in the file, and count unusable pixels"
        )
        self.spectrum = SpectrumPlot(napari_viewer)
        self.corrections = CorrectionsForm(napari_viewer)
        self.calibration = CalibrationForm(napari_viewer)
        self.add(self.hint, self.facts, self.notes, row(self.colour, self.check), self.spectrum)
        self.add(rule(), self.corrections, rule(), self.calibration)
        self.last_added = QPlainTextEdit()
        self.last_added.setReadOnly(True)
        self.last_added.setMaximumHeight(_LIST_HEIGHT)
        self.add(self.last_added)
        self.follow(self._show_last_added, self.session.loop.browser.added)
        self.follow(self._refresh, self.review.cube_changed, lazily=True)

    def _show_last_added(self) -> None:
        lines = self.session.loop.browser.last_added
        self.last_added.setPlainText("\n".join(["When images were last added:", *lines]))
        self.last_added.setVisible(bool(lines))

    def _refresh(self) -> None:
        cube = self.review.cube
        self.review.jobs.cancel(_CHECKING)
        self.hint.setVisible(cube is None)
        for part in (self.spectrum, self.corrections, self.calibration):
            part.setEnabled(cube is not None)
        self.colour.setEnabled(cube is not None and cube.bands > 1)
        self.check.setEnabled(cube is not None)
        self._show_facts(cube)
        if cube is not None and is_quick_to_check(cube):
            self._check(quiet=True)

    def _show_facts(self, cube: Cube | None, unusable: int | None = None) -> None:
        while self._table.rowCount():
            self._table.removeRow(0)
        for heading, text in in_words(cube, unusable) if cube else ():
            self._table.addRow(heading, Text(text))
        self.notes.tell("\n".join(f"• {note}" for note in cube.assumptions) if cube else "")

    def _check(self, quiet: bool = False) -> None:
        _, cube = self.review.need_cube()

        def checked(unusable: int) -> None:
            if cube is self.review.cube:
                self._show_facts(cube, unusable)
                if not quiet:
                    self.review.say(f"Every pixel can be read; {unusable:,} are unusable.")

        self.review.jobs.start(
            _CHECKING,
            lambda progress: check_pixels(cube, progress),
            self.while_alive(checked),
            quiet=quiet,
        )

    def _switch_view(self) -> None:
        layers: list[Any] = list(self.viewer.layers)
        for layer in layers:
            display = display_of(layer)
            if display and display.limits is None and layer.metadata[CUBE] is self.review.cube:
                layer.visible = not layer.visible
