"""One answer for an image or a case: the highest grade that its tiles give good reason to believe.

Among many tiles a few are always wrong, so the more tiles there are, the surer one must be to raise
the grade. Neighbouring tiles that agree add up, so a real focus outweighs any amount of benign
tissue. A person's mark is believed, unless another reader contradicts it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from napari_mmlbp.core.classes import TissueClass
from napari_mmlbp.core.odds import expit, logit
from napari_mmlbp.core.predictions import Doubt, Grades, Predictions, Status

NO_TISSUE = "No tissue"

_CROWD = 1.5  # a tile's odds are divided by the number of tiles to this power
_NEIGHBOUR_WEIGHTS = np.array([1, 0.7, 0.7, 0.7, 0.7])  # of a focus's surest tiles' log odds
_SUREST = 1e-4  # no tile's probability is taken as nearer to 0 or 1
_CONFIDENT = 0.9
_DISPUTED = 0.5 + 1e-6  # until two readers settle, the more severe opinion just prevails


class CaseAnswer(NamedTuple):
    """The grade of an image or a case. `name` is a class, or `NO_TISSUE`."""

    name: str
    confidence: float
    status: Status


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that the answer needs to know of some tiles. Arrays have the shape (class,)."""

    classes: tuple[TissueClass, ...]
    strongest: np.ndarray
    """The log odds of the strongest focus of this class's severity or worse."""
    sums: np.ndarray
    """Of the probabilities, over `count` tiles."""
    count: int
    """The familiar tiles; all, if there is no familiar one."""
    unfamiliar: int
    graded: int
    trusted: np.ndarray
    """Whether some tile has the class with the status `ok`."""
    may_hide_worse: bool
    """Whether part of some tile looks worse than the whole, or something was not assessed."""
    marked: np.ndarray
    """1 for a class that a person marked, `_DISPUTED` if another reader differs, or else 0."""

    @classmethod
    def of(
        cls,
        classes: Sequence[TissueClass],
        tiles: Predictions,
        places: np.ndarray,
        marked: Collection[str] = (),
    ) -> "Evidence":
        """From one image's tiles, whose columns are `classes`.

        `places` has each tile's (y, x) in tile widths. `marked` names the classes that a person
        marked; the tiles that those marks decide should be left out.
        """
        graded = _preferably(tiles.graded, tiles.doubt != Doubt.GLASS)
        used = _preferably(graded, tiles.status != Status.UNFAMILIAR)
        probabilities, places = tiles.probabilities[used], places[used]
        as_severe = probabilities @ _at_least(classes).T
        return cls(
            tuple(classes),
            np.array([_strongest_focus(column, places) for column in as_severe.T]),
            probabilities.sum(axis=0),
            len(probabilities),
            int(np.count_nonzero(tiles.status[graded] == Status.UNFAMILIAR)),
            int(np.count_nonzero(graded)),
            np.isin(np.arange(len(classes)), tiles.grade[tiles.status == Status.OK]),
            bool((tiles.doubt == Doubt.FOCUS).any()),
            np.array([each.name in marked for each in classes], float),
        )

    @classmethod
    def of_image(
        cls,
        classes: Sequence[TissueClass],
        grades: Grades,
        marked: Collection[str] = (),
        unmarked: np.ndarray | bool = True,
    ) -> "Evidence":
        """`of`, for an image's `unmarked` cells. Overlapping tiles are thinned out."""
        overlap = grades.grid.overlap
        places = np.c_[np.divmod(np.arange(len(grades)), grades.grid.shape[1])]
        cells = _preferably(grades.graded & unmarked, (places % overlap == 0).all(axis=1))
        found = cls.of(classes, grades.of(cells), places[cells] / overlap, marked)
        has_gaps = bool(((grades.status == Status.PENDING) & unmarked).any())
        return found.incomplete() if has_gaps else found

    @classmethod
    def joined(cls, parts: Sequence["Evidence"]) -> "Evidence":
        """Of several images of one case. Wholly unfamiliar ones count only if all are."""
        used = [each for each in parts if each.unfamiliar < each.graded] or parts
        return cls(
            parts[0].classes,
            np.max([each.strongest for each in used], axis=0),
            np.sum([each.sums for each in used], axis=0),
            sum(each.count for each in used),
            sum(each.unfamiliar for each in parts),
            sum(each.graded for each in parts),
            np.any([each.trusted for each in parts], axis=0),
            any(each.may_hide_worse for each in parts),
            np.max([each.marked for each in parts], axis=0),
        )

    def incomplete(self) -> "Evidence":
        """The same, where some of the tissue was not assessed."""
        return replace(self, may_hide_worse=True)

    def disputing(self, names: Collection[str]) -> "Evidence":
        """The same, where another reader contradicts every mark of these classes."""
        disputed = np.array([each.name in names for each in self.classes])
        return replace(self, marked=np.where(disputed, _DISPUTED * self.marked, self.marked))

    def probabilities(self) -> np.ndarray:
        """For each class, the probability that it is the highest grade present."""
        ranks, at_least = _ranks(self.classes), _at_least(self.classes)
        mean, crowd = self.sums / max(self.count, 1), _CROWD * np.log(max(self.count, 1))
        present = np.maximum(expit(self.strongest - crowd), at_least @ mean)
        present = np.maximum(present, (at_least * self.marked).max(axis=1))
        present[ranks == ranks.min()] = 1
        worse = np.array([present[ranks > rank].max(initial=0) for rank in ranks])
        # Classes of one rank, as all unranked ones are, share it by area.
        shares = mean + self.marked + 1e-12
        return (present - worse).clip(min=0) * shares / (np.equal.outer(ranks, ranks) @ shares)

    def answer(self) -> CaseAnswer:
        """The likeliest highest grade. It is never `ok` while a trusted tile says worse."""
        if not (self.graded or self.marked.any()):
            return CaseAnswer(NO_TISSUE, 0.0, Status.BACKGROUND)
        probabilities, ranks = self.probabilities(), _ranks(self.classes)
        best = int(probabilities.argmax())
        worse = (ranks > ranks[best]) & [each.is_neoplastic for each in self.classes]
        is_contested = self.trusted[worse].any() or (self.may_hide_worse and worse.any())
        is_founded = self.trusted[best] or self.marked[best] == 1
        if 2 * self.unfamiliar > self.graded and (worse.any() or not self.marked[best]):
            status = Status.UNFAMILIAR
        elif probabilities[best] >= _CONFIDENT and is_founded and not is_contested:
            status = Status.OK
        else:
            status = Status.UNCERTAIN
        return CaseAnswer(self.classes[best].name, float(probabilities[best]), status)


def touching_groups(places: np.ndarray) -> np.ndarray:
    """Number tiles, at (y, x) in tile widths, so that those that touch share a number."""
    from scipy.sparse import coo_array  # slow to import
    from scipy.sparse.csgraph import connected_components  # slow to import
    from scipy.spatial import KDTree  # slow to import

    pairs = KDTree(places).query_pairs(1.01, p=np.inf, output_type="ndarray").T
    links = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(len(places),) * 2)
    return connected_components(links, directed=False)[1]


def _preferably(among: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return both if (both := among & wanted).any() else among


def _ranks(classes: Sequence[TissueClass]) -> np.ndarray:
    return np.array([-1 if each.severity is None else each.severity for each in classes])


def _at_least(classes: Sequence[TissueClass]) -> np.ndarray:
    """`[a, b]` is 1 where class b is at least as severe as class a."""
    return np.less_equal.outer(ranks := _ranks(classes), ranks).astype(float)


def _strongest_focus(probabilities: np.ndarray, places: np.ndarray) -> float:
    odds = logit(probabilities.clip(_SUREST, 1 - _SUREST))
    if np.count_nonzero(likely := odds > 0) < 2:
        return float(odds.max(initial=-np.inf))
    groups, odds = touching_groups(places[likely]), odds[likely]
    order = np.lexsort((-odds, groups))
    groups, odds = groups[order], odds[order]
    turn = np.arange(len(groups)) - np.searchsorted(groups, groups)
    counted = turn < len(_NEIGHBOUR_WEIGHTS)
    weighted = odds[counted] * _NEIGHBOUR_WEIGHTS[turn[counted]]
    return float(np.bincount(groups[counted], weighted).max())
