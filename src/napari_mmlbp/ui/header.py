"""The top of the panel: the project, and the list of its cubes with their cases."""

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtWidgets import QLineEdit, QMenu

from napari_mmlbp.project import unnamed
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.review.wording import counted
from napari_mmlbp.ui import dialogs
from napari_mmlbp.ui.export.importing import import_from_file
from napari_mmlbp.ui.part import PanelWidget
from napari_mmlbp.ui.widgets import ComboBox, Line, check_box, row, tooltip

if TYPE_CHECKING:
    from napari.components import ViewerModel


class Header(PanelWidget):
    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        review, self._loop = self.review, self.session.loop
        self.menu = self.menu_button("Project", self._fill_menu)
        self.title = Line()
        self.case = QLineEdit()
        self.case.setPlaceholderText("patient code")
        self.case.setToolTip(tooltip("Images of one patient are never split in validation."))
        self.case.setFixedWidth(100)
        self._case_of: int | None = None
        self.case.textEdited.connect(self.guarded(self._store_case))
        self.case.editingFinished.connect(self.case.clearFocus)
        self.cubes = ComboBox("The project's images")
        self.cubes.setMaxVisibleItems(25)
        self.cubes.activated.connect(self.guarded(lambda: review.go_to(self.cubes.currentData())))
        self.back = self.button(
            "◂", partial(self._loop.browser.step, -1), "Previous image (Page Up)"
        )
        self.on = self.button("▸", partial(self._loop.browser.step, +1), "Next image (Page Down)")
        self.reviewed = check_box("Reviewed", "Done with this image: the queue passes it over.")
        self.reviewed.clicked.connect(self.guarded(self._store_reviewed))
        self.add(
            row(self.menu, self.title, "Case", self.case, stretch=1),
            row(self.back, self.cubes, self.on, self.reviewed, stretch=1),
        )
        self.follow(self._refresh, review.cube_changed, review.cubes_changed, review.labels_changed)

    def _refresh(self) -> None:
        project, entry = self.review.project, self.review.entry
        name = "Unnamed" if unnamed.is_unnamed(project.folder) else project.folder.name
        self.title.setText(f"{name} · saved ✓")
        self.title.setToolTip(tooltip(f"Every edit is saved at once, in {project.folder}"))
        listed = [
            (self._listing(number, each), each.id) for number, each in enumerate(project.cubes, 1)
        ]
        self.cubes.offer(listed or [("No image yet", None)], entry.id if entry else None)
        if not self.case.hasFocus() or self._case_of != (entry and entry.id):
            self.case.setText(entry.case or "" if entry else "")
        self._case_of = entry.id if entry else None
        self.reviewed.setChecked(bool(entry and entry.reviewed))
        self.cubes.setEnabled(bool(listed))
        self.case.setEnabled(entry is not None)
        self.reviewed.setEnabled(entry is not None)
        for widget in (self.back, self.on):
            widget.setEnabled(len(listed) > (entry is not None))

    def _listing(self, number: int, entry: ImageEntry) -> str:
        project = self.review.project
        labelled = len(project.cell_labels(entry.id).cells)
        notes = [entry.case, labelled and counted(labelled, "tile")]
        start = f"{'✓' if entry.reviewed else '○'} {number}/{len(project.cubes)}  {entry.name}"
        return " · ".join([start, *(str(note) for note in notes if note)])

    def _store_case(self) -> None:
        if self._case_of is not None:
            self.review.project.cubes.set_case(self._case_of, self.case.text())

    def _store_reviewed(self) -> None:
        if entry := self.review.entry:
            self.review.project.cubes.set_reviewed(entry.id, self.reviewed.isChecked())

    def _fill_menu(self, menu: QMenu) -> None:
        review, layers = self.review, self.viewer.layers
        self.menu_item(menu, "Add images…", partial(add_images, self))
        self.menu_item(menu, "Add a folder of images…", partial(add_folder, self))
        self.menu_item(
            menu,
            "Add the selected layer",
            lambda: self.session.cubes.adopt(layers.selection.active),
        )
        self.menu_item(menu, "Import annotations from QuPath…", partial(import_from_file, self))
        remove = self.menu_item(menu, "Take this image off the list", self._loop.browser.remove)
        remove.setEnabled(review.entry is not None)
        menu.addSeparator()
        self.menu_item(menu, "Save the project as…", self._save_as)
        self.menu_item(menu, "Open a project…", partial(open_project, self))
        self.menu_item(menu, "New project", lambda: review.use_project(unnamed.new_project()))
        if earlier := unnamed.earlier_work():
            menu.addSeparator()
        for folder in earlier:
            self.menu_item(menu, continuation(folder), partial(review.open_project, folder))

    def _save_as(self) -> None:
        if folder := dialogs.save_file(self, "Name the project's folder", "My project"):
            self.review.save_as(folder)
            self.review.say(f"The project now lives in {folder}.")


def continuation(folder: Path) -> str:
    when = time.strftime("%d %b, %H:%M", time.localtime(unnamed.last_change(folder)))
    return f"Continue {'unnamed work' if unnamed.is_unnamed(folder) else folder.name[:24]} ({when})"


def add_images(part: PanelWidget) -> None:
    if paths := dialogs.open_files(part, "Add images"):
        part.session.loop.browser.add(paths)


def add_folder(part: PanelWidget) -> None:
    if folder := dialogs.open_folder(part, "Add a folder of images"):
        part.session.loop.browser.add([folder])


def open_project(part: PanelWidget) -> None:
    if folder := dialogs.open_folder(part, "Open a project's folder"):
        part.review.open_project(folder)
