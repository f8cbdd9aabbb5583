"""What a model said of the project's tiles while each was left out of its training.

A model nearly always repeats the label that it was taught, so only these grades can be compared
with a person's.
"""

from typing import TYPE_CHECKING

import numpy as np

from napari_mmlbp.project.snapshot import ProjectReader
from napari_mmlbp.project.versions import Place

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model


def learned_places(project: ProjectReader, model: "Model") -> list[Place]:
    """The tiles behind the first rows of `model.held_out`; none unless it was trained here.

    A snapshot knows them only for its model in use.
    """
    trained = [each for each in project.versions if each.id == model.id and each.fingerprint]
    return project.versions.places(trained[-1]) if trained else []


def class_merging(project: ProjectReader, model: "Model") -> tuple[list[str], np.ndarray]:
    """The project's classes that a model gives, and the matrix from its probabilities to theirs."""
    ours = project.class_names(model.classes)
    names = list(dict.fromkeys(ours))
    return names, np.equal.outer(np.array(ours), np.array(names))


def held_out_grades(project: ProjectReader, model: "Model") -> dict[Place, str]:
    """The held-out grade of each of `learned_places`, by the project's name for the class."""
    names, merging = class_merging(project, model)
    grades = (model.held_out.probabilities @ merging).argmax(axis=1).tolist()
    places = learned_places(project, model)
    return {place: names[grade] for place, grade in zip(places, grades, strict=False)}
