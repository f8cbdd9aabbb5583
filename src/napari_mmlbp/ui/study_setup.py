"""Setting up a study in the window: dropped folders and tables, their preview, and microarrays."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QAbstractTableModel, QEvent, QModelIndex, QObject, QRectF, Qt, QTimer
from qtpy.QtGui import QColor, QDropEvent, QPainter, QPixmap
from qtpy.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QFormLayout,
    QLabel,
    QPlainTextEdit,
    QPushButton,
    QTableView,
    QVBoxLayout,
    QWidget,
)

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.tables import TABLE_ENDINGS, Columns, UnclearColumns
from napari_mmlbp.project.project import is_project
from napari_mmlbp.review.controller import ReviewController
from napari_mmlbp.review.wording import counted
from napari_mmlbp.spectra.colour import colour_view
from napari_mmlbp.study.adding import Intake, add_study, open_study
from napari_mmlbp.study.survey import NOTHING, Survey, is_table, survey
from napari_mmlbp.ui import dialogs
from napari_mmlbp.ui.reader import get_reader
from napari_mmlbp.ui.widgets import ComboBox, Text, thumbnail

if TYPE_CHECKING:
    import numpy as np

    from napari_mmlbp.study.microarray import Microarray

TABLES = f"Tables ({' '.join(f'*{ending}' for ending in TABLE_ENDINGS)})"
_ADDING = "Adding the study"
_MOST_LINES = 4
_OVERVIEW = 520
_TOP = QModelIndex()


def is_study(path: Path) -> bool:
    """Whether a path is a table, or a folder that is not itself one image."""
    return is_table(path) or (path.is_dir() and get_reader(str(path)) is None)


def set_up_study(
    parent: QWidget,
    controller: ReviewController,
    paths: Sequence[Path],
    columns: Columns | None = None,
) -> None:
    """Look over folders and tables in the background, and offer their images in a preview."""
    project = controller.state.project

    def look(_: Progress) -> Survey | UnclearColumns:
        try:
            return survey(paths, project.labels.names, columns)
        except UnclearColumns as unclear:
            if columns:
                raise
            return unclear

    def preview(found: Survey | UnclearColumns) -> None:
        if isinstance(found, UnclearColumns):
            table = next(filter(is_table, paths))
            if chosen := dialogs.ask_columns(parent, table, found, ["path"], ["label", "case"]):
                set_up_study(parent, controller, paths, chosen)
            return
        dialog = StudyDialog(parent, found)
        dialog.accepted.connect(lambda: _add(parent, controller, found, *dialog.keys))
        dialog.open()

    controller.jobs.add("Looking for images", look, preview)


def _add(
    parent: QWidget,
    controller: ReviewController,
    found: Survey,
    case_from: str,
    label_from: str,
    answers: Mapping[Path, ImageRef] | None = None,
) -> None:
    def work(progress: Progress) -> Intake:
        def source_for(path: Path) -> ImageRef:
            return (answers or {}).get(path) or ImageRef(path)

        return open_study(found, case_from, label_from, source_for=source_for, progress=progress)

    def done(intake: Intake) -> None:
        given = {}
        for path in intake.unclear if answers is None else ():
            if (answer := controller.ask(ImageRef(path))) is None:
                break
            given[path] = answer[0]
        if given:
            _add(parent, controller, found, case_from, label_from, given)
        else:
            _store(parent, controller, intake)

    controller.jobs.add(_ADDING, work, done)


def _store(parent: QWidget, controller: ReviewController, intake: Intake) -> None:
    with controller.edit() as project:
        added = add_study(project, intake)
        failed = [f"Not added: {problem}" for _, problem in intake.failures]
        lines = [added.summary, *failed, *added.notes]
        controller.go_to(added.entries[0].id)
        controller.say("\n".join(lines[:_MOST_LINES]), is_error=bool(failed))
    if len(lines) > _MOST_LINES:
        dialog = _Dialog(parent, "The study is added", QDialogButtonBox.StandardButton.Close)
        dialog.resize(620, 300)
        dialog.lay_out(_notes(lines))
        dialog.show()


def _notes(lines: Sequence[str]) -> QPlainTextEdit:
    box = QPlainTextEdit("\n".join(lines))
    box.setReadOnly(True)
    return box


class _Dialog(QDialog):
    """A column of widgets above its buttons."""

    def __init__(self, parent: QWidget, title: str, *answers: Any) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.buttons = QDialogButtonBox()
        for answer in answers:
            self.buttons.addButton(answer)
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)

    def add_button(self, text: str) -> QPushButton:
        button = QPushButton(text)
        self.buttons.addButton(button, QDialogButtonBox.ButtonRole.AcceptRole)
        button.setDefault(True)
        return button

    def lay_out(self, *widgets: QWidget) -> None:
        column = QVBoxLayout(self)
        for widget in (*widgets, self.buttons):
            column.addWidget(widget)


class _Columns(QAbstractTableModel):
    """Text by heading. Only the rows in sight are drawn, however many there are."""

    def __init__(self, parent: QObject, columns: Mapping[str, Sequence[str]]) -> None:
        super().__init__(parent)
        self._headings, self._columns = list(columns), list(columns.values())

    def rowCount(self, parent: QModelIndex = _TOP) -> int:
        return 0 if parent.isValid() else len(self._columns[0])

    def columnCount(self, parent: QModelIndex = _TOP) -> int:
        return len(self._columns)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        is_text = role == Qt.ItemDataRole.DisplayRole
        return self._columns[index.column()][index.row()] if is_text else None

    def headerData(
        self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole
    ) -> str | None:
        is_heading = orientation == Qt.Orientation.Horizontal
        return (
            self._headings[section] if is_heading and role == Qt.ItemDataRole.DisplayRole else None
        )


class StudyDialog(_Dialog):
    """A study's images, each with the case and label that the chosen clues give it."""

    def __init__(self, parent: QWidget, found: Survey) -> None:
        super().__init__(parent, "Add a study", QDialogButtonBox.StandardButton.Cancel)
        self._found = found
        self.resize(680, 540)
        self.cases, self.labels = ComboBox(), ComboBox()
        offers = [
            (f"{clue.title}:  {clue.examples}" if clue.key != NOTHING else clue.title, clue.key)
            for clue in found.clues.values()
        ]
        for box, key in ((self.cases, found.case_from), (self.labels, found.label_from)):
            box.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
            box.setMaxVisibleItems(20)
            box.offer(offers, key)
            box.currentIndexChanged.connect(self._refresh)
        form = QFormLayout(choices := QWidget())
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow("Cases from", self.cases)
        form.addRow("Labels of whole images from", self.labels)
        self.table, self.summary = QTableView(), Text()
        if (rows := self.table.verticalHeader()) and (columns := self.table.horizontalHeader()):
            rows.hide()
            rows.setDefaultSectionSize(22)
            columns.setStretchLastSection(True)
        notes = _notes(found.notes)
        notes.setMaximumHeight(70)
        self.add = self.add_button(f"Add {counted(len(found.specimens), 'image')}")
        self.lay_out(choices, self.summary, self.table, notes)
        notes.setVisible(bool(found.notes))
        self._refresh()

    @property
    def keys(self) -> tuple[str, str]:
        """Those of the chosen clues to cases and to labels."""
        return self.cases.currentData(), self.labels.currentData()

    def _refresh(self) -> None:
        specimens = self._found.specimens
        cases, labels = (self._found.clue(key).values for key in self.keys)
        extras = [
            ", ".join(["kept for testing"] * each.held_back + [f.name for f in each.annotations])
            for each in specimens
        ]
        names = ["/".join([*each.folders, each.path.name]) for each in specimens]
        columns = {"Image": names, "Case": cases, "Label": labels, "Also": extras}
        self.table.setModel(_Columns(self.table, columns))
        for column, width in enumerate((290, 120, 90)):
            self.table.setColumnWidth(column, width)
        caseless, labelled = cases.count(""), len(labels) - labels.count("")
        self.summary.setText(
            f"{counted(len(specimens), 'image')} of {counted(len(set(cases) - {''}), 'case')}"
            + (f"; {caseless:,} without a case" if caseless else "")
            + f". {labelled:,} get a label for all of their tissue."
        )


class StudyDrops(QObject):
    """Takes the folders, tables and projects that are dropped on a window.

    Images that land on the canvas go to napari. Those that land beside it join the project.
    """

    def __init__(self, window: QWidget, controller: ReviewController) -> None:
        super().__init__(window)
        self._window, self._controller = window, controller
        window.setAcceptDrops(True)
        for widget in (window, *window.findChildren(QWidget)):
            if widget.acceptDrops():
                widget.installEventFilter(self)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        """Accept a drag that holds a study, and set it up once it is dropped."""
        if not isinstance(event, QDropEvent) or not (data := event.mimeData()):
            return False
        paths = [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]
        if not (any(map(is_study, paths)) or (paths and watched is self._window)):
            return False
        event.setDropAction(Qt.DropAction.CopyAction)  # after a move, the source deletes its files
        event.accept()
        if event.type() == QEvent.Type.Drop:
            QTimer.singleShot(0, lambda: self._take(paths))
        return True

    def _take(self, paths: list[Path]) -> None:
        with self._controller.attempt():
            if len(paths) == 1 and is_project(paths[0]):
                self._controller.open_project(paths[0])
            elif any(map(is_study, paths)):
                set_up_study(self._window, self._controller, paths)
            else:
                self._controller.add_images(paths)


def split_microarray(parent: QWidget, controller: ReviewController) -> None:
    """Find the cores of the current image, and offer to make each an image with its case."""
    entry, cube = controller.state.need_cube()
    if (slide := controller.state.source) is None:
        raise InputError("Open the microarray from its file first.")

    def find(progress: Progress) -> tuple["Microarray", "np.ndarray"]:
        from napari_mmlbp.study.microarray import find_cores

        view = colour_view(cube)
        level = [view, *view.levels][-1]
        step = max(1, max(level.shape[:2]) // (2 * _OVERVIEW))
        return find_cores(cube, progress), level[::step, ::step]

    def cut(array: "Microarray") -> None:
        from napari_mmlbp.study.microarray import cut_cores

        def done(intake: Intake) -> None:
            with controller.edit() as project:
                # Left on the list, the slide would count each core twice, under no patient.
                intake.notes.append(f"{entry.name} is off the list; any labels on it are kept.")
                _store(parent, controller, intake)
                if project.cubes.get(entry.id):
                    going = project.cubes.add_all([each.entry for each in intake.images[:1]])
                    controller.leave_image()
                    project.cubes.remove(entry.id)
                    controller.go_to(going[0].id)

        folder = controller.state.project.folder
        controller.jobs.add(
            _ADDING, lambda progress: cut_cores(slide, array, folder, progress), done
        )

    def preview(found: tuple["Microarray", "np.ndarray"]) -> None:
        MicroarrayDialog(parent, found[0], thumbnail(found[1], _OVERVIEW), cube.width, cut).open()

    controller.jobs.start("Finding the cores", find, preview)


class MicroarrayDialog(_Dialog):
    """A slide `width` pixels wide, with the name and case of each core drawn on its `picture`."""

    def __init__(
        self,
        parent: QWidget,
        array: "Microarray",
        picture: QPixmap,
        width: int,
        take: Callable[["Microarray"], None],
    ) -> None:
        super().__init__(parent, "Split a microarray", QDialogButtonBox.StandardButton.Cancel)
        self._found, self._picture, self._scale = array, picture, picture.width() / width
        self.setMinimumWidth(_OVERVIEW + 40)
        self.preview, self.summary = QLabel(), Text(lines=3)
        self.preview.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.map_button = QPushButton("Cases from a map table…")
        self.map_button.clicked.connect(self._choose_map)
        self.buttons.addButton(self.map_button, QDialogButtonBox.ButtonRole.ActionRole)
        self.add = self.add_button(f"Add {counted(len(array.cores), 'core')}")
        self.accepted.connect(lambda: take(self.array))
        self.lay_out(self.preview, self.summary)
        self._show(array)

    def _choose_map(self) -> None:
        from napari_mmlbp.study.microarray import mapped, read_core_map

        if path := dialogs.open_file(self, "The table of cores and their cases", TABLES):
            try:
                self._show(mapped(self._found, read_core_map(path)))
            except InputError as error:
                self._show(self._found)
                self.summary.setText(f"The map is not used. {error}")

    def _show(self, array: "Microarray") -> None:
        self.array, picture = array, self._picture.copy()
        with QPainter(picture) as painter:
            font = painter.font()
            font.setPixelSize(11)
            painter.setFont(font)
            painter.setPen(QColor("black"))
            for core in array.cores:
                y, x, height, width = (value * self._scale for value in core.box)
                frame, text = QRectF(x, y, width, height), f"{core.name}\n{core.case}".strip()
                painter.drawRect(frame)
                centred = Qt.AlignmentFlag.AlignCenter
                painter.fillRect(
                    painter.boundingRect(frame, centred, text), QColor(255, 255, 255, 200)
                )
                painter.drawText(frame, centred, text)
        self.preview.setPixmap(picture)
        self.summary.setText(" ".join(array.notes))
