"""`grades.csv`: one row per cell."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from napari_mmlbp.files import write_csv
from napari_mmlbp.learn.grades import Grades, Status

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
