"""The report of one case: a single HTML file."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_mmlbp.errors import InputError
from napari_mmlbp.export.agreement import Agreement, Pair, graded_pairs, held_out_grades
from napari_mmlbp.export.destination import new_file
from napari_mmlbp.export.model_facts import model_facts
from napari_mmlbp.export.pages import Thumbnail, embedded, percent, render
from napari_mmlbp.export.pictures import Overview, mark_picture, tile_picture
from napari_mmlbp.export.results import Caveats, Grader, Result, choose_images
from napari_mmlbp.export.summary import Summary
from napari_mmlbp.jobs import Progress, no_progress
from napari_mmlbp.learn.grades import Doubt, Status
from napari_mmlbp.review.cubes import Entry
from napari_mmlbp.review.project import Project
from napari_mmlbp.review.shown import DOUBTS, square_millimetres
from napari_mmlbp.spectra.colour import colour_view

if TYPE_CHECKING:
    from napari_mmlbp.learn.model import Model

_GALLERY = 6


class _Specimen(NamedTuple):
    name: str
    plain: str
    graded: str
    caption: str
    summary: Summary


def write_report(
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
    """Write the report of `case`, or of `images`. Two patients never share a report."""
    if Path(out).is_file() and not _is_page(Path(out)):
        raise InputError(f"{out} exists and is no report. Choose a name that ends in .html.")
    entries, grader = choose_images(project, images, case), Grader.of(project, model)
    title = _title(entries, named=bool(images))
    held_out, caveats = held_out_grades(project, grader.model), caveats or Caveats()
    marked: list[Thumbnail] = []
    specimens: list[_Specimen] = []
    severe: list[Thumbnail] = []
    doubtful: list[Thumbnail] = []
    pairs: list[Pair] = []
    with new_file(Path(out), overwrite) as scratch:
        for result in grader.results(project, entries, caveats, progress):
            progress("Writing the report", len(specimens), len(entries))
            specimens.append(_specimen(result, progress))
            marked += _marked(result, named=len(entries) > 1)
            severe += _most_severe(result, named=len(entries) > 1)
            doubtful += _most_doubtful(result, named=len(entries) > 1)
            pairs += graded_pairs(project, result, held_out)
        page = render(
            "case.html",
            title=title,
            images=specimens,
            total=Summary.joined([each.summary for each in specimens]),
            warnings=list(caveats),
            marked=sorted(marked)[: 2 * _GALLERY],
            severe=sorted(severe)[:_GALLERY],
            doubtful=sorted(doubtful)[:_GALLERY],
            agreement=Agreement.of(pairs, result.shown.classes) if pairs else None,
            validation=grader.model.validation,
            model=model_facts(grader.model),
        )
        progress("Writing the report", len(entries), len(entries))
        scratch.write_bytes(page)
    return Path(out)


def _is_page(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix.lower() in (".html", ".htm") or stream.read(9) == b"<!DOCTYPE"


def _title(entries: Sequence[Entry], named: bool) -> str:
    cases = list(dict.fromkeys(entry.case for entry in entries if entry.case))
    patients = {entry.case or entry.id for entry in entries}
    if len(cases) > 1 or (len(patients) > 1 and not named):
        known = f" ({', '.join(cases[:6])}{', …' if len(cases) > 6 else ''})" if cases else ""
        raise InputError(
            f"A report covers one case, and these images may belong to {len(patients)}{known}. "
            "Choose with --case or --image."
        )
    return cases[0] if cases else ", ".join(entry.name for entry in entries)


def _specimen(result: Result, progress: Progress) -> _Specimen:
    cube, shown, overview = result.cube, result.shown, Overview(result.cube, progress)
    size = f"{cube.pixel_size:.4g} µm each" if cube.pixel_size else "of unknown size"
    caption = (
        f"{cube.width} × {cube.height} pixels, {size}; {cube.bands} bands"
        f"{', calibrated' if cube.calibrated else ''}; shown in {overview.colours}. "
        "The stronger the colour, the more confident the model; unfamiliar tissue is hatched. "
        "Glass is left clear, and counts in no area."
    )
    if marks := len(shown.marks.on_tissue):
        caption += f" The pathologist's marks ({marks}) are outlined."
    pictures = embedded(overview.plain()), embedded(overview.graded(shown))
    return _Specimen(result.entry.name, *pictures, caption, Summary.of(result))


def _marked(result: Result, named: bool) -> list[Thumbnail]:
    """The pathologist's marks: the highest grades first, and within one the largest."""
    shown, view, size = result.shown, colour_view(result.cube), result.cube.pixel_size
    severity = {each.name: each.severity or 0 for each in shown.classes}
    ranked = [
        (1 / (2 + mark.geometry.area) - severity[mark.label], mark)
        for mark in shown.marks.on_tissue
        if mark.label in severity
    ]
    thumbnails = []
    for rank, mark in sorted(ranked, key=lambda pair: pair[0])[: 2 * _GALLERY]:
        picture, box = mark_picture(view, shown, mark)
        pixels = mark.geometry.area
        area = f"{square_millimetres(pixels, size):.2g} mm²" if size else f"{pixels:,.0f} pixels"
        lines = (f"x {box.x}, y {box.y}", *([result.entry.name] if named else ()))
        thumbnails.append(Thumbnail(rank, f"{mark.label}, {area}", lines, embedded(picture)))
    return thumbnails


def _most_severe(result: Result, named: bool) -> list[Thumbnail]:
    """The highest grades first; within one, trusted tiles by confidence."""
    shown = result.shown
    severities = [-1 if each.severity is None else each.severity for each in shown.classes]
    severity = np.array([*severities, -1])[shown.grade]
    rank = -(4 * severity + 2 * (shown.status == Status.OK) + shown.confidence)
    return _thumbnails(
        result, np.flatnonzero((severity >= 0) & _left_to_model(result)), rank, named
    )


def _left_to_model(result: Result) -> np.ndarray:
    """The graded cells that are mostly tissue, and that no person has decided."""
    shown = result.shown
    if shown.grades is None:
        return np.zeros(len(shown.grid), bool)
    unmarked = ~shown.by_person & (shown.unmarked > shown.marks.pixels)
    return shown.grades.graded & (shown.grades.doubt != Doubt.GLASS) & unmarked


def _most_doubtful(result: Result, named: bool) -> list[Thumbnail]:
    """Uncertain and unfamiliar tiles by turns, then the others; the least confident first."""
    shown = result.shown
    rank = _GALLERY + shown.confidence
    for status in DOUBTS:
        cells = np.flatnonzero(shown.status == status)
        turn = shown.confidence[cells].argsort().argsort().clip(max=_GALLERY - 1)
        rank[cells] = turn + shown.confidence[cells]
    return _thumbnails(result, np.flatnonzero(_left_to_model(result)), rank, named)


def _thumbnails(
    result: Result, cells: np.ndarray, rank: np.ndarray, named: bool
) -> list[Thumbnail]:
    shown, view, thumbnails = result.shown, colour_view(result.cube), []
    for cell in cells[np.argsort(rank[cells], kind="stable")[:_GALLERY]]:
        box, name = shown.grid.cell(cell), shown.classes[shown.grade[cell]].name
        title, status = f"{name} {percent(shown.confidence[cell])}", Status(shown.status[cell])
        note = "model's grade" if status == Status.OK else str(status)
        lines = (note, f"x {box.x}, y {box.y}", *([result.entry.name] if named else ()))
        picture = embedded(tile_picture(view, shown.grid.window(cell)))
        thumbnails.append(Thumbnail(float(rank[cell]), title, lines, picture))
    return thumbnails
