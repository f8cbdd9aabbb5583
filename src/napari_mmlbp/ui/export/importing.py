"""Annotations from QuPath or a label mask, offered under Export and in the Project menu."""

from typing import TYPE_CHECKING

from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.project.project import Project
from napari_mmlbp.ui.dialogs import open_file
from napari_mmlbp.ui.part import PanelWidget

if TYPE_CHECKING:
    from napari_mmlbp.io.annotations.regions import Regions

_IMPORTING = "Importing annotations"
_KINDS = "QuPath annotations or label masks (*.geojson *.json *.png *.tif *.tiff)"


def import_from_file(part: PanelWidget) -> None:
    review, (entry, _) = part.review, part.review.need_cube()
    path = open_file(part, "Import annotations", _KINDS)
    if path is None:
        return

    def read(_: Progress) -> "Regions":
        from napari_mmlbp.export.importing import read_regions

        return read_regions(path, (entry.height, entry.width))

    project = review.project
    review.jobs.start(_IMPORTING, read, lambda found: _ask_classes(part, project, entry, found))


def _ask_classes(part: PanelWidget, project: Project, entry: ImageEntry, found: "Regions") -> None:
    from napari_mmlbp.export import importing
    from napari_mmlbp.ui.export.dialogs import ClassDialog

    review, ours = part.review, importing.classes_for(project, found)

    def apply(plan: importing.ImportPlan) -> None:
        if review.project is not project or entry.id not in {each.id for each in project.cubes}:
            raise InputError(f"{found.path.name} was not imported: {entry.name} has been closed.")
        review.say(str(importing.apply_import(project, plan)))

    def add(classes: dict[str, str | None], computed: bool) -> None:
        review.jobs.start(
            _IMPORTING,
            lambda _: importing.plan_import(found, entry, ours, classes=classes, computed=computed),
            apply,
        )

    suggested = importing.suggest_classes(found, ours)
    names = [*(each.name for each in ours), IGNORE.name]
    if all(name in names for name in suggested.values()) and not any(
        region.computed for region in found.regions
    ):
        add(suggested, False)
        return
    dialog = ClassDialog(part, found, suggested, names, entry.name)
    dialog.accepted.connect(lambda: add(dialog.classes, dialog.computed.isChecked()))
    dialog.open()
