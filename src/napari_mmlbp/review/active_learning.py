"""The review queue: the tiles whose labels would teach the model most, across the project."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.geometry import covered_areas, rectangle
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.core.predictions import Grades
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.project.project import Project
from napari_mmlbp.project.versions import Place
from napari_mmlbp.review.inspection import Inspector
from napari_mmlbp.review.state import Review

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model

SEARCHING = "Looking for doubtful tiles"

_NONE_LEFT = "No doubtful tile is left. Those that you skipped will come round again."
_NONE_AT_ALL = "No image that still awaits review has tissue that this model can grade."

CANDIDATES = 4000
"""A larger project is searched in a fixed sample of about so many tiles."""


class DoubtQueue:
    """Offers each tile once. Tiles with a label, and cubes marked as reviewed, are passed over."""

    def __init__(self, review: Review, inspector: Inspector) -> None:
        self._review, self._inspector = review, inspector
        self._ranking: list[Place] = []
        self._ranked_for: object = None
        self._offered: set[Place] = set()
        self._last: Place | None = None
        review.project_changed.connect(self._forget)

    @property
    def is_at_offer(self) -> bool:
        """The inspected tile is the one last offered, so answering it leads on to the next."""
        grade_map, point, entry = self._review.grade_map, self._inspector.point, self._review.entry
        tile = grade_map.tiles.at(*point) if grade_map and point else None
        if grade_map is None or entry is None or tile is None:
            return False
        return self._last == Place(entry.id, grade_map.tiles.window(tile))

    def next(self) -> None:
        review, project, model = self._review, self._review.project, self._review.need_model()
        wanted = model.id, [(each.id, each.source) for each in project.cubes if not each.reviewed]
        if wanted == self._ranked_for:
            self._offer()
            return

        def done(ranking: list[Place]) -> None:
            self._ranking, self._ranked_for = ranking, wanted
            self._offer()

        # A key pressed again before the next tile shows must not relabel the one just answered.
        self._inspector.clear()
        grades, entry = review.grades, review.entry
        fresh = grades and grades.grid.overlap == 1 and review.graded_by == model.id
        known = {entry.id: grades} if entry and grades and fresh else {}
        review.jobs.start(SEARCHING, partial(rank, project, model, review.cache, known), done)

    def _offer(self) -> None:
        project = self._review.project
        for place in self._ranking:
            if place not in self._offered and not _is_settled(project, place):
                self._offered.add(place)
                self._last = place
                self._inspector.clear()
                self._inspector.go_to(place)
                return
        self._offered.clear()
        self._last = None
        self._inspector.clear()
        self._review.say(_NONE_LEFT if self._ranking else _NONE_AT_ALL)

    def _forget(self) -> None:
        self._ranked_for, self._offered, self._last = None, set(), None


def rank(
    project: Project,
    model: "Model",
    cache: FeatureCache,
    known: dict[int, Grades],
    progress: Progress,
) -> list[Place]:
    """The tissue tiles of the cubes that await review and fit the model, most instructive first.

    `known` holds this model's grades of cubes, by id, which need no search.
    """
    entries = [each for each in project.cubes if not each.reviewed]
    share = max(CANDIDATES // max(len(entries), 1), 32)
    places: list[Place] = []
    margin_uncertainty: list[float] = []
    for done, entry in enumerate(entries):
        grades = known.get(entry.id)
        if grades is None or np.count_nonzero(grades.status) < min(share, len(grades)):
            try:
                cube = project.cubes.open(entry.id)
                model.check(cube)
            except InputError:
                continue
            grades = model.pending(model.grid(cube))
            sample = np.sort(np.random.default_rng(entry.id).permutation(len(grades))[:share])
            for cells in np.split(sample, range(256, len(sample), 256)):
                progress(
                    SEARCHING,
                    done * share + int(np.searchsorted(sample, cells[0])),
                    len(entries) * share,
                )
                grades.fill(cells, model.grade(cube, grades.grid, cells, cache))
        tissue = np.flatnonzero(grades.margin_uncertainty)
        places += [Place(entry.id, grades.grid.window(cell)) for cell in tissue.tolist()]
        margin_uncertainty += grades.margin_uncertainty[tissue].tolist()
    return [places[index] for index in np.argsort(-np.array(margin_uncertainty), kind="stable")]


def _is_settled(project: Project, place: Place) -> bool:
    """Labels cover most of the place, Ignore some of it, or its cube has left the project."""
    if project.cubes.get(place.cube) is None:
        return True
    grid, labelled = project.grid(place.cube), project.cell_labels(place.cube).cells
    if any(
        each.label == IGNORE.name and each.geometry.intersects(rectangle(place.box).buffer(-1))
        for each in project.labels.annotations(place.cube)
    ):
        return True
    if place.box.height == grid.size:
        return grid.at(*place.point(grid.height, grid.width)) in labelled
    cells, areas = covered_areas(rectangle(place.box), grid)
    return bool(areas[np.isin(cells, labelled)].sum() > areas.sum() / 2)
