"""The whole review in one dock: the project and its images, above a tab for each section."""

import time
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from qtpy.QtCore import QSize, Qt
from qtpy.QtWidgets import QLineEdit, QMenu, QTabWidget, QVBoxLayout, QWidget

from napari_mmlbp.project import unnamed
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.review.controller import ReviewController
from napari_mmlbp.review.wording import counted
from napari_mmlbp.study.labelling import images_of_case, label_images
from napari_mmlbp.study.survey import is_table
from napari_mmlbp.ui import dialogs, readers, study_setup
from napari_mmlbp.ui.cross_validation import CrossValidationView
from napari_mmlbp.ui.section import Footer, PanelWidget, Section, ViewerParts
from napari_mmlbp.ui.study_buttons import StudyButtons
from napari_mmlbp.ui.widgets import ComboBox, Line, caption, check_box, row, tooltip

PLUGIN = "napari-mmlbp"
_MOST_RECENT = 3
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
    section = resolve_name(SECTIONS[title])(controller, view)
    if title == "Validate":
        section.column.insertWidget(0, readers.AgreementView(controller))
        section.column.insertWidget(1, CrossValidationView(controller))
    return section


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
        self.study_buttons = StudyButtons(controller)
        self.add(self.header, self.study_buttons, self.start_page)
        self.column.addWidget(self.tabs, 1)
        # Below the tabs, so that no tab moves into their place when they come and go.
        self.recent, self.remarks = RecentProjects(controller), readers.Remarks(controller)
        self.add(self.recent, self.remarks, self.footer)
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
        self.case.setFixedWidth(90)
        self.reader = self.menu_button(
            "", partial(readers.fill_reader_menu, self), "Who is at work"
        )
        self.label_all = self.menu_button(
            "Label all", self._fill_labels, "Give all of this image or case one class."
        )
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
            row(self.menu, self.title, self.reader, "Case", self.case, stretch=1),
            row(self.back, self.cubes, self.on, self.label_all, self.reviewed, stretch=1),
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
        self.label_all.setEnabled(entry is not None)
        self.reader.setText(caption(f"{readers.reader_caption(project)} ▾"))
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

    def _fill_labels(self, menu: QMenu) -> None:
        project, entry = self.state.project, self.state.entry
        groups = {"This image": [entry.id]} if entry else {}
        if entry and entry.case and len(ids := images_of_case(project, entry.case)) > 1:
            groups[f"All {len(ids):,} images of {entry.case}"] = ids
        for title, images in groups.items():
            menu.addSeparator()
            for name in project.labels.names:
                self.menu_item(menu, f"{title}: {name}", partial(self._label_all, images, name))

    def _label_all(self, images: list[int], name: str) -> None:
        with self.controller.edit() as project:
            kept = ", ".join({each.label: None for each in label_images(project, images, name)})
            stays = f" Your {kept} within stays." * bool(kept)
            self.controller.say(f"Labelled {counted(len(images), 'image')} as {name}.{stays}")

    def _toggle_testing(self) -> None:
        if entry := self.state.entry:
            with self.controller.edit() as project:
                project.configure(
                    held_back=tuple(sorted({*project.settings.held_back} ^ {entry.id}))
                )

    def _fill_menu(self, menu: QMenu) -> None:
        controller, layers = self.controller, self._view.viewer.layers
        self.menu_item(menu, "Add images or a table of them…", partial(add_images, self))
        self.menu_item(menu, "Add a folder of images…", partial(add_folder, self))
        self.menu_item(
            menu,
            "Add the selected layer",
            lambda: self._view.cubes.adopt(layers.selection.active),
        )
        self.menu_item(
            menu,
            "Import annotations…",
            partial(dialogs.import_from_file, self, controller),
        )
        remove = self.menu_item(menu, "Take this image off the list", controller.remove_image)
        testing = self.menu_item(menu, "Keep this image for testing", self._toggle_testing)
        testing.setCheckable(True)
        testing.setChecked(self.state.image_id in self.state.project.settings.held_back)
        split = self.menu_item(
            menu,
            "Split this microarray into its cores…",
            partial(study_setup.split_microarray, self, controller),
        )
        for item in (remove, testing, split):
            item.setEnabled(controller.state.entry is not None)
        menu.addSeparator()
        for text, anonymise in (("Pack the project…", False), ("Pack it anonymised…", True)):
            self.menu_item(menu, text, partial(readers.pack, self, anonymise=anonymise))
        self.menu_item(menu, "Merge a colleague's labels…", partial(readers.merge, self))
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
    return f"Continue {'unnamed work' if unnamed.is_unnamed(folder) else folder.name[:32]} ({when})"


def add_images(part: PanelWidget) -> None:
    """Ask for image files or a table of them, and add them to the project."""
    paths = dialogs.open_files(part, "Add images, or a table of them")
    if any(map(is_table, paths)):
        study_setup.set_up_study(part, part.controller, paths)
    elif paths:
        part.controller.add_images(paths)


def add_folder(part: PanelWidget) -> None:
    """Ask for a folder, and add its images to the project with their cases and labels."""
    if folder := dialogs.open_folder(part, "Add a folder of images"):
        if study_setup.is_study(folder):
            study_setup.set_up_study(part, part.controller, [folder])
        else:
            part.controller.add_images([folder])


def open_project(part: PanelWidget) -> None:
    """Ask for a project's folder, and open it."""
    if folder := dialogs.open_folder(part, "Open a project's folder"):
        part.controller.open_project(folder)


class RecentProjects(PanelWidget):
    """The latest projects by name, for as long as the open one is empty."""

    def __init__(self, controller: ReviewController) -> None:
        super().__init__(controller)
        self.buttons = [
            self.button(continuation(folder), partial(controller.open_project, folder), str(folder))
            for folder in unnamed.earlier_work()[:_MOST_RECENT]
        ]
        self.add(*self.buttons)
        self.follow(self._refresh, "project")

    def _refresh(self) -> None:
        project = self.state.project
        is_empty = not (len(project.cubes) or unnamed.has_work(project))
        for button in self.buttons:
            button.setVisible(is_empty and unnamed.is_unnamed(project.folder))


class StartPage(PanelWidget):
    """What shows in place of an image: ways to open one, or to find a moved file."""

    def __init__(self, controller: ReviewController, view: ViewerParts) -> None:
        super().__init__(controller)
        self._viewer = view.viewer
        self.starts = [
            self.button("Open images…", partial(add_images, self)),
            self.button("Folder…", partial(add_folder, self), "Add a study: or drop it here."),
            self.button("Project…", partial(open_project, self), "Open a saved project."),
            self.menu_button("Samples", self._fill_samples),
        ]
        self.relink = self.button("Find the image…", self._relink)
        self.trust = self.button(
            "Use the changed file",
            self._trust,
            "If only its header was edited, the labels still fit.",
        )
        self.add(row(*self.starts), row(self.relink, self.trust))
        self.follow(self._refresh, "cube", "project")

    def _refresh(self) -> None:
        controller, project = self.controller, self.state.project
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
