"""Whole projects as folders of files: their results, and their annotations."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.files import write_csv
from napari_mmlbp.core.grade_map import GradeMap
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.export.destination import new_folder
from napari_mmlbp.export.maps import write_grade_map, write_grade_regions, write_probability_map
from napari_mmlbp.export.pictures import overlay_picture
from napari_mmlbp.export.results import (
    Caveats,
    ImageGrader,
    Result,
    Summary,
    by_case,
    choose_images,
    file_names,
    inputs,
    not_graded,
    write_summaries,
)
from napari_mmlbp.export.tables import write_final_grades
from napari_mmlbp.io.annotations.qupath import write_annotations
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.project.project import Project

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model


def export_results(
    project: Project,
    out: str | Path,
    *,
    images: Sequence[str | ImageEntry] = (),
    case: str | None = None,
    model: "Model | ImageGrader | None" = None,
    overwrite: bool = False,
    caveats: Caveats | None = None,
    progress: Progress = no_progress,
) -> Path:
    """Write tables for all chosen images, and a folder of maps and GeoJSON for each.

    As in the viewer, a person's mark stands in place of the model's grade. Warnings go into
    `warnings.txt`, the tables and `caveats`.
    """
    entries, grader = choose_images(project, images, case), ImageGrader.of(project, model)
    summaries: list[Summary] = []
    names, found = dict(zip(entries, file_names(entries), strict=True)), caveats or Caveats()
    with new_folder(Path(out), overwrite, inputs(project)) as stage:

        def written() -> Iterator[tuple[Path, GradeMap]]:
            for result in grader.results(project, entries, found, progress):
                _write_image(
                    stage / "images" / names[result.entry], result, grader.model.id, progress
                )
                summaries.append(Summary.of(result))
                yield result.entry.source.path, result.grade_map

        def of_case(summary: Summary) -> list[str]:
            case, unread = summary.case, found.unread.items()
            return [not_graded(why) for e, why in unread if case and e.case == case] + found.general

        write_final_grades(stage / "grades.csv", written())
        parts = summaries[0].parts
        write_summaries(stage / "images.csv", summaries, lambda _: found.general)
        write_summaries(stage / "cases.csv", by_case(summaries), of_case)
        key = [[n, each.name, each.description, each.colour] for n, each in enumerate(parts, 1)]
        write_csv(stage / "legend.csv", ["value", "name", "description", "colour"], key)
        if lines := [f"{warning}\n" for warning in found]:
            (stage / "warnings.txt").write_text("".join(lines), "utf-8", "backslashreplace")
    return Path(out)


def export_annotations(
    project: Project,
    out: str | Path,
    *,
    images: Sequence[str | ImageEntry] = (),
    case: str | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Write one QuPath GeoJSON file for each chosen image that has annotations."""
    entries = [e for e in choose_images(project, images, case) if project.labels.annotations(e.id)]
    if not entries:
        raise InputError("There are no annotations to export.")
    names = [f"{name}.geojson" for name in file_names(entries)]
    with new_folder(Path(out), overwrite, inputs(project)) as stage:
        for name, entry in zip(names, entries, strict=True):
            annotations = project.labels.annotations(entry.id)
            write_annotations(stage / name, annotations, project.labels.classes)
    return [Path(out, name) for name in names]


def _write_image(folder: Path, result: Result, model: str, progress: Progress) -> None:
    folder.mkdir(parents=True)
    grade_map, pixel_size = result.grade_map, result.cube.pixel_size
    write_grade_map(folder / "grades.ome.tif", grade_map, pixel_size, progress)
    write_probability_map(folder / "probabilities.ome.tif", grade_map, pixel_size, progress)
    write_grade_regions(folder / "tiles.geojson", grade_map, model)
    write_grade_regions(folder / "regions.geojson", grade_map, model, merged=True)
    overlay_picture(result, progress).save(folder / "overlay.png", compress_level=1)
