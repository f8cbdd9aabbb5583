"""`grades.csv` for reviewed images, where a person's label stands in place of the model's grade."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from napari_mmlbp.export.results import probabilities
from napari_mmlbp.export.tables import grade_header, grade_rows
from napari_mmlbp.files import write_csv
from napari_mmlbp.learn.grades import Grades
from napari_mmlbp.review.shown import Shown


def write_final_grades(path: Path, images: Iterable[tuple[str | Path, Shown]]) -> None:
    """Stream `(source, shown)` pairs, which must have the same classes, to one table."""
    rest = iter(images)
    first = next(rest)
    header = [*grade_header([each.name for each in first[1].classes]), "graded_by", "model_grade"]
    write_csv(path, header, (row for image in chain([first], rest) for row in _rows(*image)))


def _rows(source: str | Path, shown: Shown) -> Iterator[list[object]]:
    names, cells = tuple(each.name for each in shown.classes), len(shown.grid)
    votes, teaching = np.zeros((cells, 0, len(names))), np.zeros(cells)
    final = Grades(names, probabilities(shown), shown.status, votes, teaching, shown.grid)
    models = shown.grades.labels if shown.grades else [""] * cells
    for row, mine, grade in zip(grade_rows(source, final), shown.by_person, models, strict=True):
        yield [*row, "person" if mine else "model", grade]
