"""The foot of the panel: the running job with its Cancel button, and the last notice."""

from typing import TYPE_CHECKING

from qtpy.QtWidgets import QProgressBar, QWidget

from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.widgets import Line, Text, row

if TYPE_CHECKING:
    from napari.components import ViewerModel

_ERROR_STYLE = "background: #8A2B1E; color: white; padding: 4px; border-radius: 3px;"


class Footer(PanelWidget):
    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self.notice = Text()
        self.task = Line()
        self.bar = QProgressBar()
        self.bar.setTextVisible(False)
        self.bar.setFixedSize(110, 10)
        self.cancel = self.button("Cancel", self.review.jobs.cancel, "Stop this job.")
        # The line keeps its height when idle, so that nothing moves under the pointer.
        line = QWidget()
        line.setLayout(layout := row(self.task, self.bar, self.cancel, stretch=0))
        layout.setContentsMargins(0, 0, 0, 0)
        line.setFixedHeight(24)
        self.add(self.notice, line)
        self.follow(self._show_job, self.review.jobs.changed, lazily=True)
        self.follow(self._show_notice, self.review.noticed)

    def _show_job(self) -> None:
        job = self.review.jobs.shown
        self.task.setText(f"{job.task}…" if job else "For research use only.")
        self.bar.setVisible(job is not None)
        self.cancel.setVisible(job is not None)
        if job:
            self.bar.setUpdatesEnabled(False)  # or it repaints at once, and the canvas with it
            self.bar.setRange(0, max(job.steps, 1))
            self.bar.setValue(job.step)
            self.bar.setUpdatesEnabled(True)

    def _show_notice(self) -> None:
        text, is_error = self.review.notice
        self.notice.tell(text)
        self.notice.setStyleSheet(_ERROR_STYLE if is_error else "")
