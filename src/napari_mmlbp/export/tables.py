"""`grades.csv`: one row per cell.

`grades.csv` for reviewed images, where a person's label stands in place of the model's grade.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from napari_mmlbp.core.files import write_csv
from napari_mmlbp.core.grade_map import GradeMap
from napari_mmlbp.core.predictions import Grades, Status

DIGITS = 6


def grade_header(classes: Sequence[str]) -> list[str]:
    fixed = ["source", "y", "x", "height", "width", "grade", "confidence", "status"]
    return fixed + [f"p_{name}" for name in classes]


def grade_rows(source: str | Path, grades: Grades) -> Iterator[list[object]]:
    """The rows of one image. A cell without a grade has no numbers either."""
    blank = [None] * len(grades.classes)
    for index, label in enumerate(grades.labels):
        place = [str(source), *grades.grid.cell(index)]
        status = str(Status(grades.status[index]))
        if label:
            shares = [round(share, DIGITS) for share in grades.probabilities[index].tolist()]
            yield [*place, label, max(shares), status, *shares]
        else:
            yield [*place, None, None, status, *blank]


def write_grades(
    path: Path, classes: Sequence[str], graded: Iterable[tuple[str | Path, Grades]]
) -> None:
    """Stream `(source, grades)` pairs to one table, which appears only once it is complete."""
    rows = (row for source, grades in graded for row in grade_rows(source, grades))
    write_csv(path, grade_header(classes), rows)


def write_final_grades(path: Path, images: Iterable[tuple[str | Path, GradeMap]]) -> None:
    """Stream `(source, grade_map)` pairs, which must have the same classes, to one table."""
    rest = iter(images)
    first = next(rest)
    header = [
        *grade_header([each.name for each in first[1].classes]),
        "graded_by",
        "model_grade",
        "marked",
    ]
    write_csv(path, header, (row for image in chain([first], rest) for row in _rows(*image)))


def _rows(source: str | Path, grade_map: GradeMap) -> Iterator[list[object]]:
    names = [each.name for each in grade_map.classes]
    model = grade_map.grades or Grades.pending(grade_map.grid, names, 0)
    final = replace(model, probabilities=grade_map.probabilities, status=grade_map.status)
    rows = zip(grade_rows(source, final), grade_map.by_person, model.labels, strict=True)
    marked = grade_map.marked_in()
    for cell, (row, mine, grade) in enumerate(rows):
        yield [*row, "person" if mine else "model", grade, "|".join(marked.get(cell, ()))]
