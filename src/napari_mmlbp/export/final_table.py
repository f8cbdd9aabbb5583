"""`grades.csv` for reviewed images, where a person's label stands in place of the model's grade."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from napari_mmlbp.export.tables import grade_header, grade_rows
from napari_mmlbp.files import write_csv
from napari_mmlbp.learn.grades import Grades
from napari_mmlbp.review.shown import Shown


def write_final_grades(path: Path, images: Iterable[tuple[str | Path, Shown]]) -> None:
    """Stream `(source, shown)` pairs, which must have the same classes, to one table."""
    rest = iter(images)
    first = next(rest)
    header = [
        *grade_header([each.name for each in first[1].classes]),
        "graded_by",
        "model_grade",
        "marked",
    ]
    write_csv(path, header, (row for image in chain([first], rest) for row in _rows(*image)))


def _rows(source: str | Path, shown: Shown) -> Iterator[list[object]]:
    names = [each.name for each in shown.classes]
    model = shown.grades or Grades.pending(shown.grid, names, 0)
    final = replace(model, probabilities=shown.probabilities, status=shown.status)
    rows = zip(grade_rows(source, final), shown.by_person, model.labels, strict=True)
    marked = shown.marked_in()
    for cell, (row, mine, grade) in enumerate(rows):
        yield [*row, "person" if mine else "model", grade, "|".join(marked.get(cell, ()))]
