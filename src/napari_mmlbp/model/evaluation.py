"""Cross-validation in which everything is learned inside the fold, and the papers' five studies."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.core.predictions import Status
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.extraction import FeatureExtractor, FeatureTable, Mapper, extract_tiles
from napari_mmlbp.features.input_spec import (
    SMALLEST_TILE,
    InputSpec,
    header,
    infer_input_spec,
    resize,
)
from napari_mmlbp.features.quality import fill_missing
from napari_mmlbp.features.tile_checks import copy_notes, find_copies, without_glass
from napari_mmlbp.features.tileset import Tile, TileSet
from napari_mmlbp.learn.families import Cooccurrence
from napari_mmlbp.learn.recipes import RECIPES, FeatureSpec, Recipe, find_recipe
from napari_mmlbp.model.case_scores import CaseScores, learning_curve, score_cases
from napari_mmlbp.model.folds import (
    SPLIT_BY_TILE,
    UNSEEN_CASES,
    Grouping,
    assign_folds,
    group_tiles,
)
from napari_mmlbp.model.metrics import Scores, score, wilson_interval
from napari_mmlbp.model.pixel_classifier import held_out_overlap, sample_marks
from napari_mmlbp.model.training import check_classes, check_rows, fit_model

MOST_REPEATS = 100


@dataclass(frozen=True)
class CrossValidation:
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
    """A case, its number of tiles, their classes, and the share graded correctly."""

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
    """Each tile's prediction in each repeat, from a model that had not seen its group."""

    tiles: TileSet
    recipe: str
    protocol: CrossValidation
    """As it was carried out: there are never more folds than groups."""
    grouping: Grouping
    probabilities: np.ndarray
    """`(repeat, tile, class)`."""
    status: np.ndarray
    """`(repeat, tile)`."""
    studies: list[Study] = field(default_factory=list)
    learning_curve: dict[int, float] = field(default_factory=dict)
    """The accuracy by the number of cases learned from; empty where there are too few."""
    dice: dict[str, float] = field(default_factory=dict)
    """By class, the fine map's overlap with held-out marks; empty without drawn marks."""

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
        """`(repeat, tile)`: whether the likeliest class is the true one."""
        return self.probabilities.argmax(axis=2) == self.tiles.truth

    @property
    def accuracy(self) -> float:
        """The share of tiles graded correctly, over all repeats."""
        return float(self.right.mean())

    @property
    def accuracy_sd(self) -> float:
        """The standard deviation over repeats: the luck of the folds, not that of the cases."""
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
        return score(truth, np.concatenate(self.probabilities), self.tiles.class_descriptions)

    @cached_property
    def case_scores(self) -> CaseScores | None:
        """Each case's answer against its highest label, if cases were held out whole."""
        if self.caption != UNSEEN_CASES:
            return None
        return score_cases(self.tiles, self.probabilities, self.status)

    def by_status(self) -> dict[Status, tuple[float, float]]:
        """For each status that occurs: its share of the tiles, and how many of those are right."""
        masks = {Status(status): self.status == status for status in np.unique(self.status)}
        return {s: (float(m.mean()), float(self.right[m].mean())) for s, m in masks.items()}

    def by_case(self) -> list[CaseResult]:
        """Each case, the least accurate first. Tiles without a case go by their image."""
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
        """Up to `count` wrongly graded tiles, the most confident first."""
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
    protocol: CrossValidation = CrossValidation(),
    *,
    band_count: int | None = None,
    in_full: bool = True,
    cache: FeatureCache | None = None,
    progress: Progress = no_progress,
    mapper: Mapper | None = None,
) -> Evaluation:
    """Cross-validate a recipe.

    Parameters
    ----------
    tiles, recipe, cache, progress, mapper
        As for `train`.
    protocol : CrossValidation, optional
    band_count : int, optional
        Each fold chooses this many bands by MDI.
    in_full : bool
        Also measure the learning curve and the fine map.

    Raises
    ------
    InputError
        If the tiles cannot give a model, or a fold leaves only one class to learn.
    """
    recipe, cache = find_recipe(recipe or tiles.settings.recipe), cache or FeatureCache()
    check_classes(tiles)
    tiles = without_glass(tiles, cache, progress)
    infer_input_spec(tiles, cache)  # refuses images that do not go together before any work is done
    by_tile = protocol.split == "tile"
    copies = find_copies(tiles, cache, progress)
    tiles = replace(tiles, notes=(*tiles.notes, *copy_notes(tiles, copies)))
    grouping = Grouping(copies, SPLIT_BY_TILE) if by_tile else group_tiles(tiles, copies)
    if grouping.count <= protocol.folds:  # each group is a fold, so repeats would be identical
        protocol = CrossValidation(protocol.split, grouping.count, 1, protocol.search)

    @lru_cache(maxsize=1)
    def table_for(input_spec: InputSpec) -> FeatureTable:
        table = extract_tiles(FeatureExtractor(recipe, input_spec), tiles, cache, progress, mapper)
        check_rows(table)
        return replace(table, copies=copies)

    probabilities = np.zeros((protocol.repeats, len(tiles), len(tiles.classes)))
    status = np.zeros(probabilities.shape[:2], np.uint8)
    steps = protocol.repeats * protocol.folds
    for repeat in range(protocol.repeats):
        folds = assign_folds(grouping.groups, tiles.truth, protocol.folds, seed=repeat + 1)
        for fold in range(folds.max() + 1):
            held, others = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
            if len((known := tiles.subset(others)).classes) < 2:
                raise InputError("One fold holds all but one class. Add cases, or use more folds.")
            table = table_for(infer_input_spec(known, cache, band_count))
            model = fit_model(table.subset(others), protocol.search)
            predictions = model.predict_features(table.rows[held])
            columns = np.array([tiles.classes.index(name) for name in model.classes])
            probabilities[repeat][np.ix_(held, columns)] = predictions.probabilities
            status[repeat, held] = predictions.status
            progress("Cross-validating", repeat * protocol.folds + fold + 1, steps)
    result = Evaluation(tiles, recipe.name, protocol, grouping, probabilities, status)
    if not in_full:
        return result
    input_spec = infer_input_spec(tiles, cache, band_count)
    if cells := sample_marks(tiles, input_spec, cache, progress):
        dice = held_out_overlap(cells, probabilities.mean(axis=0)).tolist()
        result = replace(result, dice=dict(zip(tiles.classes, dice, strict=True)))
    curve = {} if by_tile else learning_curve(table_for(input_spec), progress)
    return replace(result, learning_curve=curve)


Variants = Iterator[tuple[str, dict[str, Any]]]
"""A name for each setting, and the keywords of `evaluate` that it changes."""


def _recipes(tiles: TileSet, input_spec: InputSpec, cache: FeatureCache) -> Variants:
    return ((name, {"recipe": name}) for name in RECIPES)


def _resolution(tiles: TileSet, input_spec: InputSpec, cache: FeatureCache) -> Variants:
    for percent in 100, 75, 50, 25, 10:
        side = round(input_spec.tile_size * percent / 100)
        coarse = tuple(_coarser(tile, side, cache) for tile in tiles.tiles)
        yield f"{percent} %", {"tiles": tiles if percent == 100 else replace(tiles, tiles=coarse)}


def _cooccurrence(tiles: TileSet, input_spec: InputSpec, cache: FeatureCache) -> Variants:
    for subset in range(1, min(5, max(map(len, input_spec.ranges))) + 1):
        for levels in 16, 32, 64:
            family = Cooccurrence(subset=subset, levels=levels)
            spec = FeatureSpec(family=family, learner="mrmr", cost=200)
            recipe = Recipe(name="ssgldm", features=(spec,))
            yield f"S = {subset}, {levels} levels", {"recipe": recipe}


def _bands(tiles: TileSet, input_spec: InputSpec, cache: FeatureCache) -> Variants:
    free = tiles.with_bands(None)
    usable = len(infer_input_spec(free, cache).bands)
    if usable < 2:
        raise InputError("The study of band counts needs cubes with two usable bands or more.")
    for count in range(2, min(usable, 8) + 1):
        yield f"{count} bands", {"tiles": free, "band_count": count}


def _ranges(tiles: TileSet, input_spec: InputSpec, cache: FeatureCache) -> Variants:
    if len(input_spec.ranges) < 2:
        raise InputError("The study of ranges needs a gap in the wavelengths, or an infrared cube.")
    for bands in input_spec.ranges:
        alone = tiles.with_bands([band.index for band in bands])
        yield f"{bands[0].label} to {bands[-1].label}", {"tiles": alone}
    yield "fused", {}


STUDIES: dict[str, tuple[str, Callable[[TileSet, InputSpec, FeatureCache], Variants]]] = {
    "recipes": ("The recipes side by side", _recipes),
    "resolution": ("Resolution", _resolution),
    "cooccurrence": ("SSGLDM: bands in a run, and levels", _cooccurrence),
    "bands": ("Number of bands chosen by MDI", _bands),
    "ranges": ("Visible, infrared and both", _ranges),
}


def plan_study(name: str, tiles: TileSet, cache: FeatureCache) -> Callable[..., Study]:
    """Refuse at once if these tiles cannot give the study; else return a function that runs it.

    That function takes the keywords of `evaluate`.
    """
    if name not in STUDIES:
        raise InputError(f"There is no study '{name}'. Choose from {', '.join(STUDIES)}.")
    title, vary = STUDIES[name]
    variants = list(vary(tiles, infer_input_spec(tiles, cache), cache))

    def run(**usual: Any) -> Study:
        rows = []
        for setting, changes in variants:
            result = evaluate(
                **{"tiles": tiles, "cache": cache, "in_full": False, **usual, **changes}
            )
            rows.append((setting, result.accuracy, result.accuracy_sd))
        return Study(name, title, rows)

    return run


def accuracy_by_band_count(
    tiles: TileSet,
    counts: Iterable[int],
    cache: FeatureCache | None = None,
    progress: Progress = no_progress,
) -> dict[int, float]:
    """Cross-validated accuracy with that many MDI bands, for the counts that the cubes allow."""
    tiles, cache = tiles.with_bands(None), cache or FeatureCache()
    usable = len(infer_input_spec(tiles, cache).bands)
    possible = [count for count in counts if count <= usable]
    accuracies: dict[int, float] = {}

    def still_at_it(task: str, done: int, total: int) -> None:
        progress("Trying band counts", len(accuracies), len(possible))

    quick = CrossValidation(folds=4, repeats=1)
    for count in possible:
        result = evaluate(
            tiles, None, quick, band_count=count, in_full=False, cache=cache, progress=still_at_it
        )
        accuracies[count] = result.accuracy
    return accuracies


@dataclass(frozen=True)
class _Coarser:
    """A tile's pixels reduced to `side`, then enlarged to `shape` if that is too small a tile."""

    tile: Tile
    side: int
    shape: tuple[int, ...]
    dtype: np.dtype = np.dtype("f4")  # noqa: RUF009 (it is immutable)

    def __getitem__(self, key: Any) -> np.ndarray:
        cube = self.tile.image.open()
        values, _ = fill_missing(cube.read(self.tile.box), cube.nodata)
        return resize(resize(values, self.side), self.shape[-1])[key]


def _coarser(tile: Tile, side: int, cache: FeatureCache) -> Tile:
    size, cube = max(side, SMALLEST_TILE), header(tile.image, cache, tile.image.key)
    data = _Coarser(tile, side, (cube.bands, size, size))
    coarse: Cube = replace(cube, data=data, nodata=None, pixel_size=None)
    image, y, x = tile.place
    origin = image, y * size // tile.box.height, x * size // tile.box.width
    return Tile(coarse, Box(0, 0, size, size), tile.label, tile.case, origin)
