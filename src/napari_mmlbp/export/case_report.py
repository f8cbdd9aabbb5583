"""The report of one case: a single HTML file.

How often the model gives a pathologist's tiles the pathologist's class.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_mmlbp.core.classes import TissueClass
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grade_map import DOUBTS, square_millimetres
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.core.predictions import Doubt, Status
from napari_mmlbp.export.destination import new_file
from napari_mmlbp.export.pages import Thumbnail, embedded, model_facts, percent, render
from napari_mmlbp.export.pictures import PagePicture, mark_picture, tile_picture
from napari_mmlbp.export.results import Caveats, ImageGrader, Result, Summary, choose_images
from napari_mmlbp.model.metrics import confusion_counts, kappa, weighted_kappa
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.project.project import Project
from napari_mmlbp.project.versions import Place
from napari_mmlbp.spectra.colour import colour_view

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model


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
    images: Sequence[str | ImageEntry] = (),
    case: str | None = None,
    model: "Model | ImageGrader | None" = None,
    overwrite: bool = False,
    caveats: Caveats | None = None,
    progress: Progress = no_progress,
) -> Path:
    """Write the report of `case`, or of `images`. Two patients never share a report."""
    if Path(out).is_file() and not _is_page(Path(out)):
        raise InputError(f"{out} exists and is no report. Choose a name that ends in .html.")
    entries, grader = choose_images(project, images, case), ImageGrader.of(project, model)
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
            agreement=Agreement.of(pairs, result.grade_map.classes) if pairs else None,
            validation=grader.model.validation,
            model=model_facts(grader.model),
        )
        progress("Writing the report", len(entries), len(entries))
        scratch.write_bytes(page)
    return Path(out)


def _is_page(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix.lower() in (".html", ".htm") or stream.read(9) == b"<!DOCTYPE"


def _title(entries: Sequence[ImageEntry], named: bool) -> str:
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
    cube, grade_map, overview = result.cube, result.grade_map, PagePicture(result.cube, progress)
    size = f"{cube.pixel_size:.4g} µm each" if cube.pixel_size else "of unknown size"
    caption = (
        f"{cube.width} × {cube.height} pixels, {size}; {cube.bands} bands"
        f"{', calibrated' if cube.calibrated else ''}; shown in {overview.colours}. "
        "The stronger the colour, the more confident the model; unfamiliar tissue is hatched. "
        "Glass is left clear, and counts in no area."
    )
    if marks := len(grade_map.marks.on_tissue):
        caption += f" The pathologist's marks ({marks}) are outlined."
    pictures = embedded(overview.plain()), embedded(overview.graded(grade_map))
    return _Specimen(result.entry.name, *pictures, caption, Summary.of(result))


def _marked(result: Result, named: bool) -> list[Thumbnail]:
    """The pathologist's marks: the highest grades first, and within one the largest."""
    grade_map, view, size = result.grade_map, colour_view(result.cube), result.cube.pixel_size
    severity = {each.name: each.severity or 0 for each in grade_map.classes}
    ranked = [
        (1 / (2 + mark.geometry.area) - severity[mark.label], mark)
        for mark in grade_map.marks.on_tissue
        if mark.label in severity
    ]
    thumbnails = []
    for rank, mark in sorted(ranked, key=lambda pair: pair[0])[: 2 * _GALLERY]:
        picture, box = mark_picture(view, grade_map, mark)
        pixels = mark.geometry.area
        area = f"{square_millimetres(pixels, size):.2g} mm²" if size else f"{pixels:,.0f} pixels"
        lines = (f"x {box.x}, y {box.y}", *([result.entry.name] if named else ()))
        thumbnails.append(Thumbnail(rank, f"{mark.label}, {area}", lines, embedded(picture)))
    return thumbnails


def _most_severe(result: Result, named: bool) -> list[Thumbnail]:
    """The highest grades first; within one, trusted tiles by confidence."""
    grade_map = result.grade_map
    severities = [-1 if each.severity is None else each.severity for each in grade_map.classes]
    severity = np.array([*severities, -1])[grade_map.grade]
    rank = -(4 * severity + 2 * (grade_map.status == Status.OK) + grade_map.confidence)
    return _thumbnails(
        result, np.flatnonzero((severity >= 0) & _left_to_model(result)), rank, named
    )


def _left_to_model(result: Result) -> np.ndarray:
    """The graded cells that are mostly tissue, and that no person has decided."""
    grade_map = result.grade_map
    if grade_map.grades is None:
        return np.zeros(len(grade_map.grid), bool)
    unmarked = ~grade_map.by_person & (grade_map.unmarked > grade_map.marks.pixels)
    return grade_map.grades.graded & (grade_map.grades.doubt != Doubt.GLASS) & unmarked


def _most_doubtful(result: Result, named: bool) -> list[Thumbnail]:
    """Uncertain and unfamiliar tiles by turns, then the others; the least confident first."""
    grade_map = result.grade_map
    rank = _GALLERY + grade_map.confidence
    for status in DOUBTS:
        cells = np.flatnonzero(grade_map.status == status)
        turn = grade_map.confidence[cells].argsort().argsort().clip(max=_GALLERY - 1)
        rank[cells] = turn + grade_map.confidence[cells]
    return _thumbnails(result, np.flatnonzero(_left_to_model(result)), rank, named)


def _thumbnails(
    result: Result, cells: np.ndarray, rank: np.ndarray, named: bool
) -> list[Thumbnail]:
    grade_map, view, thumbnails = result.grade_map, colour_view(result.cube), []
    for cell in cells[np.argsort(rank[cells], kind="stable")[:_GALLERY]]:
        box, name = grade_map.grid.cell(cell), grade_map.classes[grade_map.grade[cell]].name
        title, status = (
            f"{name} {percent(grade_map.confidence[cell])}",
            Status(grade_map.status[cell]),
        )
        note = "model's grade" if status == Status.OK else str(status)
        lines = (note, f"x {box.x}, y {box.y}", *([result.entry.name] if named else ()))
        picture = embedded(tile_picture(view, grade_map.grid.window(cell)))
        thumbnails.append(Thumbnail(float(rank[cell]), title, lines, picture))
    return thumbnails


class Pair(NamedTuple):
    person: str
    model: str
    origin: str
    """`drawn` or `accepted`."""
    held_out: bool


@dataclass(frozen=True, eq=False)
class Agreement:
    classes: tuple[str, ...]
    counts: np.ndarray
    """`(person's class, model's class)` tile counts."""
    kappa: float
    """Cohen's; NaN where only one class occurs."""
    weighted: bool
    """Whether `kappa` has quadratic weights, as it does if all classes are ranked."""
    accepted: int
    """How many of the labels began as a model's grade."""
    held_out: int
    """How many are training tiles, graded while they were left out."""

    @classmethod
    def of(cls, pairs: Sequence[Pair], classes: Sequence[TissueClass]) -> "Agreement":
        if ranked := all(each.severity is not None for each in classes):
            classes = sorted(classes, key=lambda each: each.severity or 0)
        names = tuple(each.name for each in classes)
        person, model = np.array([[names.index(name) for name in pair[:2]] for pair in pairs]).T
        return cls(
            names,
            confusion_counts(person, model, len(names)),
            (weighted_kappa if ranked else kappa)(person, model, len(names)),
            ranked,
            Counter(pair.origin for pair in pairs)["accepted"],
            sum(pair.held_out for pair in pairs),
        )

    @property
    def share(self) -> float:
        return float(self.counts.trace() / self.counts.sum())


def held_out_grades(project: Project, model: "Model") -> dict[Place, str]:
    """For each of the project's tiles that `model` learned from: its grade while left out."""
    trained = [
        each for each in project.versions if each.id == model.id and each.fingerprint is not None
    ]
    if not trained:
        return {}
    places = project.versions.places(trained[-1])
    grades = model.held_out.probabilities.argmax(axis=1)
    own = map(project.labels.class_for, model.classes)
    names = [each.name if each else name for each, name in zip(own, model.classes, strict=True)]
    return {place: names[grade] for place, grade in zip(places, grades, strict=False)}


def graded_pairs(project: Project, result: Result, held_out: Mapping[Place, str]) -> list[Pair]:
    """Each labelled tile of an image, with the model's grade.

    A model agrees with the tiles that it learned from almost by construction, so those count
    with their `held_out` grade.
    """
    grades, grid = result.grade_map.grades, project.grid(result.entry.id)
    if grades is None:
        return []
    labelled, names = project.cell_labels(result.entry.id), grades.labels
    pairs = []
    for cell, annotation in zip(labelled.cells, labelled.annotations, strict=True):
        box, place = grid.cell(cell), Place(result.entry.id, grid.window(cell))
        middle = grades.grid.at(box.y + box.height // 2, box.x + box.width // 2) or 0
        if grades.doubt[middle] == Doubt.GLASS:
            continue
        if name := held_out.get(place, names[middle]):
            pairs.append(Pair(annotation.label, name, annotation.origin, place in held_out))
    return pairs
