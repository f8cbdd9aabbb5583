"""Validate's thorough test, which takes a while and so waits for a click."""

from functools import partial

from napari_mmlbp.review.controller import ReviewController
from napari_mmlbp.review.cross_validation import cross_validation_in_words
from napari_mmlbp.ui.section import PanelWidget
from napari_mmlbp.ui.widgets import Text

_JOB = "Cross-validating"


class CrossValidationView(PanelWidget):
    """Answers by case, the learning curve and the fine map's overlap, on the project's labels."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__(controller)
        self.run = self.button(
            "Test by case, and test the fine map",
            self._start,
            "Learn from some of your labels and test on the others, five times over",
        )
        self.result = Text()
        self.add(self.run, self.result)
        self.follow(self._forget, "labels", "cubes", "folder")

    def _forget(self) -> None:
        self.controller.jobs.cancel(_JOB)
        self.run.setVisible(len(self.state.project.labels.used_names()) > 1)
        self._show("")

    def _start(self) -> None:
        work = partial(cross_validation_in_words, self.state.project, self.controller.cache)
        self.controller.jobs.start(_JOB, work, self.while_alive(self._show))

    def _show(self, text: str) -> None:
        self.result.setText(text)
        self.result.setVisible(bool(text))
