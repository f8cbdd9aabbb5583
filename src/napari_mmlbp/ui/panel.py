"""The whole review in one dock: the project and its images, above a tab for each section."""

import time
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QLineEdit, QMenu, QTabWidget, QVBoxLayout, QWidget

from napari_mmlbp.project import unnamed
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.review.controller import ReviewController
from napari_mmlbp.review.wording import counted
from napari_mmlbp.ui import dialogs
from napari_mmlbp.ui.section import Footer, PanelWidget, Section, ViewerParts
from napari_mmlbp.ui.widgets import ComboBox, Line, caption, check_box, row, tooltip

if TYPE_CHECKING:
    pass


PLUGIN = "napari-mmlbp"
SECTIONS = {
    "Image": "napari_mmlbp.ui.image_tab:ImageSection",
    "Bands": "napari_mmlbp.ui.bands_tab:BandsSection",
    "Texture": "napari_mmlbp.ui.texture_tab:TextureSection",
    "Grade": "napari_mmlbp.ui.grade_tab:GradeSection",
    "Validate": "napari_mmlbp.ui.validate_tab:ValidateSection",
    "Export": "napari_mmlbp.ui.export_tab:ExportSection",
}


def make_section(title: str, controller: ReviewController, view: ViewerParts) -> Section:
    """Import and build one of `SECTIONS`."""
    return resolve_name(SECTIONS[title])(controller, view)


class ReviewPanel(PanelWidget):
    """A section is built, and its libraries imported, when its tab is first chosen."""

    def __init__(self, controller: ReviewController, view: ViewerParts) -> None:
        super().__init__(controller)
        self.view = view
        self._sections: dict[str, Section] = {}
        self._pages: dict[str, QVBoxLayout] = {}
        self.header, self.start_page = Header(controller, view), StartPage(controller, view)
        self.tabs = QTabWidget()
        self.tabs.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.tabs.setStyleSheet(
            "QTabBar::tab { padding: 3px 7px; } QTabWidget::pane { padding: 0; }"
        )
        for title in SECTIONS:
            page = QWidget()
            self._pages[title] = QVBoxLayout(page)
            self._pages[title].setContentsMargins(0, 0, 0, 0)
            self.tabs.addTab(page, title)
        self.footer = Footer(controller)
        self.column.setContentsMargins(4, 0, 4, 0)
        self.add(self.header, self.start_page)
        self.column.addWidget(self.tabs, 1)
        self.add(self.footer)
        self.open("Grade")
        self.tabs.currentChanged.connect(
            self.guarded(lambda: self.open(list(SECTIONS)[self.tabs.currentIndex()]))
        )

    def open(self, title: str) -> Section:
        """Bring a section to the front, and return it."""
        position = list(SECTIONS).index(title)
        if title not in self._sections:
            section = self._sections[title] = make_section(title, self.controller, self.view)
            section.footer.hide()
            self._pages[title].addWidget(section)
        self.tabs.setCurrentIndex(position)
        return self._sections[title]

    def sizeHint(self) -> QSize:
        """Fit a screen that is 768 pixels high."""
        return QSize(430, 680)


class Header(PanelWidget):
    """The project's menu, and the list of its images with their cases."""

    def __init__(self, controller: ReviewController, view: ViewerParts) -> None:
        super().__init__(controller)
        self._view = view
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
        self.cubes.activated.connect(
            self.guarded(lambda: controller.go_to(self.cubes.currentData()))
        )
        self.back = self.button("◂", partial(controller.step_image, -1), "Previous image (Page Up)")
        self.on = self.button("▸", partial(controller.step_image, +1), "Next image (Page Down)")
        self.reviewed = check_box("Reviewed", "Done with this image: the queue passes it over.")
        self.reviewed.clicked.connect(self.guarded(self._store_reviewed))
        self.add(
            row(self.menu, self.title, "Case", self.case, stretch=1),
            row(self.back, self.cubes, self.on, self.reviewed, stretch=1),
        )
        self.follow(self._refresh, "cube", "project", "on_tissue")

    def _refresh(self) -> None:
        project, entry = self.state.project, self.state.entry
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
        project = self.state.project
        labelled = self.state.tile_counts(entry.id).total()
        notes = [entry.case, labelled and counted(labelled, "tile")]
        start = f"{'✓' if entry.reviewed else '○'} {number}/{len(project.cubes)}  {entry.name}"
        return " · ".join([start, *(str(note) for note in notes if note)])

    def _store_case(self) -> None:
        if self._case_of is not None:
            with self.controller.edit() as project:
                project.cubes.set_case(self._case_of, self.case.text())

    def _store_reviewed(self) -> None:
        if entry := self.state.entry:
            with self.controller.edit() as project:
                project.cubes.set_reviewed(entry.id, self.reviewed.isChecked())

    def _fill_menu(self, menu: QMenu) -> None:
        controller, layers = self.controller, self._view.viewer.layers
        self.menu_item(menu, "Add images…", partial(add_images, self))
        self.menu_item(menu, "Add a folder of images…", partial(add_folder, self))
        self.menu_item(
            menu,
            "Add the selected layer",
            lambda: self._view.cubes.adopt(layers.selection.active),
        )
        self.menu_item(
            menu,
            "Import annotations from QuPath…",
            partial(dialogs.import_from_file, self, controller),
        )
        remove = self.menu_item(menu, "Take this image off the list", controller.remove_image)
        remove.setEnabled(controller.state.entry is not None)
        menu.addSeparator()
        self.menu_item(menu, "Save the project as…", self._save_as)
        self.menu_item(menu, "Open a project…", partial(open_project, self))
        self.menu_item(menu, "New project", lambda: controller.use_project(unnamed.new_project()))
        if earlier := unnamed.earlier_work():
            menu.addSeparator()
        for folder in earlier:
            self.menu_item(menu, continuation(folder), partial(controller.open_project, folder))

    def _save_as(self) -> None:
        if folder := dialogs.save_file(self, "Name the project's folder", "My project"):
            self.controller.save_as(folder)
            self.controller.say(f"The project now lives in {folder}.")


def continuation(folder: Path) -> str:
    """The words that offer to go on with the project in `folder`."""
    when = time.strftime("%d %b, %H:%M", time.localtime(unnamed.last_change(folder)))
    return f"Continue {'unnamed work' if unnamed.is_unnamed(folder) else folder.name[:24]} ({when})"


def add_images(part: PanelWidget) -> None:
    """Ask for image files, and add them to the project."""
    if paths := dialogs.open_files(part, "Add images"):
        part.controller.add_images(paths)


def add_folder(part: PanelWidget) -> None:
    """Ask for a folder, and add its images to the project."""
    if folder := dialogs.open_folder(part, "Add a folder of images"):
        part.controller.add_images([folder])


def open_project(part: PanelWidget) -> None:
    """Ask for a project's folder, and open it."""
    if folder := dialogs.open_folder(part, "Open a project's folder"):
        part.controller.open_project(folder)


class StartPage(PanelWidget):
    """What shows in place of an image: ways to open one, resume work or find a moved file."""

    def __init__(self, controller: ReviewController, view: ViewerParts) -> None:
        super().__init__(controller)
        self._viewer = view.viewer
        self._earlier = unnamed.earlier_work()[:1]
        self.resume = self.button("", lambda: controller.open_project(self._earlier[0]))
        self.resume.setStyleSheet("font-weight: bold;")
        if self._earlier:
            self.resume.setText(caption(continuation(self._earlier[0])))
        self.starts = [
            self.button("Open images…", partial(add_images, self)),
            self.button("Folder…", partial(add_folder, self), "Add every image in a folder."),
            self.button("Project…", partial(open_project, self), "Open a saved project."),
            self.menu_button("Samples", self._fill_samples),
        ]
        self.relink = self.button("Find the image…", self._relink)
        self.trust = self.button(
            "Use the changed file",
            self._trust,
            "If only its header was edited, the labels still fit.",
        )
        self.add(self.resume, row(*self.starts), row(self.relink, self.trust))
        self.follow(self._refresh, "cube", "project")

    def _refresh(self) -> None:
        controller, project = self.controller, self.state.project
        fresh = unnamed.is_unnamed(project.folder) and not unnamed.has_work(project)
        self.resume.setVisible(fresh and self._earlier not in ([], [project.folder]))
        for button in self.starts:
            button.setVisible(not len(project.cubes))
        lost = controller.state.entry if controller.state.cube is None else None
        self.relink.setVisible(lost is not None)
        self.trust.setVisible(lost is not None and not project.cubes.is_missing(lost.id))

    def _trust(self) -> None:
        self.controller.reread()

    def _fill_samples(self, menu: QMenu) -> None:
        from npe2 import PluginManager

        for sample in PluginManager.instance().get_manifest(PLUGIN).contributions.sample_data or ():
            self.menu_item(
                menu, sample.display_name, partial(self._viewer.open_sample, PLUGIN, sample.key)
            )

    def _relink(self) -> None:
        entry = self.state.entry
        if entry and (path := dialogs.open_file(self, f"Where is {entry.name} now?")):
            self.controller.relink(path)
