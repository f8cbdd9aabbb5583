"""The whole review loop, put together: a window only draws it and passes on the user's wishes."""

from collections.abc import Callable

from napari_mmlbp.review.active_learning import DoubtQueue
from napari_mmlbp.review.annotating import Annotator, Tool
from napari_mmlbp.review.browsing import Browser
from napari_mmlbp.review.grading import Grader
from napari_mmlbp.review.inspection import Inspector
from napari_mmlbp.review.state import Review
from napari_mmlbp.review.training import Trainer


class Loop:
    def __init__(self, review: Review) -> None:
        self.review = review
        self.grader = Grader(review)
        self.trainer = Trainer(review)
        self.inspector = Inspector(review, self.grader)
        self.annotator = Annotator(review, self.inspector)
        self.queue = DoubtQueue(review, self.inspector)
        self.browser = Browser(review)

    def accept(self) -> None:
        self._answer(self.annotator.accept)

    def correct(self, name: str) -> None:
        self._answer(lambda: self.annotator.label_inspected(name))

    def press_class(self, position: int) -> None:
        """A class's key: it labels what is being inspected, or else picks the class to draw in."""
        names = self.review.project.labels.names
        if position >= len(names):
            return
        inspecting = self.inspector.cell is not None or self.inspector.region is not None
        if self.queue.is_at_offer or (inspecting and not self.annotator.tool.labels):
            self.correct(names[position])
        else:
            self.pick_class(names[position])

    def pick_class(self, name: str) -> None:
        """Get ready to draw in a class."""
        self.annotator.set_label(name)
        if not self.annotator.tool.labels:
            self.annotator.set_tool(Tool.BRUSH)

    def next_doubt(self) -> None:
        self.queue.next()
        self.annotator.set_tool(Tool.INSPECT)

    def _answer(self, label: Callable[[], None]) -> None:
        queued = self.queue.is_at_offer
        label()
        if queued:
            self.queue.next()
