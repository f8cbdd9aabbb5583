"""Letting MDI pick the bands, and finding out how many are needed."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QSpinBox

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.review.band_scope import chosen_bands, scope_of
from napari_mmlbp.review.training import training_tiles
from napari_mmlbp.review.wording import counted
from napari_mmlbp.spectra.bands import BandLayout
from napari_mmlbp.spectra.mdi import BandChoice, select_bands
from napari_mmlbp.ui.bands.plots import paint_counts
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.plot import Plot
from napari_mmlbp.ui.widgets import ComboBox, Text, check_box, row

if TYPE_CHECKING:
    from napari.components import ViewerModel

_PICKING, _TESTING = "Picking bands", "Testing numbers of bands"
_COUNTS = (1, 2, 3, 4, 5, 6, 8)
_AHEAD = 5
_CLOSE_ENOUGH = 0.01


def suggested_count(accuracy: Mapping[int, float]) -> int:
    """The fewest bands that come within a point of the best accuracy."""
    best = max(accuracy.values())
    return min(count for count, value in accuracy.items() if value >= best - _CLOSE_ENOUGH)


class Picker(PanelWidget):
    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self.choice: BandChoice | None = None
        self.accuracy: dict[int, float] = {}
        self.count = QSpinBox()
        self.count.setRange(1, 20)
        self.count.setValue(5)
        self.scope = ComboBox("Where the pixels to judge the bands by come from")
        self.scope.offer([("this image", False), ("all images", True)], False)
        self.labelled = check_box("Labelled regions only", "Look only in the tiles you labelled.")
        self.pick_button = self.button(
            "Pick", self.pick, "Choose bands that repeat each other least (MDI)."
        )
        self.test = self.button(
            "How many?",
            self.test_counts,
            "Train on 1 to 8 bands, and test each on held-out labels.",
        )
        self.verdict, self.plot = Text(), Plot(self.viewer, 115)
        self.add(row(self.pick_button, self.count, "bands from", self.scope, stretch=3))
        self.add(row(self.labelled, self.test, stretch=0), self.plot, self.verdict)
        self.follow(self._forget_choice, self.review.cube_changed)
        self.follow(self._forget_accuracy, self.review.labels_changed)
        self.follow(self._draw, self.review.settings_changed, lazily=True)

    def pick(self) -> None:
        entry, project = self.review.need_cube()[0], self.review.project
        only = None if self.scope.currentData() else [entry.id]
        count, labelled = self.count.value(), self.labelled.isChecked()

        def work(progress: Progress) -> tuple[BandChoice, BandLayout]:
            cubes, regions = scope_of(project, only, labelled=labelled, progress=progress)
            choice = select_bands(cubes, count, regions, ahead=_AHEAD, progress=progress)
            return choice, BandLayout.of(cubes[0])

        def done(picked: tuple[BandChoice, BandLayout]) -> None:
            self.choice, layout = picked
            project.configure(bands=self.choice.indices, band_layout=layout)
            self._draw()

        self.review.jobs.start(_PICKING, work, self.while_alive(done))

    def test_counts(self) -> None:
        review, project = self.review, self.review.project
        counts = [count for count in _COUNTS if count <= review.need_cube()[1].bands]
        if len(project.tile_counts()) < 2:
            raise InputError("Label tiles of two classes in Grade first; the test needs them.")

        def work(progress: Progress) -> dict[int, float]:
            from napari_mmlbp.model.evaluation import accuracy_by_band_count

            return accuracy_by_band_count(training_tiles(project), counts, review.cache, progress)

        def done(accuracy: dict[int, float]) -> None:
            self.accuracy = accuracy
            self.count.setValue(suggested_count(accuracy))
            self._draw()

        review.jobs.start(_TESTING, work, self.while_alive(done))

    def _forget_choice(self) -> None:
        self.review.jobs.cancel(_PICKING)
        self.choice = None
        if cube := self.review.cube:
            self.count.setMaximum(min(cube.bands, 20))
        self._draw()

    def _forget_accuracy(self) -> None:
        self.review.jobs.cancel(_TESTING)
        if self.accuracy:
            self.accuracy = {}
            self._draw()

    def _draw(self) -> None:
        cube = self.review.cube
        bands = chosen_bands(self.review.project, cube) if cube else []
        choice = self.choice if self.choice and self.choice.indices == bands else None
        kept, lines = choice.kept if choice else (), []
        if choice:
            share = f"{kept[len(bands) - 1] * 100:.1f} %"
            lines.append(f"They keep {share} of what the usable bands show.")
        if self.accuracy:
            count = suggested_count(self.accuracy)
            lines.append(
                f"Suggested: {counted(count, 'band')}, {self.accuracy[count] * 100:.0f} % right "
                "on held-out labels."
            )
        self.verdict.tell(" ".join(lines))
        self.plot.setVisible(bool(lines))
        if lines:
            self.plot.plot(partial(paint_counts, kept, self.accuracy, len(bands)))
