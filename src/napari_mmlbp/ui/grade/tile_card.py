"""The inspected tile or region: its grade, and the buttons that accept or correct it."""

from functools import partial
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QMenu

from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.grade_map import GradeMap
from napari_mmlbp.review.inspection import percent
from napari_mmlbp.review.wording import region_state, tile_state
from napari_mmlbp.ui.grade.bars import Bar, Bars
from napari_mmlbp.ui.keys import CLASS_KEYS
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.widgets import Text, row, swatch

if TYPE_CHECKING:
    from napari.components import ViewerModel


class TileCard(PanelWidget):
    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self._loop = loop = self.session.loop
        self.accept = self.button("Accept", loop.accept, "Make this grade your label (A)")
        self.correct = self.menu_button("Label as", self._fill_menu, "Or press the class's key.")
        self.next = self.button(
            "Next doubtful tile", loop.next_doubt, "Where a label teaches the model most (N)"
        )
        self.state, self.bars = Text(lines=2), Bars()
        self.add(row(self.accept, self.correct, self.next, stretch=2), self.state, self.bars)
        self.follow(self._refresh, loop.inspector.changed, self.review.shown_changed)

    def _refresh(self) -> None:
        grade_map, cube, inspector = self.review.grade_map, self.review.cube, self._loop.inspector
        cell, text, bars = inspector.cell, "Click a tile with Inspect to see its grade here.", []
        if grade_map and cube and inspector.region is not None:
            areas = grade_map.areas(inspector.region)
            text = region_state(grade_map, areas, cube.pixel_size)
            bars = [
                Bar(each.name, [(each.colour, each.share)], f"{each.share * 100:.0f} %")
                for each in areas
                if each.pixels
            ]
        elif grade_map and cell is not None:
            text, bars = tile_state(grade_map, cell), _probabilities(grade_map, cell)
        self.state.setText(text)
        self.bars.set_bars(bars)
        self.accept.setEnabled(cell is not None and bool(bars))
        self.correct.setEnabled(cell is not None or inspector.region is not None)

    def _fill_menu(self, menu: QMenu) -> None:
        for position, each in enumerate(self.review.project.labels.classes):
            text = f"{each.name}\t{CLASS_KEYS[position : position + 1]}"
            item = self.menu_item(menu, text, partial(self._loop.correct, each.name))
            item.setIcon(swatch(each.colour))
        item = self.menu_item(menu, IGNORE.name, partial(self._loop.correct, IGNORE.name))
        item.setIcon(swatch(IGNORE.colour))


def _probabilities(grade_map: GradeMap, cell: int) -> list[Bar]:
    grades, colours = grade_map.grades, {each.name: each.colour for each in grade_map.classes}
    if grades is None or not grades.graded[cell]:
        return []
    return [
        Bar(name, [(colours[name], share)], percent(share))
        for name, share in zip(grades.classes, grades.probabilities[cell], strict=True)
        if name in grade_map.model_classes
    ]
