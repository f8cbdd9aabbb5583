"""CSV tables of results: grades per tile, and areas per image or case."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_mmlbp.core.case_answer import CaseAnswer, Evidence
from napari_mmlbp.core.classes import TissueClass
from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.files import write_csv
from napari_mmlbp.core.grade_map import DOUBTS, GradeMap, square_millimetres
from napari_mmlbp.core.predictions import Doubt, Grades, Status
from napari_mmlbp.export.stain_table import StainMeans, stain_columns

IMAGES, CASES, LEGEND = "images.csv", "cases.csv", "legend.csv"
SUMMARY_START = "case", "source", "images", "highest_grade"
"""The first columns of `IMAGES` and `CASES`."""
_DOUBT_COLUMNS = "candidates", "doubt"
_DIGITS = 6


def grade_header(classes: Sequence[str]) -> list[str]:
    """The columns of `grades.csv` for a model with these classes."""
    fixed = ["source", "y", "x", "height", "width", "grade", "confidence", "status"]
    return fixed + [f"p_{name}" for name in classes]


def grade_rows(source: str | Path, grades: Grades) -> Iterator[list[object]]:
    """One row for each cell of an image. A cell without a grade has no probabilities either."""
    blank = [None] * len(grades.classes)
    for index, label in enumerate(grades.labels):
        place = [str(source), *grades.grid.cell(index)]
        status = str(Status(grades.status[index]))
        if label:
            shares = [round(share, _DIGITS) for share in grades.probabilities[index].tolist()]
            yield [*place, label, max(shares), status, *shares]
        else:
            yield [*place, None, None, status, *blank]


def write_grades(
    path: Path, classes: Sequence[str], graded: Iterable[tuple[str | Path, Grades]]
) -> None:
    """Write a model's grades as `grades.csv`. The file appears only once it is complete.

    Parameters
    ----------
    path : Path
    classes : sequence of str
        The model's classes, in the order of its probabilities.
    graded : iterable of (path, Grades)
        Each image with its grades. They are consumed one at a time.
    """
    rows = (
        [*row, *_doubt_cells(grades, cell)]
        for source, grades in graded
        for cell, row in enumerate(grade_rows(source, grades))
    )
    write_csv(path, [*grade_header(classes), *_DOUBT_COLUMNS], rows)


def _doubt_cells(grades: Grades, cell: int) -> list[str]:
    return ["|".join(grades.candidate_names(cell)), Doubt(grades.doubt[cell]).cause]


def write_final_grades(path: Path, images: Iterable[tuple[str | Path, GradeMap]]) -> None:
    """Write `grades.csv` with a person's label in place of the model's grade, where there is one.

    The columns `graded_by`, `model_grade` and `marked` follow the probabilities.

    Parameters
    ----------
    path : Path
    images : iterable of (path, GradeMap)
        At least one image; all must have the same classes. They are consumed one at a time.
    """
    rest = iter(images)
    first = next(rest)
    header = [
        *grade_header([each.name for each in first[1].classes]),
        "graded_by",
        "model_grade",
        "marked",
        *_DOUBT_COLUMNS,
    ]
    write_csv(path, header, (row for image in chain([first], rest) for row in _final_rows(*image)))


def _final_rows(source: str | Path, grade_map: GradeMap) -> Iterator[list[object]]:
    names = [each.name for each in grade_map.classes]
    model = grade_map.grades or Grades.pending(grade_map.grid, names, 0)
    final = replace(model, probabilities=grade_map.probabilities, status=grade_map.status)
    rows = zip(grade_rows(source, final), grade_map.by_person, model.labels, strict=True)
    marked = grade_map.marked_in()
    for cell, (row, mine, grade) in enumerate(rows):
        who, marks = "person" if mine else "model", "|".join(marked.get(cell, ()))
        yield [*row, who, grade, marks, *_doubt_cells(model, cell)]


@dataclass(frozen=True, eq=False)
class AreaSummary:
    """The area of each class in an image or a case.

    Doubtful tissue counts as uncertain or unfamiliar, not as its likeliest class.
    """

    source: str
    case: str | None
    legend: tuple[TissueClass, ...]
    """The classes, then `DOUBTS`; the arrays follow this order."""
    pixels: np.ndarray
    square_mm: np.ndarray | None
    """None unless every pixel size is known."""
    suspected: frozenset[str]
    """The likeliest classes of the unmarked tiles."""
    marked: frozenset[str]
    """The classes that a person marked on tissue."""
    never_given: tuple[str, ...]
    """The classes that the model never gives, so that only marks can show them."""
    warnings: tuple[str, ...]
    evidence: Evidence
    by_tile: bool
    """Whether whole tiles were counted, for want of a fine map."""
    images: int = 1
    stains: StainMeans = field(default_factory=StainMeans)

    @classmethod
    def of(
        cls,
        source: Path,
        case: str | None,
        cube: Cube,
        grade_map: GradeMap,
        disputed: frozenset[str] = frozenset(),
    ) -> "AreaSummary":
        """The summary of one image. Any trace of a class counts as one pixel at least.

        `disputed` are the classes whose marks another reader contradicts.
        """
        pixels = np.array([round(a.pixels) or int(a.pixels > 0) for a in grade_map.areas()])
        names = [each.name for each in grade_map.classes]
        marked = frozenset(grade_map.marks.areas())
        grades = grade_map.grades or Grades.pending(grade_map.grid, names, 0)
        evidence = Evidence.of_image(grade_map.classes, grades, marked, grade_map.undecided)
        return cls(
            source=str(source),
            case=case,
            legend=grade_map.legend,
            pixels=pixels,
            square_mm=pixels * square_millimetres(1, cube.pixel_size) if cube.pixel_size else None,
            suspected=frozenset(grade_map.suspected()),
            marked=marked,
            never_given=tuple(name for name in names if name not in grade_map.model_classes),
            warnings=(*grade_map.warnings(), *cube.assumptions),
            evidence=evidence.disputing(disputed),
            by_tile=grade_map.fine_map is None,
        )

    @classmethod
    def joined(cls, summaries: Sequence["AreaSummary"]) -> "AreaSummary":
        """The sum of several images of one case."""
        first, sized = summaries[0], [s.square_mm for s in summaries if s.square_mm is not None]
        areas = sized if len(sized) == len(summaries) else [each.pixels for each in summaries]
        return cls(
            first.source,
            first.case,
            first.legend,
            np.sum([each.pixels for each in summaries], axis=0),
            np.sum(sized, axis=0) if len(sized) == len(summaries) else None,
            frozenset().union(*(each.suspected for each in summaries)),
            frozenset().union(*(each.marked for each in summaries)),
            first.never_given,
            tuple(dict.fromkeys(warning for each in summaries for warning in each.warnings)),
            Evidence.joined([each.evidence for each in summaries]),
            first.by_tile,
            len(summaries),
            StainMeans.joined([each.stains for each in summaries], areas),
        )

    @cached_property
    def answer(self) -> CaseAnswer:
        """The one grade of the image or case, with its confidence and status."""
        answer = self.evidence.answer()
        severity = {each.name: each.severity or 0 for each in self.legend}
        unassessed = (each for each in self.legend if each.name in self.never_given)
        if any(
            e.is_neoplastic and severity[e.name] > severity.get(answer.name, 0) for e in unassessed
        ):
            return self.evidence.incomplete().answer()
        return answer

    @property
    def is_guess(self) -> bool:
        """Whether the answer rests on unfamiliar tissue alone, and on no mark."""
        return self.answer.status == Status.UNFAMILIAR and self.answer.name not in self.marked

    def incomplete(self) -> "AreaSummary":
        """The same, for a case of which something could not be graded."""
        return replace(self, evidence=self.evidence.incomplete())

    @property
    def shares(self) -> np.ndarray:
        """Each class's share of the tissue, 0 to 1: by mm² where known, or else by pixels."""
        areas = self.pixels if self.square_mm is None else self.square_mm
        return areas / (areas.sum() or 1)

    @property
    def doubtful_share(self) -> float:
        """The share of the tissue that is uncertain or unfamiliar, 0 to 1."""
        return float(self.shares[-len(DOUBTS) :].sum())

    @property
    def found(self) -> list[TissueClass]:
        """The classes that a person marked or the model is confident of."""
        classes = zip(self.legend[: -len(DOUBTS)], self.pixels, strict=False)
        return [each for each, area in classes if area]

    @property
    def highest(self) -> TissueClass | None:
        """The most severe class found, or None if no class found has a severity."""
        return _most_severe(self.found)

    @property
    def unranked(self) -> list[str]:
        """The classes found that have no severity: any of them may be worse than `highest`."""
        return [each.name for each in self.found if each.severity is None]

    @property
    def largest_unranked(self) -> TissueClass | None:
        """Where no class has a severity, and most tissue is free of doubt: the commonest class."""
        if any(each.severity is not None for each in self.legend) or self.doubtful_share >= 0.5:
            return None
        return self.legend[self.shares[: -len(DOUBTS)].argmax()] if self.found else None

    @property
    def highest_suspected(self) -> TissueClass | None:
        """A neoplasm above `highest` that some tiles lean to, so that it is not overlooked."""
        leaned_to = (each for each in self.legend if each.name in self.suspected)
        worst = _most_severe([each for each in leaned_to if each.is_neoplastic])
        found = [each for each in (self.highest, worst) if each]
        return worst if worst != self.highest and _most_severe(found) == worst else None


def _most_severe(classes: Sequence[TissueClass]) -> TissueClass | None:
    ranked = [each for each in classes if each.severity is not None]
    return max(ranked, key=lambda each: each.severity or 0, default=None)


def by_case(summaries: Sequence[AreaSummary]) -> list[AreaSummary]:
    """One summary per case. An image without a case stands alone: its patient is not known."""
    groups = defaultdict(list)
    for position, each in enumerate(summaries):
        groups[each.case or position].append(each)
    return [AreaSummary.joined(group) for group in groups.values()]


class Unread(NamedTuple):
    """An image that could not be graded, wholly or in part."""

    source: Path
    case: str | None
    reason: str

    @property
    def warning(self) -> str:
        """What the results that lack this image must say."""
        return f"An image could not be graded, so these results are incomplete: {self.reason}"


def write_summaries(
    folder: Path,
    summaries: Sequence[AreaSummary],
    unread: Sequence[Unread] = (),
    warnings: Sequence[str] = (),
) -> None:
    """Write `IMAGES` and `CASES`, with one row for each image and for each case.

    Parameters
    ----------
    folder : Path
    summaries : sequence of AreaSummary
        Of single images; at least one.
    unread : sequence of Unread
        Their cases count as incomplete. A case with no other image is listed as not graded.
    warnings : sequence of str
        For every row.
    """
    of_image = {str(each.source): [each.warning] for each in unread}
    of_case: dict[str | None, list[str]] = defaultdict(list)
    for each in unread:
        if each.case:
            of_case[each.case].append(each.warning)

    def warned(summary: AreaSummary, gaps: list[str]) -> AreaSummary:
        summary = replace(summary, warnings=(*gaps, *warnings, *summary.warnings))
        return summary.incomplete() if gaps else summary

    images = [warned(each, of_image.get(each.source, [])) for each in summaries]
    cases = [
        warned(each, of_case.pop(each.case, []) if each.case else of_image.get(each.source, []))
        for each in by_case(summaries)
    ]
    lost = [
        {"case": case, "images": 0, "grade": "Not graded", "status": "failed"}
        | {"warnings": " ".join(gaps)}
        for case, gaps in of_case.items()
    ]
    _write_summary_table(folder / IMAGES, images)
    _write_summary_table(folder / CASES, cases, lost)


def _write_summary_table(
    path: Path, summaries: Sequence[AreaSummary], others: Sequence[Mapping[str, object]] = ()
) -> None:
    """`others` are further rows, each with the values of some columns."""
    legend = summaries[0].legend
    names = [each.name for each in legend[: -len(DOUBTS)]] + [str(status) for status in DOUBTS]
    header = [*SUMMARY_START, "higher_grade_suspected", "unranked_classes", "doubtful_share"]
    header += ["tissue_px", "tissue_mm2"]
    header += [f"{unit}_{name}" for unit in ("share", "px", "mm2") for name in names]
    header += ["never_given", "warnings", "grade", "confidence", "status", "areas_from"]
    stain_header, stain_rows = stain_columns([each.stains for each in summaries], names)
    header += stain_header
    rows = (
        [*_summary_row(each), *stain_cells]
        for each, stain_cells in zip(summaries, stain_rows, strict=True)
    )
    write_csv(path, header, chain(rows, ([*map(row.get, header)] for row in others)))


def write_legend(folder: Path, legend: Sequence[TissueClass]) -> None:
    """Write `LEGEND`: the name and colour of each value in the grade maps."""
    key = [[n, each.name, each.description, each.colour] for n, each in enumerate(legend, 1)]
    write_csv(folder / LEGEND, ["value", "name", "description", "colour"], key)


def _summary_row(summary: AreaSummary) -> list[object]:
    square_mm = summary.square_mm
    return [
        summary.case,
        summary.source if summary.images == 1 else None,
        summary.images,
        *(each and each.name for each in (summary.highest, summary.highest_suspected)),
        "; ".join(summary.unranked),
        round(summary.doubtful_share, 6),
        int(summary.pixels.sum()),
        None if square_mm is None else round(square_mm.sum().item(), 9),
        *summary.shares.round(6).tolist(),
        *summary.pixels.tolist(),
        *([None] * len(summary.legend) if square_mm is None else square_mm.round(9).tolist()),
        "; ".join(summary.never_given),
        " ".join(summary.warnings),
        summary.answer.name,
        round(summary.answer.confidence, _DIGITS),
        str(summary.answer.status),
        "tiles" if summary.by_tile else "fine map",
    ]
