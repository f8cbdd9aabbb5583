"""The Texture section: maps over the image, and the inspected tile's patterns."""

import html
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QLabel

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.review.band_scope import chosen_bands
from napari_mmlbp.spectra.bands import positions
from napari_mmlbp.texture.maps.features import FEATURES, MapSettings
from napari_mmlbp.texture.maps.planes import plane_showing
from napari_mmlbp.ui import dialogs
from napari_mmlbp.ui.section import Section
from napari_mmlbp.ui.texture.form import SettingsForm
from napari_mmlbp.ui.texture.histogram import TileHistogram
from napari_mmlbp.ui.texture.looks import legend, look_of
from napari_mmlbp.ui.texture.preview import Preview
from napari_mmlbp.ui.widgets import ComboBox, Text, row, rule

if TYPE_CHECKING:
    from napari.components import ViewerModel

_PREPARING = "Preparing the map"


class TextureSection(Section):
    """The map on show follows every change of the settings, until the user keeps it."""

    inspects, shows_grades = True, False

    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self.preview: Preview | None = None
        self._maps: list[Preview] = []
        self._put_aside: list[Preview] = []
        self._seen: tuple[Cube | None, list[int]] = (None, [])
        self.hint, self.meaning, self.legend = Text(), Text(lines=2), QLabel()
        self.legend.setTextFormat(Qt.TextFormat.RichText)
        self.feature = ComboBox("What to measure")
        self.feature.offer([(each.title, name) for name, each in FEATURES.items()], "entropy")
        self.feature.setMaxVisibleItems(len(FEATURES))
        self.band = ComboBox("The band to show. Choose which are listed in the Bands section.")
        self.form = SettingsForm()
        self.histogram = TileHistogram(napari_viewer)
        self.show_button = self.button("Show map", self.show_map, "Lay the map over the image.")
        self.keep = self.button(
            "Keep", self._keep, "Leave this map as it is, and go on to another."
        )
        self.clear = self.button("Clear", self._clear, "Take all maps off the image.")
        self.save = self.button("Save…", self._ask_to_save, "Write the map of every chosen band.")
        self.more = self.button("Advanced", self._fold, "The window, distance and other settings.")
        self.more.setCheckable(True)
        self.add(self.hint, row("Map", self.feature, "of", self.band, stretch=1), self.meaning)
        self.band.setMinimumContentsLength(8)
        buttons = row(self.show_button, self.keep, self.clear, self.save, self.more)
        self.add(self.legend, buttons, self.form)
        self.add(rule(), self.histogram)
        self.form.hide()
        self.keep.setEnabled(False)
        self.feature.activated.connect(self.guarded(lambda: self._on_setting(show=True)))
        for signal in (self.band.activated, self.form.changed):
            signal.connect(self.guarded(self._on_setting))
        self._explain()
        self.follow(
            self._refresh, self.review.cube_changed, self.review.settings_changed, lazily=True
        )

    def showEvent(self, event: QShowEvent | None) -> None:
        super().showEvent(event)
        while self._put_aside:
            self._put_aside.pop().layer.visible = True

    def leave(self) -> None:
        """The maps would hide the tissue from the other sections."""
        super().leave()
        self.review.jobs.cancel(_PREPARING)
        for each in self._maps:
            if each.is_shown and each.layer.visible:
                each.layer.visible = False
                self._put_aside.append(each)

    def show_map(self) -> None:
        cube, make, band = self.review.need_cube()[1], self._maker(), self.band.currentData()
        feature = self.feature.currentData()

        def work(_: Progress) -> tuple[Cube, int, dict[str, Any]]:
            texture: Any = make()
            plane = plane_showing(texture.data.planes, band)
            return texture, plane, look_of(feature, texture, plane)

        def done(made: tuple[Cube, int, dict[str, Any]]) -> None:
            if cube is self.review.cube:
                self._lay_over(*made)

        self.review.jobs.start(_PREPARING, work, self.while_alive(done))

    def save_map(self, path: Path) -> None:
        make = self._maker()

        def work(progress: Progress) -> None:
            from napari_mmlbp.texture.maps.lazy import save_map

            save_map(path, make(), progress, overwrite=True)  # the dialog has asked

        say = self.review.say
        self.review.jobs.start(f"Saving {path.name}", work, lambda _: say(f"Saved {path}."))

    def _maker(self) -> Callable[[], Cube]:
        """Fix the settings now; the map is made on a job's thread, where numba is imported."""
        cube, feature = self.review.need_cube()[1], self.feature.currentData()
        bands, values = chosen_bands(self.review.project, cube), self.form.values(feature)
        MapSettings(feature, **values)

        def make() -> Cube:
            from napari_mmlbp.texture.maps.lazy import texture_map

            return texture_map(cube, feature, bands=bands or None, **values)

        return make

    def _lay_over(self, texture: Cube, plane: int, look: dict[str, Any]) -> None:
        pixels: Any = texture.data
        old, stride = self.preview, pixels.settings.step
        look["name"] = (texture.band_names or ())[plane]
        look["opacity"] = old.layer.opacity if old else 0.8
        self.preview = Preview(self.session, texture, plane, stride, pixels.block, old, **look)
        self._maps = [each for each in self._maps if each.is_shown and each is not old]
        self._maps.append(self.preview)
        self.preview.show()
        self.preview.layer.visible = True
        self.preview.layer.colorbar.visible = True
        self.keep.setEnabled(True)

    def _refresh(self) -> None:
        cube = self.review.cube
        bands = chosen_bands(self.review.project, cube) or list(range(cube.bands)) if cube else []
        self.hint.tell("" if cube else "Open an image to see its texture.")
        for widget in (self.band, self.show_button, self.clear, self.save):
            widget.setEnabled(cube is not None)
        if (cube, bands) == self._seen:
            return
        same_cube, self._seen = cube is self._seen[0], (cube, bands)
        if not same_cube:
            self._keep()
        if cube is not None:
            rising = sorted(bands, key=positions(cube).__getitem__)
            kept = self.band.currentData() if self.band.currentData() in bands else None
            current = rising[len(rising) // 2] if kept is None else kept
            self.band.offer([(cube.band_label(band), band) for band in rising], current)
        with self.review.attempt() if self.preview else nullcontext():
            self._on_setting()

    def _on_setting(self, show: bool = False) -> None:
        self._explain()
        radius = self.form.fields["radius"].value
        self.histogram.look_at(self.band.currentData() or 0, self._seen[1], radius)
        on_show = self.review.jobs.is_running(_PREPARING) or (
            self.preview and self.preview.is_shown
        )
        if on_show or (show and self.review.cube):
            self.show_map()

    def _explain(self) -> None:
        feature = self.feature.currentData()
        self.meaning.setText(FEATURES[feature].meaning)
        self.form.suit(feature)
        lines = [f"<font color='{c}'>■</font> {html.escape(text)}" for c, text in legend(feature)]
        self.legend.setText("<br>".join(lines))
        self.legend.setVisible(bool(lines))

    def _keep(self) -> None:
        self.review.jobs.cancel(_PREPARING)
        self.preview = None
        self.keep.setEnabled(False)

    def _clear(self) -> None:
        self._keep()
        while self._maps:
            self._maps.pop().remove()

    def _fold(self) -> None:
        self.form.setVisible(self.more.isChecked())

    def _ask_to_save(self) -> None:
        name = f"{self.feature.currentData()}.ome.tif"
        if path := dialogs.save_file(self, "Save the map", name, "OME-TIFF (*.ome.tif)"):
            self.save_map(path)
