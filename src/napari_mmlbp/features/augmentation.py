"""Augmentation: the features of altered copies of training tiles.

Copies teach a model what does not change a grade (stain, focus, magnification), and what must
withhold one (ink, heavy blur or noise, a small focus of a more severe class).
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from napari_mmlbp.core.jobs import Progress, no_progress, parallel_map, single_threaded_algebra
from napari_mmlbp.features import alterations
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.extraction import FeatureExtractor, FeatureTable, Mapper
from napari_mmlbp.features.quality import fill_missing
from napari_mmlbp.features.tile_reading import read_tile_pixels
from napari_mmlbp.features.tileset import Tile

FOCUS_SHARE = 0.25
"""The share of a tile that a pasted focus covers: the smallest that a model learns to find."""
COPIES = 3
_MOST_ALTERED, _MOST_FOCI = 2000, 400
"""For each of the `copies`, however many tiles there are."""
_MOST_SPOILT = 300
_MOST_EVENING = 4
"""A rare class gets up to this many times as many copies of each tile."""
_VERSION = 1
"""Of what a seed makes of a tile. Cached rows depend on it."""


class Change(IntEnum):
    """What was done to a copy."""

    ALTERED = 0
    """Another magnification, focus and stain. It keeps its class."""
    INKED = 1
    FOCUS = 2
    """A disc of neoplastic tissue was pasted into a benign tile."""
    SEAM = 3
    """A disc of benign tissue was pasted into a benign tile, so that a seam is no sign."""
    BLURRED = 4
    NOISY = 5


_SPOILERS = {
    Change.INKED: alterations.inked,
    Change.BLURRED: alterations.defocused,
    Change.NOISY: alterations.noisy,
}


@dataclass(frozen=True, eq=False)
class Augmentation:
    """The features of copies of the tiles of a `FeatureTable`.

    Attributes
    ----------
    rows : ndarray of float32, shape (copy, column)
    changes : ndarray of Change, shape (copy,)
    sources, donors : ndarray of int, shape (copy,)
        The tile that was copied, and the tile that a disc came from, or else the source again.
    """

    rows: np.ndarray
    changes: np.ndarray
    sources: np.ndarray
    donors: np.ndarray

    def of(self, change: Change) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the sources of the copies with one change."""
        return self.rows[self.changes == change], self.sources[self.changes == change]

    def subset(self, indices: np.ndarray) -> "Augmentation":
        """The copies for `table.subset(indices)`, which hold no pixel of any other tile."""
        places = np.full(max(self.sources.max(), self.donors.max(), indices.max()) + 1, -1)
        places[indices] = np.arange(len(indices))
        sources, donors = places[self.sources], places[self.donors]
        kept = (sources >= 0) & (donors >= 0)
        return Augmentation(self.rows[kept], self.changes[kept], sources[kept], donors[kept])


@dataclass(frozen=True, eq=False)
class OtherTissue:
    """Features of tissue from another source. A model learns from it, but is not tested on it.

    Attributes
    ----------
    rows : ndarray of float32, shape (row, column)
    truth : ndarray of int, shape (row,)
        An index into the model's classes, or -1 for foreign tissue, which is of none of them.
    groups : ndarray of int, shape (row,)
        Counted from 0. Folds keep each group whole.
    """

    rows: np.ndarray
    truth: np.ndarray
    groups: np.ndarray


class _Copy(NamedTuple):
    change: Change
    source: int
    donor: int
    turn: int
    """Tells apart the copies of one tile."""


def augment(
    table: FeatureTable,
    copies: int = COPIES,
    cache: FeatureCache | None = None,
    progress: Progress = no_progress,
    mapper: Mapper | None = None,
) -> Augmentation:
    """Make and measure copies of the tiles. The same tiles always give the same copies.

    Parameters
    ----------
    table : FeatureTable
    copies : int, optional
        How many altered copies each tile gets. Those of a rare class get more, and all get fewer
        where that would make over 2,000 times this number.
    cache, progress, mapper
        As for `extract`.
    """
    extractor, tiles, plan = table.extractor, table.tiles.tiles, list(_plan(table, copies))
    digests = [zlib.crc32(row.tobytes()) for row in table.rows]
    seeds = [(digests[c.source], digests[c.donor], int(c.change), c.turn) for c in plan]
    places = [next(extractor.cache_keys(tile.image, [tile.box])) for tile in tiles]
    keys = [f"copy {_VERSION} {s} {places[c.source]}" for c, s in zip(plan, seeds, strict=True)]
    rows = np.zeros((len(plan), table.rows.shape[1]), np.float32)
    tasks: dict[int, list[tuple[int, Tile, tuple[int, ...]]]] = {}
    for number, row in enumerate(cache.get(keys) if cache else [None] * len(keys)):
        if row is None:
            copy = plan[number]
            tasks.setdefault(copy.source, []).append((number, tiles[copy.donor], seeds[number]))
        else:
            rows[number] = row
    work = ((tiles[source], wanted) for source, wanted in tasks.items())
    for done, found in enumerate((mapper or parallel_map)(partial(_measure, extractor), work), 1):
        rows[list(found)] = list(found.values())
        if cache:
            cache.put({keys[number]: row for number, row in found.items()})
        progress("Measuring altered copies", done, len(tasks))
    changes, sources, donors, _ = np.array(plan).T
    return Augmentation(rows, changes, sources, donors)


def _plan(table: FeatureTable, copies: int) -> Iterator[_Copy]:
    tiles, random = table.tiles, np.random.default_rng(0)

    def spread(indices: np.ndarray, count: int) -> Iterator[tuple[int, int]]:
        """`count` pairs of a tile and a turn; no tile has a second before all have a first."""
        order = random.permutation(indices).tolist()
        return ((order[n % len(order)], n // len(order)) for n in range(count))

    each = max(_MOST_ALTERED * copies // len(tiles.classes), 1)
    largest = max(tiles.counts.values())
    for label, count in enumerate(tiles.counts.values()):
        wanted = min(copies * min(largest, _MOST_EVENING * count), each)
        for tile, turn in spread(np.flatnonzero(tiles.truth == label), wanted):
            yield _Copy(Change.ALTERED, tile, tile, turn)
    for change in _SPOILERS:
        if change != Change.INKED or _is_colour(table.extractor):
            for tile, turn in spread(np.arange(len(tiles)), min(len(tiles), _MOST_SPOILT)):
                yield _Copy(change, tile, tile, turn)
    described = tiles.class_descriptions
    benign = np.flatnonzero(np.array([each.is_benign for each in described])[tiles.truth])
    severe = np.flatnonzero(np.array([each.is_neoplastic for each in described])[tiles.truth])
    if len(benign) and len(severe):
        for tile, turn in spread(benign, copies * min(len(benign), _MOST_FOCI)):
            yield _Copy(Change.FOCUS, tile, int(random.choice(severe)), turn)
            yield _Copy(Change.SEAM, tile, int(random.choice(benign)), turn)


@single_threaded_algebra()
def _measure(
    extractor: FeatureExtractor, task: tuple[Tile, list[tuple[int, Tile, tuple[int, ...]]]]
) -> dict[int, np.ndarray]:
    spec, (source, wanted) = extractor.input_spec, task
    white = np.float32(max(band.high for band in spec.bands))
    rgb = _is_colour(extractor)

    def pixels(tile: Tile) -> np.ndarray:
        values, side, nodata = next(read_tile_pixels(spec, tile.image.open(), [tile.box]))
        values = spec.resampled(fill_missing(values, nodata)[0], side).astype(np.float32)
        # Restaining needs values from 0 to 1, also of a picture whose bit depth is not the model's.
        brightest = values.max()
        has_other_depth = rgb and brightest > 0 and not white / 8 < brightest < 2 * white
        return values / (brightest if has_other_depth else white)

    original, rows = pixels(source), {}
    for number, donor, seed in wanted:
        random, change, copy = np.random.default_rng(seed), seed[2], original
        if change in (Change.FOCUS, Change.SEAM):
            other = pixels(donor)
            other = alterations.recoloured(other, copy) if random.random() < 0.3 else other
            copy = alterations.pasted(copy, other, FOCUS_SHARE, random)
        elif change == Change.ALTERED or random.random() < 0.5:
            copy = alterations.altered(copy, rgb, random)
        if change in _SPOILERS:
            copy = _SPOILERS[Change(change)](copy, random)
        rows[number] = extractor.row(np.ascontiguousarray(copy * white, np.float32), spec.tile_size)
    return rows


def _is_colour(extractor: FeatureExtractor) -> bool:
    return extractor.input_spec.rgb and len(extractor.input_spec.bands) == 3
