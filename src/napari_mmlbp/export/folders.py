"""Whole projects as folders of files: their results, and their annotations."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from napari_mmlbp.errors import InputError
from napari_mmlbp.export.destination import new_folder
from napari_mmlbp.export.final_table import write_final_grades
from napari_mmlbp.export.grade_regions import write_grade_regions
from napari_mmlbp.export.maps import write_grade_map, write_probability_map
from napari_mmlbp.export.pictures import overlay_picture
from napari_mmlbp.export.qupath import write_annotations
from napari_mmlbp.export.results import (
    Caveats,
    Grader,
    Result,
    choose_images,
    file_names,
    inputs,
    not_graded,
)
from napari_mmlbp.export.summary import Summary, by_case, write_summaries
from napari_mmlbp.files import write_csv
from napari_mmlbp.jobs import Progress, no_progress
from napari_mmlbp.review.cubes import Entry
from napari_mmlbp.review.project import Project
from napari_mmlbp.review.shown import Shown

if TYPE_CHECKING:
    from napari_mmlbp.learn.model import Model


def export_results(
    project: Project,
    out: str | Path,
    *,
    images: Sequence[str | Entry] = (),
    case: str | None = None,
    model: "Model | Grader | None" = None,
    overwrite: bool = False,
    caveats: Caveats | None = None,
    progress: Progress = no_progress,
) -> Path:
    """Write tables for all chosen images, and a folder of maps and GeoJSON for each.

    As in the viewer, a person's mark stands in place of the model's grade. Warnings go into
    `warnings.txt`, the tables and `caveats`.
    """
    entries, grader = choose_images(project, images, case), Grader.of(project, model)
    summaries: list[Summary] = []
    names, found = dict(zip(entries, file_names(entries), strict=True)), caveats or Caveats()
    with new_folder(Path(out), overwrite, inputs(project)) as stage:

        def written() -> Iterator[tuple[Path, Shown]]:
            for result in grader.results(project, entries, found, progress):
                _write_image(
                    stage / "images" / names[result.entry], result, grader.model.id, progress
                )
                summaries.append(Summary.of(result))
                yield result.entry.source.path, result.shown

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
    images: Sequence[str | Entry] = (),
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
    shown, pixel_size = result.shown, result.cube.pixel_size
    write_grade_map(folder / "grades.ome.tif", shown, pixel_size, progress)
    write_probability_map(folder / "probabilities.ome.tif", shown, pixel_size, progress)
    write_grade_regions(folder / "tiles.geojson", shown, model)
    write_grade_regions(folder / "regions.geojson", shown, model, merged=True)
    overlay_picture(result, progress).save(folder / "overlay.png", compress_level=1)
