"""Annotations from QuPath or a label mask, offered under Export and in the Project menu."""

from typing import TYPE_CHECKING

from napari_mmlbp.jobs import Progress
from napari_mmlbp.review.cubes import Entry
from napari_mmlbp.review.project import Project
from napari_mmlbp.ui.dialogs import open_file
from napari_mmlbp.ui.part import Part

if TYPE_CHECKING:
    from napari_mmlbp.export.regions import Regions

_IMPORTING = "Importing annotations"
_KINDS = "QuPath annotations or label masks (*.geojson *.json *.png *.tif *.tiff)"


def import_from_file(part: Part) -> None:
    review, (entry, _) = part.review, part.review.need_cube()
    path = open_file(part, "Import annotations", _KINDS)
    if path is None:
        return

    def read(_: Progress) -> "Regions":
        from napari_mmlbp.export.importing import read_regions

        return read_regions(path, (entry.height, entry.width))

    project = review.project
    review.jobs.start(_IMPORTING, read, lambda found: _ask_classes(part, project, entry, found))


def _ask_classes(part: Part, project: Project, entry: Entry, found: "Regions") -> None:
    from napari_mmlbp.export.importing import classes_for, import_annotations, suggest_classes
    from napari_mmlbp.ui.export.dialogs import ClassDialog

    review, ours = part.review, classes_for(project, found)

    def add(classes: dict[str, str | None], computed: bool) -> None:
        review.jobs.start(
            _IMPORTING,
            lambda _: import_annotations(project, found, entry, classes=classes, computed=computed),
            lambda imported: review.say(str(imported)),
        )

    suggested, names = suggest_classes(found, ours), [each.name for each in ours]
    if all(name in names for name in suggested.values()) and not any(
        region.computed for region in found.regions
    ):
        add(suggested, False)
        return
    dialog = ClassDialog(part, found, suggested, names, entry.name)
    dialog.accepted.connect(lambda: add(dialog.classes, dialog.computed.isChecked()))
    dialog.open()
