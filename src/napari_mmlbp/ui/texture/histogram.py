"""The inspected tile's MMLBP histogram beside each class's mean."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.texture.maps.features import MapSettings
from napari_mmlbp.texture.maps.planes import plane_showing, planes_of
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.plot import GREY, Plot
from napari_mmlbp.ui.widgets import Text

if TYPE_CHECKING:
    from napari.components import ViewerModel


class TileHistogram(PanelWidget):
    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self.tile: np.ndarray | None = None
        self.means: dict[str, np.ndarray] = {}
        self._band, self._radius = 0, 1
        self._bands: list[int] = []
        self.caption, self.plot = Text(), Plot(self.viewer, 160)
        self.add(self.caption, self.plot)
        self.follow(self._measure_tile, self.session.loop.inspector.changed, lazily=True)
        self.follow(self._measure_classes, self.review.labels_changed, lazily=True)

    def look_at(self, band: int, bands: list[int], radius: int) -> None:
        """Measure `band`, whose spectral neighbours come from `bands`."""
        self._band, self._bands, self._radius = band, bands, radius
        self.tile, self.means = None, {}
        self._measure_tile()
        self._measure_classes()

    def _three_bands(self, cube: Cube) -> tuple[int, ...]:
        planes = planes_of(cube, MapSettings("mmlbp"), self._bands)
        return planes[plane_showing(planes, self._band)].bands

    def _can_measure(self, cube: Cube) -> bool:
        return bool(self._bands) and max(self._bands) < cube.bands

    def _measure_tile(self) -> None:
        cube, shown, cell = (
            self.review.cube,
            self.review.grade_map,
            self.session.loop.inspector.cell,
        )
        job = f"Tile patterns for {id(self)}"
        if cube is None or shown is None or cell is None or not self._can_measure(cube):
            self.review.jobs.cancel(job)
            self._show_tile(None)
            return
        box, bands, radius = shown.grid.window(cell), self._three_bands(cube), self._radius

        def work(_: Progress) -> np.ndarray | None:
            from napari_mmlbp.review.patterns import tile_histogram

            return tile_histogram(cube, box, bands, radius)

        self.review.jobs.start(job, work, self.while_alive(self._show_tile), quiet=True)

    def _measure_classes(self) -> None:
        cube, project, radius = self.review.cube, self.review.project, self._radius
        job = f"Class patterns for {id(self)}"
        if cube is None or not self._can_measure(cube) or not project.labels.used_names():
            self.review.jobs.cancel(job)
            self._show_means({})
            return
        bands = self._three_bands(cube)

        def work(progress: Progress) -> dict[str, np.ndarray]:
            from napari_mmlbp.review.patterns import class_histograms

            return class_histograms(project, cube, bands, radius, progress)

        self.review.jobs.start(job, work, self.while_alive(self._show_means), quiet=True)

    def _show_tile(self, tile: np.ndarray | None) -> None:
        self.tile = tile
        self._draw()

    def _show_means(self, means: dict[str, np.ndarray]) -> None:
        self.means = means
        self._draw()

    def _draw(self) -> None:
        cube = self.review.cube
        has_plot = self.tile is not None or bool(self.means)
        self.plot.setVisible(has_plot)
        text = "Click the image to see a tile's patterns beside those of your classes."
        if cube and self.tile is not None and self._band < cube.bands:
            text = f"This tile's patterns at {cube.band_label(self._band)}, radius {self._radius}."
            text += "" if self.means else " Label tiles to compare it with each class."
        self.caption.setText(text)
        if has_plot:
            colours = {each.name: each.colour for each in self.review.project.labels.classes}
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
