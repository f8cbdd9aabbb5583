"""The Validate section: how the model did on tiles that it was not trained on."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_mmlbp.core.classes import TissueClass
from napari_mmlbp.export.figures import plot_confusion, plot_reliability, plot_roc
from napari_mmlbp.model.metrics import Scores, score, uncertainty
from napari_mmlbp.project.snapshot import ProjectReader
from napari_mmlbp.project.versions import Place
from napari_mmlbp.review.controller import ReviewController
from napari_mmlbp.review.wording import counted, tested_on
from napari_mmlbp.ui.plot import Plot
from napari_mmlbp.ui.section import Section, ViewerParts
from napari_mmlbp.ui.widgets import ComboBox, Line, Text, row

if TYPE_CHECKING:
    pass

_CURVES = {"ROC curves": plot_roc, "Is its confidence honest?": plot_reliability}
_HINT = "Click a square to visit its tiles."


def _described(project: ProjectReader, names: Sequence[str]) -> list[TissueClass | str]:
    """The project's class for each of a model's. Two that were merged keep the model's names."""
    ours, described = project.class_names(names), list[TissueClass | str]()
    for name, own_name in zip(names, ours, strict=True):
        own = project.labels.class_for(name)
        described.append(
            replace(own, name=name) if own and ours.count(own_name) > 1 else own or name
        )
    return described


class ValidateSection(Section):
    """Scores and curves on held-out tiles, and a confusion matrix that leads to its tiles."""

    inspects = True

    def __init__(self, controller: ReviewController, view: ViewerParts) -> None:
        super().__init__(controller, view)
        self._scores: Scores | None = None
        self._scored: object = None
        self._visits: list[Place] = []
        self._position, self._what = 0, ""
        self.summary, self.visiting = Text(), Line()
        self.confusion, self.curves = Plot(view.viewer, 190), Plot(view.viewer, 190)
        self.confusion.mpl_connect("button_press_event", self._on_click)
        self.back = self.button("◂", partial(self._step, -1), "The previous of these tiles")
        self.on = self.button("▸", partial(self._step, +1), "The next of these tiles")
        self.curve = ComboBox()
        self.curve.addItems(list(_CURVES))
        self.curve.activated.connect(self.guarded(self._draw_curves))
        self.add(self.summary, self.confusion, row(self.visiting, self.back, self.on, stretch=0))
        self.add(self.curve, self.curves)
        self.follow(self._refresh, "model", "labels", lazily=True)

    def _refresh(self) -> None:
        model = self.state.model
        classes = _described(self.state.project, model.classes) if model else []
        if (model, classes) == self._scored:
            return
        self._scored = model, classes
        self._show(None)
        if model is None:
            self.summary.setText(
                "Nothing to validate yet. Label tiles under Grade, of several patients if you can."
            )
            return
        self.summary.setText("Scoring the model…")
        held_out = model.held_out
        self.controller.jobs.start(
            f"Scoring for {id(self)}",
            lambda _: score(held_out.truth, held_out.probabilities, classes),
            self.while_alive(self._show),
            quiet=True,
        )

    def _show(self, scores: Scores | None) -> None:
        self._scores, model = scores, self.state.model
        for widget in (self.confusion, self.visiting, self.curve, self.curves):
            widget.setVisible(scores is not None)
        self._visit([], "")
        if scores is None or model is None:
            return
        cases = f", {counted(model.case_count, 'case')}" if model.case_count else ""
        weighted = f", weighted kappa {scores.weighted_kappa:.2f}"
        text = (
            f"{scores.accuracy * 100:.0f} % right {tested_on(self.state)} "
            f"({counted(int(scores.confusion.sum()), 'tile')}{cases}; {uncertainty(model)}). "
            f"Mean over classes {scores.balanced_accuracy * 100:.0f} %, kappa {scores.kappa:.2f}"
            f"{'' if math.isnan(scores.weighted_kappa) else weighted}."
        )
        if self.state.is_loaded:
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
            with self.controller.attempt():
                self.visit_cell(round(event.ydata), round(event.xdata))

    def visit_cell(self, label: int, grade: int) -> None:
        """Go to the tiles with one label that were given one grade while held out."""
        model, project = self.state.need_model(), self.state.project
        places = project.versions.places(project.version) if project.version else []
        truth, given = model.held_out.truth, model.held_out.probabilities.argmax(axis=1)
        tiles = np.flatnonzero((truth == label) & (given == grade))
        what = " graded ".join(project.class_names([model.classes[label], model.classes[grade]]))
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
        self.controller.go_to_tile(self._visits[self._position])
