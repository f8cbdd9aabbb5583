"""Keeping glass out of training, whoever drew over it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_mmlbp.errors import InputError
from napari_mmlbp.jobs import Progress, no_progress, parallel_map
from napari_mmlbp.learn.cache import FeatureCache
from napari_mmlbp.learn.tileset import MIN_TILES, Image, Tile, TileSet, opened
from napari_mmlbp.learn.tissue_mask import Coverage, find_tissue


def shows_tissue(
    tiles: Sequence[Tile], cache: FeatureCache | None = None, progress: Progress = no_progress
) -> np.ndarray:
    """For each tile, whether it shows enough tissue to learn from.

    A tile that an export cut out was judged then, with its surroundings in view. Without those,
    its lumens may pass for glass, so any tissue is enough.
    """
    cache, places = cache or FeatureCache(), defaultdict(list)
    for place, tile in enumerate(tiles):
        places[tile.image].append(place)

    def judge(image: Image) -> np.ndarray:
        boxes = [tiles[place].box for place in places[image]]
        mask = cache.mask(image.key) or find_tissue(opened(image), cache)
        is_exported = tiles[places[image][0]].origin is not None
        return mask.coverage(boxes) >= (Coverage.SPARSE if is_exported else Coverage.FULL)

    usable = np.zeros(len(tiles), bool)
    for done, (own, found) in enumerate(
        zip(places.values(), parallel_map(judge, places), strict=True)
    ):
        usable[own] = found
        progress("Finding the tissue", done + 1, len(places))
    return usable


def without_glass(
    tiles: TileSet, cache: FeatureCache | None = None, progress: Progress = no_progress
) -> TileSet:
    """The tiles that show tissue, with a note on the others.

    A class that glass leaves with too few tiles, such as one of empty fields, goes as a whole.

    Raises
    ------
    InputError
        If that leaves fewer than two classes.
    """
    usable = shows_tissue(tiles.tiles, cache, progress)
    if usable.all():
        return tiles
    kept = tiles.subset(np.flatnonzero(usable))
    glass = Counter(tiles.counts) - Counter(kept.counts)
    listed = ", ".join(f"{count} of {name}" for name, count in glass.items())
    notes = [f"Tiles that are mostly glass or empty are left out: {listed}."]
    if lost := [name for name in glass if kept.counts.get(name, 0) < MIN_TILES]:
        notes.append(f"That leaves too few tiles to learn {', '.join(lost)}.")
        kept = replace(kept, tiles=tuple(tile for tile in kept.tiles if tile.label not in lost))
    if len(kept.classes) < 2:
        raise InputError(f"{' '.join(notes)} Label more tissue, or use smaller tiles.")
    return replace(kept, notes=(*tiles.notes, *notes))
