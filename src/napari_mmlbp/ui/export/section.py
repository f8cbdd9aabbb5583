"""The Export section. Its jobs import what they need, so that the interface never waits."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QLabel

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.export.results import ImageGrader, file_names
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.project.unnamed import is_unnamed
from napari_mmlbp.ui.export import dialogs
from napari_mmlbp.ui.export.importing import import_from_file
from napari_mmlbp.ui.export.tile_form import TileForm
from napari_mmlbp.ui.section import Section
from napari_mmlbp.ui.widgets import ComboBox, Text, row

if TYPE_CHECKING:
    from napari.components import ViewerModel

_EXPORTING = "Exporting"
_IMAGE, _CASE, _ALL = "This image", "This case", "All images"

Writer = Callable[[Path, bool, Progress], object]
"""Writes to a path, replacing what is there if told to, and may return what to tell the user."""


class ExportSection(Section):
    def __init__(self, napari_viewer: "ViewerModel") -> None:
        super().__init__(napari_viewer)
        self._written: Path | None = None
        self.scope = ComboBox("Images belong to one case when they have the same case name.")
        self.scope.addItems([_CASE, _IMAGE, _ALL])
        self.form, self.results_hint, self.tiles_hint = TileForm(), Text(), Text()
        self.report = self.button(
            "Case report…", self._report, "One page with pictures, to print or to send."
        )
        self.results = self.button(
            "Maps and tables…",
            self._results,
            "Grades and areas as tables, maps as OME-TIFF, and the grades for QuPath.",
        )
        self.annotations = self.button(
            "Annotations…", self._annotations, "What you drew or accepted, as GeoJSON for QuPath."
        )
        self.tiles = self.button(
            "Export tiles…", self._tiles, "A folder per class, and a table that lists every tile."
        )
        self.importer = self.button(
            "Import annotations…",
            partial(import_from_file, self),
            "In QuPath: File > Export objects as GeoJSON. A mask has a number or colour per class.",
        )
        self.opener = self.button("Open what was just exported", self._open)
        self.add(_heading("Results"), row("For", self.scope, stretch=1), self.results_hint)
        self.add(row(self.report, self.results, self.annotations))
        self.add(_heading("Labelled tiles"), self.tiles_hint, self.form, self.tiles)
        self.add(_heading("From QuPath or a label mask"), self.importer)
        self.column.addSpacing(12)
        self.add(self.opener)
        review = self.review
        signals = review.cube_changed, review.cubes_changed, review.model_changed
        self.follow(self._refresh, *signals, review.labels_changed, lazily=True)
        self.follow(self._offer_to_open, review.noticed)

    def _refresh(self) -> None:
        review, hint = self.review, ""
        if review.entry is None:
            hint = "Open an image first."
        elif review.model is None:
            hint = "A report, maps and tables need a model: train or load one under Grade."
        self.results_hint.tell(hint)
        for button in (self.report, self.results):
            button.setEnabled(not hint)
        for button in (self.annotations, self.importer):
            button.setEnabled(review.entry is not None)
        count = review.project.tile_counts().total()
        self.tiles_hint.tell(
            f"{count} tiles that you drew or accepted, in all images."
            if count
            else "No tiles are labelled yet: label some under Grade, or import annotations."
        )
        self.form.predictions.setEnabled(review.model is not None)

    def _offer_to_open(self) -> None:
        self.opener.setVisible(self._written is not None)

    def _chosen(self, scope: str) -> tuple[str, list[ImageEntry]]:
        """A name for the images in `scope`, and those images."""
        entry, cubes = self.review.need_cube()[0], self.review.project.cubes
        if scope == _ALL:
            return "all", list(cubes)
        if scope == _CASE and entry.case:
            return entry.case, [each for each in cubes if each.case == entry.case]
        return file_names([entry])[0], [entry]

    def _grader(self) -> Callable[[], ImageGrader]:
        """Call the result inside the job."""
        review, model = self.review, self.review.need_model()
        overlap = review.grades.grid.overlap if review.grades else 1
        return lambda: ImageGrader(model, overlap, review.cache)

    def _report(self) -> None:
        scope = self.scope.currentText()
        name, images = self._chosen(_CASE if scope == _ALL else scope)
        project, grader = self.review.project, self._grader()

        def write(path: Path, overwrite: bool, progress: Progress) -> None:
            from napari_mmlbp.export.case_report import write_report

            write_report(
                project, path, images=images, model=grader(), overwrite=overwrite, progress=progress
            )

        self._export(f"Save the report of {name}", f"{name} report", write, ".html")

    def _results(self) -> None:
        name, images = self._chosen(self.scope.currentText())
        project, grader = self.review.project, self._grader()

        def write(path: Path, overwrite: bool, progress: Progress) -> None:
            from napari_mmlbp.export.folders import export_results

            export_results(
                project, path, images=images, model=grader(), overwrite=overwrite, progress=progress
            )

        self._export("Name a new folder for the results", f"{name} results", write)

    def _annotations(self) -> None:
        (name, images), project = self._chosen(self.scope.currentText()), self.review.project
        if not any(project.labels.annotations(each.id) for each in images):
            raise InputError("There are no annotations to export. Label some tissue first.")

        def write(path: Path, overwrite: bool, _: Progress) -> None:
            from napari_mmlbp.export.folders import export_annotations

            export_annotations(project, path, images=images, overwrite=overwrite)

        self._export("Name a new folder for the annotations", f"{name} annotations", write)

    def _tiles(self) -> None:
        project, options = self.review.project, self.form.options()
        grader = None if options["predictions"] is None else self._grader()
        if not (grader or project.tile_counts()):
            raise InputError("There are no labelled tiles to export. Label or accept some first.")

        def write(path: Path, overwrite: bool, progress: Progress) -> object:
            from napari_mmlbp.export.tile_choice import TileOptions
            from napari_mmlbp.export.tiles import export_tiles

            wanted, model = TileOptions(**options), grader() if grader else None
            return export_tiles(
                project, path, wanted, model=model, overwrite=overwrite, progress=progress
            )

        self._export("Name a new folder for the tiles", "tiles", write)

    def _export(self, title: str, name: str, write: Writer, ending: str = "") -> None:
        review = self.review
        if review.jobs.is_running(_EXPORTING):
            raise InputError("An export is under way. Wait for it, or cancel it.")
        answer = dialogs.ask_destination(self, title, self._folder(), name, ending)
        if answer is None:
            return
        path, overwrite = answer

        def done(account: object) -> None:
            self._written = path
            review.say(str(account or f"Saved {path}."))

        review.jobs.start(_EXPORTING, lambda progress: write(path, overwrite, progress), done)

    def _folder(self) -> Path:
        project = self.review.project.folder
        if self._written:
            return self._written.parent
        return Path.home() if is_unnamed(project) else project.parent

    def _open(self) -> None:
        if not QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._written))):
            raise InputError(f"This computer has no program to open {self._written}.")


def _heading(text: str) -> QLabel:
    label = QLabel(text)
    label.setStyleSheet("font-weight: bold; margin-top: 8px;")
    return label
