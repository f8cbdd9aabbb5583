"""The Image section: what was read and assumed, the spectrum, corrections and calibration."""

from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtWidgets import (
    QFormLayout,
    QGridLayout,
    QLabel,
    QLineEdit,
    QMenu,
    QPlainTextEdit,
    QWidget,
)

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.units import format_wavelengths
from napari_mmlbp.review.adding import annotations_beside
from napari_mmlbp.review.controller import ReviewController
from napari_mmlbp.review.exploring import class_spectra, mean_spectrum
from napari_mmlbp.spectra.bands import spectral_ranges
from napari_mmlbp.spectra.colour import band_limits
from napari_mmlbp.spectra.facts import PixelCheck, in_words, is_quick_to_check, survey_pixels
from napari_mmlbp.ui import dialogs
from napari_mmlbp.ui.controls import Pointer
from napari_mmlbp.ui.cube_layers import CUBE, display_of
from napari_mmlbp.ui.dialogs import open_asking
from napari_mmlbp.ui.scale import ScaleControl
from napari_mmlbp.ui.section import PanelWidget, Section, ViewerParts
from napari_mmlbp.ui.widgets import SPACING, Line, Text, row, rule, tooltip

_CHECKING = "Checking the pixels"
_LIST_HEIGHT = 90
_HEIGHT = 190
_HINT = "Point at the image to see a spectrum; click to keep it."
_STYLES: dict[str, dict[str, Any]] = {
    "pointer": {"linewidth": 1.8},
    "clicked": {"linewidth": 1.2, "linestyle": "--"},
}
GLASS_SIDE = 24
_SETTINGS = ("calibrate", "white", "dark", "glass", "confirmed")


class ImageSection(Section):
    """The facts of the current image, above its spectrum and the forms that correct it."""

    shows_grades = False

    def __init__(self, controller: ReviewController, view: ViewerParts) -> None:
        super().__init__(controller, view)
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
        self.beside = AnnotationsBeside(controller)
        self.spectrum = SpectrumPlot(controller, view)
        self.corrections = CorrectionsForm(controller)
        self.scale = ScaleControl(controller)
        self.calibration = CalibrationForm(controller, view)
        self.add(self.hint, self.facts, self.notes, self.beside)
        self.add(row(self.colour, self.check), self.spectrum)
        self.add(rule(), self.corrections, self.scale, rule(), self.calibration)
        self.last_added = QPlainTextEdit()
        self.last_added.setReadOnly(True)
        self.last_added.setMaximumHeight(_LIST_HEIGHT)
        self.add(self.last_added)
        self.follow(self._show_last_added, "last_added")
        self.follow(self._refresh, "cube", lazily=True)

    def _show_last_added(self) -> None:
        lines = self.state.last_added
        self.last_added.setPlainText("\n".join(["When images were last added:", *lines]))
        self.last_added.setVisible(bool(lines))

    def _refresh(self) -> None:
        cube = self.state.cube
        self.controller.jobs.cancel(_CHECKING)
        self.hint.setVisible(cube is None)
        for part in (self.spectrum, self.corrections, self.calibration):
            part.setEnabled(cube is not None)
        self.colour.setEnabled(cube is not None and cube.bands > 1)
        self.check.setEnabled(cube is not None)
        self._show_facts(cube)
        if cube is not None and is_quick_to_check(cube):
            self._check(quiet=True)

    def _show_facts(self, cube: Cube | None, check: PixelCheck | None = None) -> None:
        while self._table.rowCount():
            self._table.removeRow(0)
        for heading, text in in_words(cube, *check or ()) if cube else ():
            self._table.addRow(heading, Text(text))
        self.notes.tell("\n".join(f"• {note}" for note in cube.assumptions) if cube else "")

    def _check(self, quiet: bool = False) -> None:
        _, cube = self.state.need_cube()

        def checked(check: PixelCheck) -> None:
            if cube is self.state.cube:
                self._show_facts(cube, check)
                if not quiet:
                    self.controller.say(
                        f"Every pixel can be read; {check.unusable:,} are unusable."
                    )

        self.controller.jobs.start(
            _CHECKING,
            lambda progress: survey_pixels(cube, progress),
            self.while_alive(checked),
            quiet=quiet,
        )

    def _switch_view(self) -> None:
        layers: list[Any] = list(self.view.viewer.layers)
        for layer in layers:
            display = display_of(layer)
            if display and display.limits is None and layer.metadata[CUBE] is self.state.cube:
                layer.visible = not layer.visible


class AnnotationsBeside(PanelWidget):
    """Offers to import the annotation files that lie beside the current image."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__(controller)
        self.files: list[Path] = []
        self.names = Text()
        self.importer = self.button("Import", self._import, "Add its regions as labels")
        self.chooser = self.menu_button("Import", self._fill_menu)
        line = row(self.names, self.importer, self.chooser)
        line.setStretch(0, 1)
        self.add(line)
        self.follow(self._refresh, "cube")

    def _refresh(self) -> None:
        self._show([])
        if source := self.state.source:
            self.controller.jobs.start(
                f"Looking for annotations {id(self)}",
                lambda _: annotations_beside(source.path),
                self.while_alive(partial(self._take, source)),
                quiet=True,
            )

    def _take(self, source: ImageRef, files: list[Path]) -> None:
        if source == self.state.source:
            self._show(files)

    def _show(self, files: list[Path]) -> None:
        self.files = files
        self.names.setText(f"Annotations beside it: {', '.join(each.name for each in files)}")
        self.importer.setVisible(len(files) == 1)
        self.chooser.setVisible(len(files) > 1)
        self.setVisible(bool(files))

    def _import(self) -> None:
        dialogs.import_file(self, self.controller, self.files[0])

    def _fill_menu(self, menu: QMenu) -> None:
        for file in self.files:
            self.menu_item(
                menu, file.name, partial(dialogs.import_file, self, self.controller, file)
            )


class SpectrumPlot(PanelWidget):
    """The spectrum under the mouse and at the last click, beside each class's mean."""

    def __init__(self, controller: ReviewController, view: ViewerParts) -> None:
        super().__init__(controller)
        self._viewer = view.viewer
        self.plot: Any = None
        self.caption = Line(_HINT)
        self.means: dict[str, np.ndarray] = {}
        self.spectra: dict[str, np.ndarray] = {}
        """Under the keys `pointer` and `clicked`."""
        self._lines: dict[str, Any] = {}
        self._wanted: dict[str, tuple[int, int]] = {}
        self._range: tuple[float, float] | None = None
        self._jobs = f"Spectrum {id(self)}"
        self.add(self.caption)
        self.setMinimumHeight(_HEIGHT + 24)
        Pointer(
            self,
            controller,
            view.cubes,
            clicked=lambda y, x: self.show_pixel("clicked", y, x),
            hovered=lambda y, x: self.show_pixel("pointer", y, x),
        )
        self._start("import", lambda _: import_module("napari_mmlbp.ui.plot"), self._add_plot)
        self.follow(self._forget, "cube", lazily=True)
        self.follow(self._read_means, "cube", "labels", lazily=True)

    def _start(self, what: str, work: Any, done: Any) -> None:
        name = f"{self._jobs}: {what}"
        self.controller.jobs.start(name, work, self.while_alive(done), quiet=True)

    def _add_plot(self, module: Any) -> None:
        self.plot = module.Plot(self._viewer, _HEIGHT)
        self.column.insertWidget(0, self.plot)
        self._redraw()

    def _forget(self) -> None:
        self.means, self.spectra, self._range = {}, {}, None
        self.caption.setText(_HINT)
        self._redraw()

    def _read_means(self) -> None:
        cube, project, cache = self.state.cube, self.state.project, self.controller.cache
        if cube is None:
            return

        def show(found: tuple[dict[str, np.ndarray], np.ndarray]) -> None:
            if cube is self.state.cube:
                self.means, self._range = found[0], _value_range(*found)
                self._redraw()

        self._start(
            "classes",
            lambda progress: (class_spectra(project, cube, cache, progress), band_limits(cube)),
            show,
        )

    def show_pixel(self, role: str, y: int, x: int) -> None:
        """Read a pixel in the background; while one is being read, only the latest waits."""
        is_busy, self._wanted[role] = role in self._wanted, (y, x)
        if is_busy and self.controller.jobs.is_running(f"{self._jobs}: {role}"):
            return
        _, cube = self.state.need_cube()

        def show(spectrum: np.ndarray) -> None:
            latest = self._wanted.pop(role)
            if cube is self.state.cube:
                self.spectra[role] = spectrum
                missing = ": no usable value" if np.isnan(spectrum).all() else ""
                self.caption.setText(f"Pixel at x {x}, y {y}{missing}")
                self._update_line(cube, role)
                if latest != (y, x):
                    self.show_pixel(role, *latest)

        self._start(role, lambda _: mean_spectrum(cube, Box(y, x, 1, 1)), show)

    def _update_line(self, cube: Cube, role: str) -> None:
        if role not in self._lines:
            self._redraw()
            return
        self._lines[role].set_data(*_curve(cube, self.spectra[role]))
        self.plot.draw_idle()

    def _redraw(self) -> None:
        if self.plot is not None:
            self.plot.plot(self._paint)

    def _paint(self, axes: Any) -> None:
        cube, self._lines = self.state.cube, {}
        if cube is None:
            axes.set_axis_off()
            return
        marker = "." if cube.bands < 8 else ""
        colours = {each.name: each.colour for each in self.state.project.labels.classes}
        names = [name for name in colours if name in self.means]
        lines = [
            axes.plot(*_curve(cube, self.means[name]), color=colours[name], marker=marker)[0]
            for name in names
        ]
        ink = axes.xaxis.label.get_color()
        for role, spectrum in self.spectra.items():
            curve = _curve(cube, spectrum)
            (self._lines[role],) = axes.plot(*curve, color=ink, marker=marker, **_STYLES[role])
        if labels := [*(name[:14] for name in names), *self._lines]:
            axes.figure.legend(
                [*lines, *self._lines.values()], labels, loc="outside right upper", handlelength=1.4
            )
        _label_axes(axes, cube)
        if self._range:
            axes.set_ylim(self._range)


def _value_range(means: dict[str, np.ndarray], limits: np.ndarray) -> tuple[float, float]:
    """A range that stays put as the mouse moves, and that a few noisy bands do not stretch."""
    low, high = np.percentile(limits[:, 0], 15), np.percentile(limits[:, 1], 85)
    peaks = [np.nan_to_num(mean).max() for mean in means.values()]
    return min(low, 0), max(high + 0.15 * abs(high), *peaks, low)


def _curve(cube: Cube, spectrum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points by rising wavelength, with a break in the line at each wide gap between bands."""
    if cube.wavelengths is None:
        return np.arange(1, cube.bands + 1), spectrum
    runs = spectral_ranges(cube.wavelengths, cube.seams)
    x, y = (
        np.concatenate([np.append(values[run], np.nan) for run in runs])
        for values in (cube.wavelengths, spectrum)
    )
    return x, y


def _label_axes(axes: Any, cube: Cube) -> None:
    axes.set_ylabel("transmittance" if cube.calibrated else "stored value")
    if cube.wavelengths is not None:
        axes.set_xlabel("wavelength (nm)")
        axes.set_xlim(cube.wavelengths.min() - 5, cube.wavelengths.max() + 5)
        return
    axes.set_xlim(0.5, cube.bands + 0.5)
    if cube.bands <= 6:
        axes.set_xticks(
            range(1, cube.bands + 1), [cube.band_label(b)[:9] for b in range(cube.bands)]
        )
    else:
        axes.set_xlabel("band")


class CorrectionsForm(PanelWidget):
    """Takes typed wavelengths and pixel sizes, and asks a file's questions again."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__(controller)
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
        self.follow(self._refresh, "cube")

    def _field(self, example: str, tip: str) -> QLineEdit:
        field = QLineEdit()
        field.setMaxLength(10**6)
        field.setPlaceholderText(example)
        field.setToolTip(tooltip(f"{tip}. Leave it empty to use what the file says."))
        field.returnPressed.connect(self.guarded(self._apply))
        return field

    def _refresh(self) -> None:
        cube = self.state.cube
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
            self.controller.reread(**changed)

    def _fill_menu(self, menu: QMenu) -> None:
        entry, cube = self.state.need_cube()
        self.menu_item(menu, "Wavelengths from a text file…", self._load_wavelengths)
        if cube.bands == 3:
            text = (
                "These are three bands, not colours"
                if cube.rgb
                else "These are red, green and blue"
            )
            self.menu_item(menu, text, lambda: self.controller.reread(rgb=not cube.rgb))
        source = entry.source
        if source.axes or source.variable or source.plane:
            self.menu_item(menu, "Read the file another way…", self._ask_again)
        typed = [name for name in ("wavelengths", "pixel_size") if getattr(source, name)]
        self.menu_item(
            menu, "Use what I typed for all images", lambda: self.controller.reread_others(*typed)
        ).setEnabled(bool(typed))

    def _load_wavelengths(self) -> None:
        if path := dialogs.open_file(
            self, "Wavelengths", "Text (*.txt *.csv *.tsv);;All files (*)"
        ):
            self.controller.reread(wavelengths=path)

    def _ask_again(self) -> None:
        entry, _ = self.state.need_cube()
        unanswered = replace(entry.source, axes=None, variable=None, plane=None, wavelengths=None)
        if opened := open_asking(unanswered, self, afresh=True):
            self.controller.reread(
                **{f.name: getattr(opened[0], f.name) for f in fields(opened[0])}
            )


class CalibrationForm(PanelWidget):
    """Shows and changes the references that the current image is calibrated with."""

    def __init__(self, controller: ReviewController, view: ViewerParts) -> None:
        super().__init__(controller)
        self.white, self.dark = Line(), Line()
        self._picking = False
        grid = QGridLayout()
        grid.setSpacing(SPACING)
        grid.setColumnStretch(1, 1)
        grid.addWidget(QLabel("White reference"), 0, 0)
        grid.addWidget(self.white, 0, 1)
        grid.addWidget(self.menu_button("Calibrate", self._fill_menu), 0, 2)
        grid.addWidget(QLabel("Dark reference"), 1, 0)
        grid.addWidget(self.dark, 1, 1)
        self.add(grid)
        Pointer(self, controller, view.cubes, clicked=self._on_click)
        self.follow(self._refresh, "cube")

    def _refresh(self) -> None:
        cube, source = self.state.cube, self.state.source
        self._picking = False
        white = dark = "none"
        if cube and cube.calibrated:
            files = self._references() if source else (None, None)
            white = files[0].name if files[0] else "the file is calibrated already"
            dark = files[1].name if files[1] else dark
            if source and source.glass:
                white = f"bare glass at x {source.glass.x}, y {source.glass.y}"
        self.white.setText(white)
        self.dark.setText(dark)

    def _references(self) -> tuple[Path | None, Path | None]:
        """Those that the project reads the current cube with."""
        with suppress(InputError):  # The file has gone or changed since it was opened.
            image = self.state.project.cubes.image(self.state.need_cube()[0].id)
            if isinstance(image, ImageRef):
                return image.references()
        return None, None

    def _fill_menu(self, menu: QMenu) -> None:
        entry, cube = self.state.need_cube()
        self.menu_item(menu, "Click on bare glass to use as white", self.pick_glass)
        for role in ("white", "dark"):
            in_folder = entry.source.path.is_dir()
            item = self.menu_item(
                menu, f"Choose a {role} reference…", partial(self._choose, role, in_folder)
            )
            item.setEnabled(role == "white" or cube.calibrated)
        self.menu_item(menu, "Use the references beside the image", self.find_references)
        self.menu_item(menu, "Do not calibrate", lambda: self._use(calibrate=False))
        menu.addSeparator()
        self.menu_item(
            menu,
            "Use this calibration for all images",
            lambda: self.controller.reread_others(*_SETTINGS),
        ).setEnabled(entry.source.glass is None)  # Another image has tissue there.

    def _use(self, **settings: Any) -> None:
        self.controller.reread(**{"white": None, "dark": None, "glass": None} | settings)

    def _choose(self, role: str, in_folder: bool) -> None:
        choose = dialogs.open_folder if in_folder else dialogs.open_file
        if path := choose(self, f"The {role} reference"):
            self.use_reference(role, path)

    def use_reference(self, role: str, path: Path) -> None:
        """Calibrate with a file as the "white" or the "dark" reference."""
        settings: dict[str, Any] = {"glass": None} if role == "white" else {}
        self.controller.reread(calibrate=True, **settings, **{role: path})

    def find_references(self) -> None:
        """Calibrate with the references that lie beside the image."""
        entry, _ = self.state.need_cube()
        asked = replace(entry.source.stored(), calibrate=True, confirmed=None)
        if (opened := open_asking(asked, self)) is None:
            return
        source = opened[0]
        if source.calibrate and source.references()[0] is None:
            raise InputError(
                f"No white reference, such as WHITEREF_{entry.name}, is beside the image."
            )
        self._use(**{name: getattr(source, name) for name in _SETTINGS})

    def pick_glass(self) -> None:
        """Take the area around the next click as the white reference."""
        self._picking = True
        self.controller.say("Click on bare glass in the image, well away from tissue.")

    def _on_click(self, y: int, x: int) -> None:
        if not self._picking:
            return
        _, cube = self.state.need_cube()
        height, width = min(GLASS_SIDE, cube.height), min(GLASS_SIDE, cube.width)
        top = min(max(y - height // 2, 0), cube.height - height)
        left = min(max(x - width // 2, 0), cube.width - width)
        with self.controller.attempt():
            self.controller.reread(calibrate=True, white=None, glass=Box(top, left, height, width))
