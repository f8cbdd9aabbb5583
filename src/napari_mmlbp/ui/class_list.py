"""The classes: a legend, a count of labels and of area, and the way to choose and edit them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, cast

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QResizeEvent
from qtpy.QtWidgets import (
    QAbstractItemView,
    QColorDialog,
    QHeaderView,
    QInputDialog,
    QMenu,
    QTreeWidget,
    QTreeWidgetItem,
)

from napari_mmlbp.core.annotations import CONFLICT
from napari_mmlbp.core.classes import CLASS_SETS, IGNORE, TissueClass, describe, usual_spelling
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grade_map import PINK, Area
from napari_mmlbp.review.controller import ReviewController
from napari_mmlbp.review.wording import area_text
from napari_mmlbp.ui.controls import CLASS_KEYS
from napari_mmlbp.ui.section import PanelWidget
from napari_mmlbp.ui.widgets import swatch, tooltip

if TYPE_CHECKING:
    pass

_ROW_HEIGHT, _ROWS_SHOWN = 18, 8
_STYLE = f"""
QTreeWidget::item {{ height: {_ROW_HEIGHT}px; padding: 0; border: none; }}
QTreeWidget::item:selected {{ background: #4560C8; color: white; }}
QHeaderView::section {{ padding: 0 2px; border: none; }}
"""
_COLUMNS = "Class", "Key", "Labelled"
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
_OWN, _MORE = "+ Use my own classes…", "+ Add a class…"
_QUESTION = "Names, with commas between them, as in: Tumour, Stroma"
_DOUBTS = {"uncertain": "not sure enough", "unfamiliar": "unlike training"}


class _Row(NamedTuple):
    colour: str
    name: str
    description: str
    key: str = ""
    labelled: str = ""
    area: str = ""

    @property
    def in_full(self) -> str:
        return f"{self.name}: {self.description}" if self.description else self.name


class ClassList(PanelWidget):
    """A table of the classes. A click chooses one to draw in, and a double click renames it."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__(controller)
        self.table = table = QTreeWidget()
        table.setHeaderLabels([*_COLUMNS, "Area"])
        table.setRootIsDecorated(False)
        table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        table.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        table.setStyleSheet(_STYLE)
        header = cast(QHeaderView, table.header())
        header.setFixedHeight(_ROW_HEIGHT + 2)
        for column in (1, 2, 3):
            cast(QTreeWidgetItem, table.headerItem()).setTextAlignment(column, _RIGHT)
        header.setStretchLastSection(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        table.setFixedHeight((_ROWS_SHOWN + 1) * _ROW_HEIGHT + 6)  # so that nothing below it moves
        table.itemClicked.connect(lambda item: self.guarded(partial(self._pick, item))())
        table.itemDoubleClicked.connect(self.guarded(self._rename))
        self.add(table)
        self.follow(self._refresh, "grade_map", "project", "on_tissue", "model")
        self.follow(self._select, "chosen_class")

    def fill_menu(self, menu: QMenu) -> None:
        """Add the items that edit the classes to `menu`."""
        labels, name = self.state.project.labels, self.state.label
        self.menu_item(menu, "Add classes…", self._add)
        self.menu_item(menu, "Use my own classes…", partial(self._add, instead=True))
        for title, classes in CLASS_SETS.items():
            names = ", ".join(each.name for each in classes)
            self.menu_item(menu, f"Use {title}: {names}", partial(self._set_classes, classes))
        if name is None or name == IGNORE.name:
            return
        chosen = labels.classes[labels.names.index(name)]
        menu.addSeparator()
        self.menu_item(menu, f"Rename {name}…", self._rename)
        self.menu_item(menu, f"Change the colour of {name}…", partial(self._recolour, chosen))
        for other in labels.names:
            if other != name:
                self.menu_item(
                    menu, f"Merge {name} into {other}", partial(self._merge, name, other)
                )
        self.menu_item(menu, f"Remove {name} and its labels", partial(self._remove, name))

    def _rows(self) -> list[_Row]:
        project, grade_map, cube = self.state.project, self.state.grade_map, self.state.cube
        classes, counts = (
            grade_map.classes if grade_map else project.labels.classes,
            self.state.tile_counts(),
        )
        keys = CLASS_KEYS[: len(project.labels.classes)]
        rows = [
            _Row(
                each.colour, each.name, each.description, keys[i : i + 1], f"{counts[each.name]:,}"
            )
            for i, each in enumerate(classes)
        ]
        if grade_map and grade_map.grades and cube:
            areas = grade_map.areas()
            rows += [
                _Row(each.colour, each.name, _DOUBTS[each.name]) for each in areas[len(rows) :]
            ]
            rows = [
                each._replace(area=_area(area, cube.pixel_size))
                for each, area in zip(rows, areas, strict=True)
            ]
        ignore = _Row(IGNORE.colour, IGNORE.name, IGNORE.description, "I")
        rows.insert(len(project.labels.classes), ignore)
        if grade_map and (conflicts := int((grade_map.tile_labels == CONFLICT).sum())):
            rows.append(_Row(PINK, "in conflict", "two classes, left out", "", str(conflicts)))
        if len(rows) < _ROWS_SHOWN:
            fresh = not project.labels.used_names() and self.state.model is None
            rows.append(_Row("transparent", _OWN if fresh else _MORE, ""))
        return rows

    def _refresh(self) -> None:
        table, rows = self.table, self._rows()
        classes = len(self.state.project.labels.classes)
        while table.topLevelItemCount() > len(rows):
            table.takeTopLevelItem(len(rows))
        items = [table.topLevelItem(i) or QTreeWidgetItem(table) for i in range(len(rows))]
        for position, (item, each) in enumerate(zip(items, rows, strict=True)):
            if item.data(0, Qt.ItemDataRole.UserRole) != each.colour:
                item.setData(0, Qt.ItemDataRole.UserRole, each.colour)
                item.setIcon(0, swatch(each.colour))
            item.setToolTip(0, tooltip(each.in_full))
            flags = Qt.ItemFlag.ItemIsEnabled
            item.setFlags(flags | Qt.ItemFlag.ItemIsSelectable if position <= classes else flags)
            for column, text in enumerate((each.key, each.labelled, each.area), 1):
                item.setText(column, text)
                item.setTextAlignment(column, _RIGHT)
        partial_grades = self.state.grades is not None and not self.state.grades.status.all()
        table.setHeaderLabels([*_COLUMNS, "Area so far" if partial_grades else "Area"])
        room = self.width() - 50 - sum(map(table.columnWidth, (1, 2, 3)))
        for item, each in zip(items, rows, strict=True):
            fits = table.fontMetrics().horizontalAdvance(each.in_full) < room
            item.setText(0, each.in_full if fits else each.name)
        self._select()

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        """Show descriptions only where they still fit."""
        super().resizeEvent(event)
        self._refresh()

    def _select(self) -> None:
        names, label = (*self.state.project.labels.names, IGNORE.name), self.state.label
        if label is not None:
            self.table.setCurrentItem(self.table.topLevelItem(names.index(label)))

    def _pick(self, item: QTreeWidgetItem) -> None:
        names = *self.state.project.labels.names, IGNORE.name
        position = self.table.indexOfTopLevelItem(item)
        if 0 <= position < len(names):
            self.controller.pick_class(names[position])
            return
        self._select()
        if item.text(0) in (_OWN, _MORE):
            self._add(instead=item.text(0) == _OWN)

    def _ask(self, question: str, text: str = "") -> str | None:
        answer, given = QInputDialog.getText(self, "Classes", question, text=text)
        return answer if given else None

    def _set_classes(self, classes: Sequence[TissueClass]) -> None:
        with self.controller.edit() as project:
            project.labels.set_classes(classes)

    def _add(self, instead: bool = False) -> None:
        if (answer := self._ask(_QUESTION)) is None:
            return
        if not (names := [name.strip() for name in answer.split(",") if name.strip()]):
            raise InputError("A class needs a name.")
        with self.controller.edit() as project:
            if instead:
                project.labels.set_classes(describe([usual_spelling(name) for name in names]))
            else:
                project.labels.add_classes(names)
            self.controller.pick_class(project.labels.spelling(names[0]))

    def _rename(self) -> None:
        old, count = self.state.label, len(self.state.project.labels.classes)
        if old and old != IGNORE.name and (new := self._ask("New name:", old)) is not None:
            self._merge(old, new)
            if len(self.state.project.labels.classes) < count:
                self.controller.say(f"{old} is merged into {self.state.label}. Undo parts them.")

    def _merge(self, name: str, into: str) -> None:
        with self.controller.edit() as project:
            project.labels.rename(name, into)
            self.controller.set_label(project.labels.spelling(into))

    def _recolour(self, chosen: TissueClass) -> None:
        colour = QColorDialog.getColor(QColor(chosen.colour), self)
        if colour.isValid():
            new, classes = (
                replace(chosen, colour=colour.name().upper()),
                self.state.project.labels.classes,
            )
            self._set_classes([new if each == chosen else each for each in classes])

    def _remove(self, name: str) -> None:
        with self.controller.edit() as project:
            project.labels.delete_class(name)
            self.controller.say(f"{name} and its labels are removed. Undo brings them back.")


def _area(area: Area, pixel_size: float | None) -> str:
    share = f"{area.share * 100:.0f} %" if not 0 < area.share < 0.01 else "<1 %"
    return (
        f"  {area_text(area.pixels, pixel_size)} · {share}" if pixel_size and area.pixels else share
    )
