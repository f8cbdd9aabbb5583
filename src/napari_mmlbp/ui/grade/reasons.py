"""Why this grade: how each member of the model votes, and the labelled tiles most like this one."""

from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import QToolButton

from napari_mmlbp.review.inspection import Alike, percent
from napari_mmlbp.ui.grade.bars import Bar, Bars
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.widgets import Text, caption, row, thumbnail, tooltip

if TYPE_CHECKING:
    from napari.components import ViewerModel

_COUNT, _SIDE = 4, 64


class Reasons(PanelWidget):
    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self._inspector = self.session.loop.inspector
        self.alike: list[Alike] = []
        self._asked: object = None
        self.heading, self.votes, self.alike_heading = Text(), Bars(), Text()
        self.links = [QToolButton() for _ in range(_COUNT)]
        for position, link in enumerate(self.links):
            link.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextUnderIcon)
            link.setIconSize(QSize(_SIDE, _SIDE))
            link.setFixedSize(_SIDE + 24, _SIDE + 26)
            link.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            link.clicked.connect(self.guarded(partial(self._follow_link, position)))
        pictures = row(*self.links)
        pictures.addStretch()
        self.add(self.alike_heading, pictures, self.heading, self.votes)
        self.follow(self._refresh, self._inspector.changed, self.review.shown_changed, lazily=True)

    def _refresh(self) -> None:
        review, cell = self.review, self._inspector.cell
        grade_map, model = review.grade_map, review.model
        grades = grade_map.grades if grade_map else None
        if not (grade_map and grades and model and cell is not None and grades.graded[cell]):
            self.heading.setText("Click a tile that the model has graded.")
            self.votes.set_bars([])
            self._asked = None
            self._show_alike(None, [], "")
            return
        if review.graded_by != model.id:
            return  # the new model's grades are about to arrive
        colours = [each.colour for each in grade_map.classes]
        self.heading.setText("How each measure votes:")
        self.votes.set_bars(
            [
                Bar(
                    member,
                    list(zip(colours, votes.tolist(), strict=True)),
                    f"{grades.classes[votes.argmax()]} {percent(votes.max())}",
                )
                for member, votes in zip(model.members, grades.votes[cell], strict=True)
            ]
        )
        if (question := (review.grades, cell)) != self._asked:
            self._asked = question
            self._show_alike(question, [], "Looking for alike tiles…")
            self._inspector.find_alike(
                _COUNT, self.while_alive(partial(self._show_alike, question))
            )

    def _show_alike(self, question: object, alike: list[Alike], heading: str | None = None) -> None:
        if question != self._asked:
            return
        self.alike = alike
        found = (
            "Your most alike tiles (click to go there):"
            if alike
            else "No labelled tile to compare with."
        )
        self.alike_heading.tell(found if heading is None else heading)
        for position, link in enumerate(self.links):
            link.setVisible(position < len(alike))
        for link, (tile, picture) in zip(self.links, alike, strict=False):
            link.setIcon(QIcon(thumbnail(picture, 2 * _SIDE)))
            name = link.fontMetrics().elidedText(
                tile.annotation.label, Qt.TextElideMode.ElideRight, _SIDE + 16
            )
            link.setText(caption(name))
            link.setToolTip(tooltip(f"{tile.annotation.label} in {tile.entry.name}"))

    def _follow_link(self, position: int) -> None:
        self._inspector.go_to(self.alike[position].tile.place)
