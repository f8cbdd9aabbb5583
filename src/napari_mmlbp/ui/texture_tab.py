"""The Texture section: maps over the image, and the inspected tile's patterns."""

import html
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from napari.utils.colormaps import Colormap, ensure_colormap
from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QLabel, QVBoxLayout, QWidget

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.review.controller import ReviewController
from napari_mmlbp.review.exploring import chosen_bands, class_histograms, tile_histogram
from napari_mmlbp.spectra.bands import positions
from napari_mmlbp.texture.map_settings import (
    CODE,
    FEATURES,
    SETTINGS,
    SETTINGS_USED,
    SPECTRAL_PARTS,
    MapSettings,
)
from napari_mmlbp.texture.maps import plane_showing, planes_of, save_map, texture_map
from napari_mmlbp.ui import dialogs
from napari_mmlbp.ui.cube_view import Preview
from napari_mmlbp.ui.plot import GREY, Plot
from napari_mmlbp.ui.section import PanelWidget, Section, ViewerParts
from napari_mmlbp.ui.widgets import ComboBox, Text, row, rule, spin_box

if TYPE_CHECKING:
    pass


_PREPARING = "Preparing the map"
_DIRECTIONS = [("mean of all four", None), *((f"{angle}°", angle) for angle in (0, 45, 90, 135))]
SPECTRAL_COLOURS = ("#F0E442", "#D55E00", "#56B4E9", "#009E73")
_NON_UNIFORM = "#CC79A7"
_SAMPLES_A_SIDE = 16


class TextureSection(Section):
    """The map on show follows every change of the settings, until the user keeps it."""

    inspects, shows_grades = True, False

    def __init__(self, controller: ReviewController, view: ViewerParts) -> None:
        super().__init__(controller, view)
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
        self.histogram = TileHistogram(controller, view)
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
        self.follow(self._refresh, "cube", "settings", lazily=True)

    def showEvent(self, event: QShowEvent | None) -> None:
        """Bring back the maps that `leave` hid."""
        super().showEvent(event)
        while self._put_aside:
            self._put_aside.pop().layer.visible = True

    def leave(self) -> None:
        """Hide the maps, which would cover the tissue in the other sections."""
        super().leave()
        self.controller.jobs.cancel(_PREPARING)
        for each in self._maps:
            if each.is_shown and each.layer.visible:
                each.layer.visible = False
                self._put_aside.append(each)

    def show_map(self) -> None:
        """Lay the chosen map over the image, in place of the last unless that was kept."""
        cube, make, band = self.state.need_cube()[1], self._maker(), self.band.currentData()
        feature = self.feature.currentData()

        def work(_: Progress) -> tuple[Cube, int, dict[str, Any]]:
            texture: Any = make()
            plane = plane_showing(texture.data.planes, band)
            return texture, plane, look_of(feature, texture, plane)

        def done(made: tuple[Cube, int, dict[str, Any]]) -> None:
            if cube is self.state.cube:
                self._lay_over(*made)

        self.controller.jobs.start(_PREPARING, work, self.while_alive(done))

    def save_map(self, path: Path) -> None:
        """Write the chosen map of every chosen band as OME-TIFF, in the background."""
        make = self._maker()

        def work(progress: Progress) -> None:
            save_map(path, make(), progress, overwrite=True)  # the dialog has asked

        say = self.controller.say
        self.controller.jobs.start(f"Saving {path.name}", work, lambda _: say(f"Saved {path}."))

    def _maker(self) -> Callable[[], Cube]:
        """Fix the settings now; the map is made on a job's thread, where numba is imported."""
        cube, feature = self.state.need_cube()[1], self.feature.currentData()
        bands, values = chosen_bands(self.state.project, cube), self.form.values(feature)
        MapSettings(feature, **values)

        return partial(texture_map, cube, feature, bands=bands or None, **values)

    def _lay_over(self, texture: Cube, plane: int, look: dict[str, Any]) -> None:
        pixels: Any = texture.data
        old, stride = self.preview, pixels.settings.step
        look["name"] = (texture.band_names or ())[plane]
        look["opacity"] = old.layer.opacity if old else 0.8
        self.preview = Preview(
            self.controller, self.view.cubes, texture, plane, stride, pixels.block, old, **look
        )
        self._maps = [each for each in self._maps if each.is_shown and each is not old]
        self._maps.append(self.preview)
        self.preview.show()
        self.preview.layer.visible = True
        self.preview.layer.colorbar.visible = True
        self.keep.setEnabled(True)

    def _refresh(self) -> None:
        cube = self.state.cube
        bands = chosen_bands(self.state.project, cube) or list(range(cube.bands)) if cube else []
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
        with self.controller.attempt() if self.preview else nullcontext():
            self._on_setting()

    def _on_setting(self, show: bool = False) -> None:
        self._explain()
        radius = self.form.value("radius")
        self.histogram.look_at(self.band.currentData() or 0, self._seen[1], radius)
        on_show = self.controller.jobs.is_running(_PREPARING) or (
            self.preview and self.preview.is_shown
        )
        if on_show or (show and self.state.cube):
            self.show_map()

    def _explain(self) -> None:
        feature = self.feature.currentData()
        self.meaning.setText(FEATURES[feature].meaning)
        self.form.suit(feature)
        lines = [f"<font color='{c}'>■</font> {html.escape(text)}" for c, text in legend(feature)]
        self.legend.setText("<br>".join(lines))
        self.legend.setVisible(bool(lines))

    def _keep(self) -> None:
        self.controller.jobs.cancel(_PREPARING)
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


class SettingsForm(QWidget):
    """A map's settings, each with its explanation, built from the fields of `MapSettings`."""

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
            lines.addLayout(row(about["label"], self.fields[name], stretch=0))
            lines.addWidget(meaning)
            column.addWidget(holder)

    def suit(self, feature: str) -> None:
        """Show only the settings that matter to `feature`."""
        for name, holder in self._rows.items():
            holder.setVisible(name in SETTINGS_USED[FEATURES[feature].family])

    def values(self, feature: str) -> dict[str, Any]:
        """The settings that matter to `feature`, by name."""
        return {name: self.value(name) for name in SETTINGS_USED[FEATURES[feature].family]}

    def value(self, name: str) -> Any:
        """The value of one setting."""
        return self.fields[name].currentData() if name == "direction" else self.fields[name].value()

    def _field(self, name: str) -> QWidget:
        field: Any
        if name == "direction":
            (field := ComboBox()).offer(_DIRECTIONS, None)
            field.activated.connect(self.changed)
        else:
            low, high = SETTINGS[name]["limits"]
            field = spin_box(low, high, getattr(MapSettings, name))
            field.valueChanged.connect(self.changed)
        field.setFixedWidth(150)
        return field


class TileHistogram(PanelWidget):
    """The inspected tile's MMLBP histogram beside each class's mean."""

    def __init__(self, controller: ReviewController, view: ViewerParts) -> None:
        super().__init__(controller)
        self.tile: np.ndarray | None = None
        self.means: dict[str, np.ndarray] = {}
        self._band, self._radius = 0, 1
        self._bands: list[int] = []
        self._measured: object = None
        self.caption, self.plot = Text(), Plot(view.viewer, 160)
        self.add(self.caption, self.plot)
        self.follow(self._measure_tile, "point", "cube", "grade_map", lazily=True)
        self.follow(self._measure_classes, "labels", lazily=True)

    def look_at(self, band: int, bands: list[int], radius: int) -> None:
        """Measure `band`, whose spectral neighbours come from `bands`."""
        self._band, self._bands, self._radius = band, bands, radius
        self.tile, self.means, self._measured = None, {}, None
        self._measure_tile()
        self._measure_classes()

    def _three_bands(self, cube: Cube) -> tuple[int, ...]:
        planes = planes_of(cube, MapSettings("mmlbp"), self._bands)
        return planes[plane_showing(planes, self._band)].bands

    def _can_measure(self, cube: Cube) -> bool:
        return bool(self._bands) and max(self._bands) < cube.bands

    def _measure_tile(self) -> None:
        cube, grade_map, cell = (
            self.state.cube,
            self.state.grade_map,
            self.state.cell,
        )
        job = f"Tile patterns for {id(self)}"
        if cube is None or grade_map is None or cell is None or not self._can_measure(cube):
            self.controller.jobs.cancel(job)
            if self._measured:
                self._measured = None
                self._show_tile(None)
            return
        box, bands, radius = grade_map.grid.window(cell), self._three_bands(cube), self._radius
        if self._measured == (cube, box):
            return
        self._measured = cube, box

        def work(_: Progress) -> np.ndarray | None:
            return tile_histogram(cube, box, bands, radius)

        self.controller.jobs.start(job, work, self.while_alive(self._show_tile), quiet=True)

    def _measure_classes(self) -> None:
        cube, project, radius = self.state.cube, self.state.project, self._radius
        job = f"Class patterns for {id(self)}"
        if cube is None or not self._can_measure(cube) or not project.labels.used_names():
            self.controller.jobs.cancel(job)
            self._show_means({})
            return
        bands, cache = self._three_bands(cube), self.controller.cache

        def work(progress: Progress) -> dict[str, np.ndarray]:
            return class_histograms(project, cube, bands, radius, cache, progress)

        self.controller.jobs.start(job, work, self.while_alive(self._show_means), quiet=True)

    def _show_tile(self, tile: np.ndarray | None) -> None:
        self.tile = tile
        self._draw()

    def _show_means(self, means: dict[str, np.ndarray]) -> None:
        self.means = means
        self._draw()

    def _draw(self) -> None:
        cube = self.state.cube
        has_plot = self.tile is not None or bool(self.means)
        self.plot.setVisible(has_plot)
        text = "Click the image to see a tile's patterns beside those of your classes."
        if cube and self.tile is not None and self._band < cube.bands:
            text = f"This tile's patterns at {cube.band_label(self._band)}, radius {self._radius}."
            text += "" if self.means else " Label tiles to compare it with each class."
        self.caption.setText(text)
        if has_plot:
            colours = {each.name: each.colour for each in self.state.project.labels.classes}
            self.plot.plot(partial(_paint, self.tile, self.means, colours))


def _paint(
    tile: np.ndarray | None, means: dict[str, np.ndarray], colours: dict[str, str], axes: Axes
) -> None:
    edges = np.arange(41) - 0.5
    named = [] if tile is None else [(axes.stairs(tile, edges, fill=True, color=GREY), "this tile")]
    for name, mean in means.items():
        named.append((axes.stairs(mean, edges, color=colours.get(name), linewidth=1.3), name))
    axes.legend(
        *zip(*named, strict=True), ncols=4, loc="upper left", columnspacing=0.8, handlelength=1
    )
    axes.set(xlabel="MMLBP code", ylabel="share of pixels", xticks=[0, 10, 20, 30, 39])
    axes.set_ylim(0, axes.get_ylim()[1] * 1.25)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def look_of(feature: str, texture: Cube, plane: int) -> dict[str, Any]:
    """A layer's colour map and limits. For a continuous feature it computes a few windows."""
    if FEATURES[feature].family == CODE:
        colours = code_colours(feature)
        edges = np.linspace(0, 1, len(colours) + 1)
        steps = Colormap(colours, controls=edges, interpolation="zero", name=f"MMLBP {feature}")
        return {"colormap": steps, "contrast_limits": (-0.5, len(colours) - 0.5)}
    down, across = (-(-side // _SAMPLES_A_SIDE) for side in (texture.height, texture.width))
    sample = texture.data[plane, down // 2 :: down, across // 2 :: across]
    known = sample[np.isfinite(sample)]
    low, high = np.percentile(known, (1, 99)).tolist() if known.size else (0, 1)
    if feature == "asymmetry":
        reach = float(np.percentile(np.abs(known), 90)) if known.size else 1
        diverging = Colormap(["#0072B2", "#F7F7F7", "#D55E00"], name="blue to orange")
        return {"colormap": diverging, "contrast_limits": (-reach or -1, reach or 1)}
    return {"colormap": "viridis", "contrast_limits": (low, high if high > low else low + 1)}


def code_colours(feature: str) -> np.ndarray:
    """`(code, 4)` RGBA for the map of full codes, or of either part."""
    hues = Colormap(SPECTRAL_COLOURS).colors
    if feature == "spectral":
        return hues
    if feature == "spatial":
        counted = ensure_colormap("cividis").map(np.linspace(1, 0, 9))
        return np.vstack([counted, Colormap([_NON_UNIFORM] * 2).colors[:1]])
    colours = np.repeat(hues, 10, axis=0)
    colours[:, :3] *= np.tile([*np.linspace(1, 0.45, 9), 0.2], 4)[:, None]
    return colours


def legend(feature: str) -> list[tuple[str, str]]:
    """(colour, meaning) for a map of codes; nothing where the colour bar says it all."""
    if feature == "spatial":
        colours = ["#{:02X}{:02X}{:02X}".format(*row) for row in _bytes(code_colours(feature))]
        meanings = {0: "0: light speck", 4: "1 to 7: edge", 8: "8: flat, or dark speck"}
        return [(colours[code], text) for code, text in (meanings | {9: "9: non-uniform"}).items()]
    if FEATURES[feature].family != CODE:
        return []
    codes = [f"{n}" if feature == "spectral" else f"{10 * n} to {10 * n + 9}" for n in range(4)]
    parts = zip(SPECTRAL_COLOURS, codes, SPECTRAL_PARTS, strict=True)
    return [(colour, f"{code}: {meaning}") for colour, code, meaning in parts]


def _bytes(colours: np.ndarray) -> list[list[int]]:
    return (colours[:, :3] * 255).round().astype(int).tolist()
