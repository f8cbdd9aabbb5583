"""Finding tiles that are copies of each other, so that none is tested on its own twin."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.jobs import Progress, no_progress, parallel_map
from napari_mmlbp.learn.blocks import blocks
from napari_mmlbp.learn.cache import FeatureCache
from napari_mmlbp.learn.extraction import read_windows
from napari_mmlbp.learn.folds import numbered
from napari_mmlbp.learn.tileset import Image, TileSet, opened
from napari_mmlbp.tiles import Box

_Task = tuple[Image, dict[str, Box]]
"""Windows of one image that lie close together, by their keys in the cache."""


def find_copies(
    tiles: TileSet, cache: FeatureCache, progress: Progress = no_progress
) -> np.ndarray:
    """Number the tiles so that those with the same pixels share a number.

    A copy may be flipped, turned by right angles, or stored with another bit depth or band order.
    One that was resized or compressed with loss is not found. Tiles of one flat colour are alike
    by chance, and are not copies.

    Parameters
    ----------
    tiles : TileSet
    cache : FeatureCache
        Keeps each tile's digest, so that retraining reads no pixels.
    progress : Progress, optional

    Returns
    -------
    numpy.ndarray
        `(tile,)` integers, counted from 0 by first appearance.

    Raises
    ------
    InputError
        If all tiles of a class are copies of one, so that the class could never be tested.
    """
    image_keys = {image: image.key for image in {tile.image for tile in tiles.tiles}}
    keys = [f"digest {image_keys[t.image]} {' '.join(map(str, t.box))}" for t in tiles.tiles]
    digests = {key: row for key, row in zip(keys, cache.get(keys), strict=True) if row is not None}
    wanted: dict[Image, dict[str, Box]] = defaultdict(dict)
    for key, tile in zip(keys, tiles.tiles, strict=True):
        if key not in digests:
            wanted[tile.image][key] = tile.box
    fresh: dict[str, np.ndarray] = {}
    for found in parallel_map(_digests, _tasks(wanted)):
        fresh |= found
        progress("Looking for copies", len(digests) + len(fresh), len(keys))
    cache.put(fresh)
    digests |= fresh
    copies = numbered(digests[key].tobytes() if digests[key].any() else key for key in keys)
    for label, name in enumerate(tiles.classes):
        if not np.ptp(copies[tiles.truth == label]):
            raise InputError(f"The tiles of {name} are all copies of one. Add different ones.")
    return copies


def copy_notes(tiles: TileSet, copies: np.ndarray) -> tuple[str, ...]:
    """A sentence for the user about the copies that `find_copies` found, if there are any."""
    originals = np.unique(copies, return_index=True)[1][copies]
    repeats = np.flatnonzero(originals != np.arange(len(copies)))
    if not len(repeats):
        return ()
    copy, original = tiles.tiles[repeats[0]], tiles.tiles[originals[repeats[0]]]
    return (
        f"Tiles that repeat another's pixels: {len(repeats):,}, such as {copy.name} and "
        f"{original.name}. Copies are held out together, whatever their cases.",
    )


def _tasks(wanted: dict[Image, dict[str, Box]]) -> Iterator[_Task]:
    for image, windows in wanted.items():
        if len(windows) == 1:  # a tile that is a file of its own is opened by whoever reads it
            yield image, windows
            continue
        cube, keyed = opened(image), list(windows.items())
        for block in blocks(cube, list(windows.values())):
            yield cube, dict(keyed[index] for index in block)


def _digests(task: _Task) -> dict[str, np.ndarray]:
    image, windows = task
    cube: Cube = opened(image)
    pixels = read_windows(cube, list(windows.values()), list(range(cube.bands)))
    return dict(zip(windows, map(_digest, pixels), strict=True))


def _digest(values: np.ndarray) -> np.ndarray:
    """A hash of a `(band, y, x)` tile, as the float32 vector that the cache keeps; 0 if flat."""
    plane = values.sum(axis=0, dtype=float, where=np.isfinite(values))
    if plane.min() == plane.max():
        return np.zeros(8, np.float32)
    plane = (plane / np.abs(plane).max()).astype(np.float32)
    views = (np.rot90(side, turns) for side in (plane, plane.T) for turns in range(4))
    digest = hashlib.blake2b(min(view.tobytes() for view in views), digest_size=16).digest()
    return np.frombuffer(digest, "<u2").astype(np.float32)
