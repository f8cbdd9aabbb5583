"""Cross-validation in which everything is learned inside the fold."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from napari_mmlbp.errors import InputError
from napari_mmlbp.jobs import Progress, no_progress
from napari_mmlbp.learn.accuracy import wilson_interval
from napari_mmlbp.learn.cache import FeatureCache
from napari_mmlbp.learn.copies import copy_notes, find_copies
from napari_mmlbp.learn.extraction import Mapper, extract_tiles
from napari_mmlbp.learn.extractor import Extractor
from napari_mmlbp.learn.folds import SPLIT_BY_TILE, Grouping, assign_folds, group_tiles
from napari_mmlbp.learn.grades import Status
from napari_mmlbp.learn.metrics import Scores, score
from napari_mmlbp.learn.recipes import Recipe, find_recipe
from napari_mmlbp.learn.survey import survey
from napari_mmlbp.learn.tileset import TileSet
from napari_mmlbp.learn.tissue_tiles import without_glass
from napari_mmlbp.learn.training import check_classes, check_rows, fit_model

MOST_REPEATS = 100


@dataclass(frozen=True)
class Protocol:
    """How to cross-validate. `split` "tile" overstates accuracy; papers often use it."""

    split: str = "case"
    folds: int = 10
    repeats: int = 3
    search: str = "coarse"

    def __post_init__(self) -> None:
        if self.split not in ("case", "tile"):
            raise InputError(f"Split by 'case' or by 'tile', not by '{self.split}'.")
        if self.folds < 2 or not 1 <= self.repeats <= MOST_REPEATS:
            raise InputError(f"Use at least 2 folds, and 1 to {MOST_REPEATS} repeats.")


class CaseResult(NamedTuple):
    case: str
    tiles: int
    labels: tuple[str, ...]
    accuracy: float


class Mistake(NamedTuple):
    """A tile, as an index into the tile set, whose mean probabilities favour a wrong class."""

    tile: int
    grade: str
    confidence: float
    status: Status


@dataclass(frozen=True, eq=False)
class Study:
    """Accuracy as one thing varies: a setting's name, then its mean and sd over repeats."""

    name: str
    title: str
    rows: list[tuple[str, float, float]]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Each tile's verdict in each repeat, from a model that had not seen its group."""

    tiles: TileSet
    recipe: str
    protocol: Protocol
    """As it was carried out: there are never more folds than groups."""
    grouping: Grouping
    probabilities: np.ndarray
    """`(repeat, tile, class)`."""
    status: np.ndarray
    """`(repeat, tile)`."""
    studies: list[Study] = field(default_factory=list)

    @property
    def caption(self) -> str:
        """What the figures may be called; it completes "accuracy ..."."""
        return self.grouping.caption

    @property
    def notes(self) -> tuple[str, ...]:
        """What was left out or assumed, as sentences for the user."""
        return self.tiles.notes

    @property
    def right(self) -> np.ndarray:
        return self.probabilities.argmax(axis=2) == self.tiles.truth

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())

    @property
    def accuracy_sd(self) -> float:
        """Over repeats. It shows the luck of the folds; `interval` shows that of the cases."""
        return float(self.right.mean(axis=1).std(ddof=len(self.right) > 1))

    @property
    def interval(self) -> tuple[float, float]:
        """A 95 % interval of the accuracy: Wilson's over the groups, widened by resampling them.

        Resampling alone has no width when every tile is right. Wilson's alone overlooks that one
        large group may decide the figure.
        """
        sizes = np.bincount(self.grouping.groups)
        hits = np.bincount(self.grouping.groups, self.right.mean(axis=0))
        random = np.random.default_rng(0)
        draws = (random.integers(len(sizes), size=len(sizes)) for _ in range(1000))
        low, high = np.quantile([hits[d].sum() / sizes[d].sum() for d in draws], [0.025, 0.975])
        least, most = wilson_interval(self.accuracy, self.grouping.count)
        return min(float(low), least), max(float(high), most)

    @cached_property
    def scores(self) -> Scores:
        """Pooled over the repeats, so the confusion matrix counts each tile once per repeat."""
        truth = np.tile(self.tiles.truth, len(self.probabilities))
        return score(truth, np.concatenate(self.probabilities), self.tiles.classes)

    def by_status(self) -> dict[Status, tuple[float, float]]:
        """For each status that occurs: its share of the tiles, and how many of those are right."""
        masks = {Status(status): self.status == status for status in np.unique(self.status)}
        return {s: (float(m.mean()), float(self.right[m].mean())) for s, m in masks.items()}

    def by_case(self) -> list[CaseResult]:
        """The least accurate first. Tiles without a case go by their image."""
        members = defaultdict(list)
        for index, tile in enumerate(self.tiles.tiles):
            members[tile.case or (str(tile.origin[0]) if tile.origin else tile.name)].append(index)
        right, truth, classes = self.right, self.tiles.truth, self.tiles.classes
        results = [
            CaseResult(
                case,
                len(indices),
                tuple(classes[label] for label in np.unique(truth[indices])),
                float(right[:, indices].mean()),
            )
            for case, indices in members.items()
        ]
        return sorted(results, key=lambda result: result.accuracy)

    def mistakes(self, count: int) -> list[Mistake]:
        """The most confident first."""
        mean = self.probabilities.mean(axis=0)
        grade, confidence = mean.argmax(axis=1), mean.max(axis=1)
        wrong = np.flatnonzero(grade != self.tiles.truth)
        return [
            Mistake(
                int(tile),
                self.tiles.classes[grade[tile]],
                float(confidence[tile]),
                Status(int(np.bincount(self.status[:, tile]).argmax())),
            )
            for tile in wrong[np.argsort(-confidence[wrong])[:count]]
        ]


def evaluate(
    tiles: TileSet,
    recipe: str | Recipe | None = None,
    protocol: Protocol = Protocol(),
    *,
    band_count: int | None = None,
    cache: FeatureCache | None = None,
    progress: Progress = no_progress,
    mapper: Mapper | None = None,
) -> Evaluation:
    """Cross-validate a recipe. With `band_count`, each fold chooses that many bands by MDI."""
    recipe, cache = find_recipe(recipe or tiles.settings.recipe), cache or FeatureCache()
    check_classes(tiles)
    tiles = without_glass(tiles, cache, progress)
    survey(tiles, cache)  # refuses images that do not go together before any work is done
    by_tile = protocol.split == "tile"
    copies = find_copies(tiles, cache, progress)
    tiles = replace(tiles, notes=(*tiles.notes, *copy_notes(tiles, copies)))
    grouping = Grouping(copies, SPLIT_BY_TILE) if by_tile else group_tiles(tiles, copies)
    if grouping.count <= protocol.folds:  # each group is a fold, so repeats would be identical
        protocol = Protocol(protocol.split, grouping.count, 1, protocol.search)

    @lru_cache(maxsize=1)
    def rows_for(extractor: Extractor) -> np.ndarray:
        rows = extract_tiles(extractor, tiles, cache, progress, mapper)
        check_rows(tiles, rows)
        return rows

    def prepare(known: TileSet) -> tuple[Extractor, np.ndarray]:
        extractor = Extractor(recipe, survey(known, cache, band_count))
        return extractor, rows_for(extractor)

    probabilities = np.zeros((protocol.repeats, len(tiles), len(tiles.classes)))
    status = np.zeros(probabilities.shape[:2], np.uint8)
    steps = protocol.repeats * protocol.folds
    for repeat in range(protocol.repeats):
        folds = assign_folds(grouping.groups, tiles.truth, protocol.folds, seed=repeat + 1)
        for fold in range(folds.max() + 1):
            held = folds == fold
            answers = _hold_out(tiles, copies, held, prepare, protocol)
            probabilities[repeat, held], status[repeat, held] = answers
            progress("Cross-validating", repeat * protocol.folds + fold + 1, steps)
    return Evaluation(tiles, recipe.name, protocol, grouping, probabilities, status)


def _hold_out(
    tiles: TileSet,
    copies: np.ndarray,
    held: np.ndarray,
    prepare: Callable[[TileSet], tuple[Extractor, np.ndarray]],
    protocol: Protocol,
) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities and status of the `held` tiles, from a model of all the others."""
    known = tiles.subset(np.flatnonzero(~held))
    if len(known.classes) < 2:
        raise InputError("One fold holds all but one class. Add cases, or use more folds.")
    extractor, rows = prepare(known)
    grouping = group_tiles(known, copies[~held])
    model = fit_model(extractor, known, rows[~held], grouping, protocol.search)
    verdicts = model.judge(rows[held])
    probabilities = np.zeros((len(verdicts), len(tiles.classes)))
    probabilities[:, [tiles.classes.index(name) for name in model.classes]] = verdicts.probabilities
    return probabilities, verdicts.status
