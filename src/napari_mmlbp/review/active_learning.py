"""Active learning: the tiles whose labels would teach the model most, across the project."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.geometry import covered_areas, rectangle
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.core.predictions import Grades
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.project.snapshot import ProjectSnapshot
from napari_mmlbp.project.versions import Place

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model

SEARCHING = "Looking for doubtful tiles"
CANDIDATES = 4000
"""A larger project is searched in a fixed sample of about so many tiles."""


@dataclass(frozen=True, eq=False)
class DoubtQueue:
    """Tiles in the order to offer them. Each is offered once, until all have been."""

    ranking: tuple[Place, ...] = ()
    ranked_for: object = None
    """The `queue_key` that `ranking` was made for."""
    offered: frozenset[Place] = frozenset()

    def next_place(self, project: ProjectSnapshot) -> Place | None:
        """The first tile that was not offered yet and still lacks a label."""
        waiting = (place for place in self.ranking if place not in self.offered)
        return next((place for place in waiting if not _is_settled(project, place)), None)


def queue_key(project: ProjectSnapshot, model: "Model") -> object:
    """A value that changes whenever the tiles must be ranked again."""
    return model.id, [(each.id, each.source) for each in project.cubes if not each.reviewed]


def rank_tiles(
    project: ProjectSnapshot,
    model: "Model",
    cache: FeatureCache,
    known: Mapping[int, Grades],
    progress: Progress,
) -> tuple[Place, ...]:
    """The tiles of the images that await review and fit the model, by falling margin uncertainty.

    `known` holds this model's grades of images, by id, which need no search.
    """
    from napari_mmlbp.model.live_grading import predict_cells

    entries = [each for each in project.cubes if not each.reviewed]
    share = max(CANDIDATES // max(len(entries), 1), 32)
    places: list[Place] = []
    uncertainty: list[float] = []
    for done, entry in enumerate(entries):
        grades = known.get(entry.id)
        if grades is None or np.count_nonzero(grades.status) < min(share, len(grades)):
            try:
                model.check(cube := project.cubes.open(entry.id))
            except InputError:
                continue
            grades = model.pending(grid := model.grid(cube))
            sample = np.sort(np.random.default_rng(entry.id).permutation(len(grid))[:share])
            for cells, predictions in predict_cells(model, cube, grid, sample, cache=cache):
                grades.fill(cells, predictions)
                graded = done * share + np.count_nonzero(grades.status)
                progress(SEARCHING, int(graded), len(entries) * share)
        useful = np.flatnonzero(grades.margin_uncertainty)
        places += [Place(entry.id, grades.grid.window(cell)) for cell in useful.tolist()]
        uncertainty += grades.margin_uncertainty[useful].tolist()
    return tuple(places[index] for index in np.argsort(-np.array(uncertainty), kind="stable"))


def _is_settled(project: ProjectSnapshot, place: Place) -> bool:
    """Whether labels cover most of the place, Ignore some of it, or its image has left."""
    if project.cubes.get(place.cube) is None:
        return True
    window, marks = rectangle(place.box), project.labels.annotations(place.cube)
    inner = window.buffer(-1)
    if any(each.label == IGNORE.name and each.geometry.intersects(inner) for each in marks):
        return True
    grid, labelled = project.grid(place.cube), project.cell_labels(place.cube).cells
    if place.box.height == grid.size:
        return grid.at(*place.point(grid.height, grid.width)) in labelled
    cells, areas = covered_areas(window, grid)
    return bool(areas[np.isin(cells, labelled)].sum() > areas.sum() / 2)
