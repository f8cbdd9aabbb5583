"""The papers' five studies: accuracy as one thing varies, on the same folds."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.jobs import Progress, no_progress
from napari_mmlbp.learn.cache import FeatureCache
from napari_mmlbp.learn.evaluation import Protocol, Study, evaluate
from napari_mmlbp.learn.families import Cooccurrence
from napari_mmlbp.learn.intake import SMALLEST_TILE, Intake, resize
from napari_mmlbp.learn.recipes import RECIPES, Ingredient, Recipe
from napari_mmlbp.learn.survey import header, survey
from napari_mmlbp.learn.tileset import Tile, TileSet, opened
from napari_mmlbp.learn.vitals import fill_missing
from napari_mmlbp.tiles import Box

Variants = Iterator[tuple[str, dict[str, Any]]]
"""A name for each setting, and the keywords of `evaluate` that it changes."""


def _recipes(tiles: TileSet, intake: Intake, cache: FeatureCache) -> Variants:
    return ((name, {"recipe": name}) for name in RECIPES)


def _resolution(tiles: TileSet, intake: Intake, cache: FeatureCache) -> Variants:
    for percent in 100, 75, 50, 25, 10:
        side = round(intake.tile_size * percent / 100)
        coarse = tuple(_coarser(tile, side, cache) for tile in tiles.tiles)
        yield f"{percent} %", {"tiles": tiles if percent == 100 else replace(tiles, tiles=coarse)}


def _cooccurrence(tiles: TileSet, intake: Intake, cache: FeatureCache) -> Variants:
    for subset in range(1, min(5, max(map(len, intake.ranges))) + 1):
        for levels in 16, 32, 64:
            family = Cooccurrence(subset=subset, levels=levels)
            ingredient = Ingredient(family=family, learner="mrmr", cost=200)
            recipe = Recipe(name="ssgldm", ingredients=(ingredient,))
            yield f"S = {subset}, {levels} levels", {"recipe": recipe}


def _bands(tiles: TileSet, intake: Intake, cache: FeatureCache) -> Variants:
    free = _with_bands(tiles, None)
    usable = len(survey(free, cache).bands)
    if usable < 2:
        raise InputError("The study of band counts needs cubes with two usable bands or more.")
    for count in range(2, min(usable, 8) + 1):
        yield f"{count} bands", {"tiles": free, "band_count": count}


def _ranges(tiles: TileSet, intake: Intake, cache: FeatureCache) -> Variants:
    if len(intake.ranges) < 2:
        raise InputError("The study of ranges needs a gap in the wavelengths, or an infrared cube.")
    for bands in intake.ranges:
        alone = _with_bands(tiles, tuple(band.index for band in bands))
        yield f"{bands[0].label} to {bands[-1].label}", {"tiles": alone}
    yield "fused", {}


STUDIES: dict[str, tuple[str, Callable[[TileSet, Intake, FeatureCache], Variants]]] = {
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
    variants = list(vary(tiles, survey(tiles, cache), cache))

    def run(**usual: Any) -> Study:
        rows = []
        for setting, changes in variants:
            result = evaluate(**{"tiles": tiles, "cache": cache, **usual, **changes})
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
    tiles, cache = _with_bands(tiles, None), cache or FeatureCache()
    usable = len(survey(tiles, cache).bands)
    possible = [count for count in counts if count <= usable]
    accuracies: dict[int, float] = {}

    def still_at_it(task: str, done: int, total: int) -> None:
        progress("Trying band counts", len(accuracies), len(possible))

    quick = Protocol(folds=4, repeats=1)
    for count in possible:
        result = evaluate(tiles, None, quick, band_count=count, cache=cache, progress=still_at_it)
        accuracies[count] = result.accuracy
    return accuracies


def _with_bands(tiles: TileSet, bands: tuple[int, ...] | None) -> TileSet:
    return replace(tiles, settings=replace(tiles.settings, bands=bands))


@dataclass(frozen=True)
class _Coarser:
    """A tile's pixels reduced to `side`, then enlarged to `shape` if that is too small a tile."""

    tile: Tile
    side: int
    shape: tuple[int, ...]
    dtype: np.dtype = np.dtype("f4")  # noqa: RUF009 (it is immutable)

    def __getitem__(self, key: Any) -> np.ndarray:
        cube = opened(self.tile.image)
        values, _ = fill_missing(cube.read(self.tile.box), cube.nodata)
        return resize(resize(values, self.side), self.shape[-1])[key]


def _coarser(tile: Tile, side: int, cache: FeatureCache) -> Tile:
    size, cube = max(side, SMALLEST_TILE), header(tile.image, cache, tile.image.key)
    data = _Coarser(tile, side, (cube.bands, size, size))
    coarse: Cube = replace(cube, data=data, nodata=None, pixel_size=None)
    image, y, x = tile.place
    origin = image, y * size // tile.box.height, x * size // tile.box.width
    return Tile(coarse, Box(0, 0, size, size), tile.label, tile.case, origin)
