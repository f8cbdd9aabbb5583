"""The Validate section: how the model did on tiles that it was not trained on."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_mmlbp.export.plots import plot_confusion, plot_reliability, plot_roc
from napari_mmlbp.model.metrics import Scores, score, uncertainty
from napari_mmlbp.project.versions import Place
from napari_mmlbp.review.wording import counted, tested_on
from napari_mmlbp.ui.plot import Plot
from napari_mmlbp.ui.section import Section
from napari_mmlbp.ui.widgets import ComboBox, Line, Text, row

if TYPE_CHECKING:
    from napari.components import ViewerModel

_CURVES = {"ROC curves": plot_roc, "Is its confidence honest?": plot_reliability}
_HINT = "Click a square to visit its tiles."


class ValidateSection(Section):
    inspects = True

    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self._scores: Scores | None = None
        self._visits: list[Place] = []
        self._position, self._what = 0, ""
        self.summary, self.visiting = Text(), Line()
        self.confusion, self.curves = Plot(self.viewer, 190), Plot(self.viewer, 190)
        self.confusion.mpl_connect("button_press_event", self._on_click)
        self.back = self.button("◂", partial(self._step, -1), "The previous of these tiles")
        self.on = self.button("▸", partial(self._step, +1), "The next of these tiles")
        self.curve = ComboBox()
        self.curve.addItems(list(_CURVES))
        self.curve.activated.connect(self.guarded(self._draw_curves))
        self.add(self.summary, self.confusion, row(self.visiting, self.back, self.on, stretch=0))
        self.add(self.curve, self.curves)
        self.follow(self._refresh, self.review.model_changed, lazily=True)

    def _refresh(self) -> None:
        model = self.review.model
        self._show(None)
        if model is None:
            self.summary.setText(
                "Nothing to validate yet. Label tiles under Grade, of several patients if you can."
            )
            return
        self.summary.setText("Scoring the model…")
        held_out = model.held_out
        self.review.jobs.start(
            f"Scoring for {id(self)}",
            lambda _: score(held_out.truth, held_out.probabilities, model.classes),
            self.while_alive(self._show),
            quiet=True,
        )

    def _show(self, scores: Scores | None) -> None:
        self._scores, model = scores, self.review.model
        for widget in (self.confusion, self.visiting, self.curve, self.curves):
            widget.setVisible(scores is not None)
        self._visit([], "")
        if scores is None or model is None:
            return
        cases = f", {counted(model.case_count, 'case')}" if model.case_count else ""
        weighted = f", weighted kappa {scores.weighted_kappa:.2f}"
        text = (
            f"{scores.accuracy * 100:.0f} % right {tested_on(self.session.loop)} "
            f"({counted(int(scores.confusion.sum()), 'tile')}{cases}; {uncertainty(model)}). "
            f"Mean over classes {scores.balanced_accuracy * 100:.0f} %, kappa {scores.kappa:.2f}"
            f"{'' if math.isnan(scores.weighted_kappa) else weighted}."
        )
        if self.session.loop.trainer.is_loaded:
            text += " These are the tiles of the model's makers, not yours."
        elif model.case_count < 2:
            text += " Expect less on a new patient: label several, and give each image its case."
        self.summary.setText(text)
        self.confusion.plot(lambda axes: plot_confusion(axes, scores))
        self._draw_curves()

    def _draw_curves(self) -> None:
        if scores := self._scores:
            draw = _CURVES[self.curve.currentText()]
            self.curves.plot(lambda axes: draw(axes, scores))

    def _on_click(self, event: Any) -> None:
        if event.inaxes:
            with self.review.attempt():
                self.visit_cell(round(event.ydata), round(event.xdata))

    def visit_cell(self, label: int, grade: int) -> None:
        """Go to the tiles with one label that were given one grade while held out."""
        model, project = self.review.need_model(), self.review.project
        places = project.versions.places(project.version) if project.version else []
        truth, given = model.held_out.truth, model.held_out.probabilities.argmax(axis=1)
        tiles = np.flatnonzero((truth == label) & (given == grade))
        what = f"{model.classes[label]} graded {model.classes[grade]}"
        self._visit([places[tile] for tile in tiles if tile < len(places)], what)
        if not self._visits:
            self.visiting.setText(f"{what}: {'not in this project' if len(tiles) else 'no tiles'}.")

    def _visit(self, places: list[Place], what: str) -> None:
        self._visits, self._position, self._what = places, 0, what
        self.visiting.setText(_HINT)
        self.back.setVisible(len(places) > 1)
        self.on.setVisible(len(places) > 1)
        if places:
            self._step(0)

    def _step(self, by: int) -> None:
        self._position = (self._position + by) % len(self._visits)
        self.visiting.setText(f"{self._what}: tile {self._position + 1} of {len(self._visits)}")
        self.session.loop.inspector.go_to(self._visits[self._position])
