"""How often the model gives a pathologist's tiles the pathologist's class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_mmlbp.classes import TissueClass
from napari_mmlbp.export.results import Result
from napari_mmlbp.learn.grades import Doubt
from napari_mmlbp.learn.metrics import confusion_counts, kappa, weighted_kappa
from napari_mmlbp.review.lessons import Place
from napari_mmlbp.review.project import Project

if TYPE_CHECKING:
    from napari_mmlbp.learn.model import Model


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
    trained = [each for each in project.versions if each.id == model.id and each.basis is not None]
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
    grades, grid = result.shown.grades, project.grid(result.entry.id)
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
