"""The Bands section: which bands the maps and the training use, picked by MDI or by hand."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QLineEdit, QListWidget, QListWidgetItem

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.review.band_scope import chosen_bands
from napari_mmlbp.spectra.bands import BandLayout, describe_bands, parse_bands, positions, preset
from napari_mmlbp.spectra.colour import band_limits
from napari_mmlbp.ui.bands.layers import MOST_LAYERS, BandLayers
from napari_mmlbp.ui.bands.picker import Picker
from napari_mmlbp.ui.bands.plots import Survey, infer_input_spec, paint_spectrum
from napari_mmlbp.ui.plot import GREY, Plot
from napari_mmlbp.ui.section import Section
from napari_mmlbp.ui.widgets import Text, row, rule

if TYPE_CHECKING:
    from napari.components import ViewerModel

_TICKS_STYLE = """
QListWidget::item { padding: 0; margin: 0; }
QListWidget::indicator { width: 10px; height: 10px; border: 1px solid #8C8C8C; }
QListWidget::indicator:checked { background: #E69F00; }
"""
_PRESETS = {
    "all": "Every band, the unusable ones too.",
    "visible": "The usable bands from 380 to 780 nm.",
    "infrared": "The usable bands above 780 nm.",
}


class BandsSection(Section):
    shows_grades = False

    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self.infer_input_spec: Survey | None = None
        self.layers: BandLayers | None = None
        self.summary, self.plot = Text(lines=2), Plot(self.viewer, 165)
        self.plot.mpl_connect("button_press_event", self._on_click)
        self.picker = Picker(napari_viewer)
        self.typed = QLineEdit()
        self.typed.editingFinished.connect(self._on_typed)
        self.presets = {
            name: self.button(name.title(), partial(self._use_preset, name), tip)
            for name, tip in _PRESETS.items()
        }
        self.automatic = self.button("Automatic", partial(self.choose, ()), "Let training choose.")
        self.ticks = QListWidget()
        self.ticks.setFixedHeight(76)
        self.ticks.setStyleSheet(_TICKS_STYLE)
        self.ticks.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.ticks.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.ticks.itemChanged.connect(self.guarded(self._on_tick))
        self.split = self.button(
            "Show as coloured layers",
            self._toggle_layers,
            "One layer per chosen band. Click again to go back.",
        )
        self.add(self.summary, self.plot, self.picker, rule())
        self.add(
            row(self.automatic, *self.presets.values()), row(self.typed, self.split), self.ticks
        )
        self.follow(self._look_at_cube, self.review.cube_changed, lazily=True)
        self.follow(self._refresh, self.review.settings_changed, lazily=True)

    def choose(self, bands: Iterable[int]) -> None:
        """No bands at all leaves the choice to training."""
        layout = BandLayout.of(self.review.need_cube()[1])
        self.review.project.configure(bands=sorted(bands), band_layout=layout)
        self._refresh()

    def _chosen(self) -> list[int]:
        return chosen_bands(self.review.project, self.review.need_cube()[1])

    def _look_at_cube(self) -> None:
        job, self.infer_input_spec = f"Looking at bands for {id(self)}", None
        self.review.jobs.cancel(job)
        if cube := self.review.cube:
            self.review.jobs.start(
                job, partial(infer_input_spec, cube), self.while_alive(self._surveyed), quiet=True
            )
        self._refresh()

    def _surveyed(self, found: Survey) -> None:
        if found.cube is not self.review.cube:
            return
        self.infer_input_spec, cube = found, found.cube
        with QSignalBlocker(self.ticks):
            self.ticks.clear()
            for band in np.argsort(positions(cube), kind="stable").tolist():
                item = QListWidgetItem(cube.band_label(band), self.ticks)
                item.setData(Qt.ItemDataRole.UserRole, band)
                if reason := found.rejected.get(band):
                    item.setText(f"{item.text()} ({reason})")
                    item.setForeground(QColor(GREY))
        self._refresh()

    def _refresh(self) -> None:
        cube = self.review.cube
        found = (
            self.infer_input_spec
            if self.infer_input_spec and self.infer_input_spec.cube is cube
            else None
        )
        for widget in (self.picker, self.typed, self.ticks, self.automatic, self.split):
            widget.setEnabled(found is not None)
        for name, button in self.presets.items():
            button.setEnabled(bool(found and preset(found.cube, name)))
        self.plot.setVisible(cube is not None)
        if found is None:
            self.summary.setText("Looking at the bands…" if cube else "Open an image first.")
            self.plot.plot(lambda axes: axes.set_axis_off())
            self.ticks.clear()
            return
        chosen = self._chosen()
        self.summary.setText(self._describe(found, chosen))
        self.plot.plot(partial(paint_spectrum, found, chosen))
        self.typed.setText(describe_bands(found.cube, chosen))
        self.typed.setPlaceholderText(_example(found.cube))
        with QSignalBlocker(self.ticks):
            for band, item in self._items():
                item.setCheckState(
                    Qt.CheckState.Checked if band in chosen else Qt.CheckState.Unchecked
                )

    def _describe(self, found: Survey, chosen: list[int]) -> str:
        total = found.cube.bands
        if self.review.project.settings.bands and not chosen:
            return f"The project's chosen bands are not among this image's {total}. Choose again."
        if not chosen:
            usable = total - len(found.rejected)
            return (
                f"Automatic: training chooses among the usable bands ({usable} of {total}). "
                "To choose yourself, press Pick or click bands in the plot."
            )
        text = f"Maps and training use {len(chosen)} of {total} bands."
        if poor := [band for band in chosen if band in found.rejected]:
            text += f" Unusable, but chosen: {describe_bands(found.cube, poor)}."
        return text

    def _items(self) -> list[tuple[int, Any]]:
        items: list[Any] = [self.ticks.item(position) for position in range(self.ticks.count())]
        return [(item.data(Qt.ItemDataRole.UserRole), item) for item in items]

    def _on_tick(self) -> None:
        self.choose(b for b, item in self._items() if item.checkState() == Qt.CheckState.Checked)

    def _on_click(self, event: Any) -> None:
        if self.infer_input_spec and event.xdata is not None and event.button == 1:
            with self.review.attempt():
                band = int(np.abs(positions(self.infer_input_spec.cube) - event.xdata).argmin())
                self.choose(set(self._chosen()) ^ {band})

    def _on_typed(self) -> None:
        if self.infer_input_spec and self.typed.isModified():
            self.typed.setModified(False)
            with self.review.attempt():
                text = self.typed.text().strip()
                self.choose(parse_bands(self.infer_input_spec.cube, text) if text else ())

    def _use_preset(self, name: str) -> None:
        if self.infer_input_spec:
            bands = set(preset(self.infer_input_spec.cube, name))
            self.choose(
                bands if name == "all" else bands - self.infer_input_spec.rejected.keys() or bands
            )

    def _toggle_layers(self) -> None:
        if self.layers and self.layers.are_shown:
            self.layers.remove()
            return
        cube = self.review.need_cube()[1]
        bands = self._chosen() or list(range(cube.bands))
        if len(bands) > MOST_LAYERS:
            raise InputError(f"Choose up to {MOST_LAYERS} bands first, or press Pick.")

        def done(limits: np.ndarray) -> None:
            if cube is self.review.cube:
                self.layers = BandLayers(self.session, cube, bands, limits)

        self.review.jobs.start("Colouring the bands", lambda _: band_limits(cube), done)


def _example(cube: Cube) -> str:
    low, high = np.sort(positions(cube))[[cube.bands // 4, cube.bands // 2]]
    return f"{'Band numbers' if cube.wavelengths is None else 'nm'}, as in {low:.0f}-{high:.0f}"
