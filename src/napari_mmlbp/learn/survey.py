"""A first look at training tiles, which settles the model's bands, scale and value ranges."""

import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.learn.band_names import shareable, stain_names
from napari_mmlbp.learn.cache import FeatureCache
from napari_mmlbp.learn.folds import numbered
from napari_mmlbp.learn.intake import (
    LARGEST_TILE,
    SMALLEST_TILE,
    Band,
    Intake,
    tolerance_for,
)
from napari_mmlbp.learn.tileset import Image, Tile, TileSet, opened
from napari_mmlbp.spectra.calibration import as_float
from napari_mmlbp.spectra.mdi import select_from_patches
from napari_mmlbp.spectra.ranges import spectral_ranges
from napari_mmlbp.spectra.screening import screen_bands
from napari_mmlbp.tiles import Box

_SAMPLED_TILES = 24
_PATCH = 32


def survey(tiles: TileSet, cache: FeatureCache, band_count: int | None = None) -> Intake:
    """The intake for `tiles`; refuses images that do not go together.

    Without chosen bands it takes all that pass screening, or `band_count` of them by MDI.
    """
    keys = {image: image.key for image in dict.fromkeys(tile.image for tile in tiles.tiles)}
    headers = {image: header(image, cache, key) for image, key in keys.items()}
    first = next(iter(headers.values()))
    size = _tile_size(tiles)
    every = _intake(first, range(first.bands), size, _pixel_size(list(headers.values())))
    orders = {image: _file_order(every, first, cube) for image, cube in headers.items()}
    bad = {
        i for image, order in orders.items() for i in _positions(order, headers[image].bad_bands)
    }
    patches = [
        _patch(tile, cache, keys[tile.image]).reshape(first.bands, _PATCH, _PATCH)[
            orders[tile.image]
        ]
        for tile in _sampled(tiles)
    ]

    if chosen := tiles.settings.bands:
        if not all(0 <= band < first.bands for band in chosen):
            raise InputError(
                f"{first.name}: has {first.bands} bands, so some chosen ones are absent."
            )
    elif band_count:
        chosen = tuple(select_from_patches(patches, band_count, sorted(bad)).indices)
    else:
        rejected = {} if first.rgb else screen_bands(patches, sorted(bad))
        chosen = tuple(band for band in range(first.bands) if band not in rejected)
    return _intake(first, chosen, size, every.pixel_size, _span(first, patches))


def header(image: Image, cache: FeatureCache, key: str) -> Cube:
    """All that is known of an image but its pixels, so that no file is held open."""
    if key not in cache.headers:
        cube = opened(image)
        blank = np.broadcast_to(np.zeros((), cube.data.dtype), cube.data.shape)
        cache.headers[key] = replace(cube, data=blank, levels=())
    return cache.headers[key]


def _patch(tile: Tile, cache: FeatureCache, image_key: str) -> np.ndarray:
    """The middle of a tile, flattened, with NaN for missing pixels."""
    margin = (tile.box.height - _PATCH) // 2
    box = Box(tile.box.y + margin, tile.box.x + margin, _PATCH, _PATCH)
    key = f"patch {image_key} {box.y} {box.x}"
    if (values := cache.get([key])[0]) is None:
        cube = opened(tile.image)
        values = as_float(cube, cube.read(box)).ravel()
        cache.put({key: values})
    return values


def _positions(order: list[int], bands: Sequence[int]) -> list[int]:
    return [order.index(band) for band in bands]


def _tile_size(tiles: TileSet) -> int:
    sizes = {side for tile in tiles.tiles for side in tile.box[2:]}
    if len(sizes) > 1:
        odd = next(tile for tile in tiles.tiles if min(tile.box[2:]) < max(sizes))
        raise InputError(
            f"{odd.name}: gives a tile of {odd.box.height} × {odd.box.width} pixels, but others "
            f"are {max(sizes)} × {max(sizes)}. Choose a smaller tile size."
        )
    if not SMALLEST_TILE <= (size := sizes.pop()) <= LARGEST_TILE:
        raise InputError(f"Tiles are {size} pixels wide; use {SMALLEST_TILE} to {LARGEST_TILE}.")
    return size


def _pixel_size(cubes: list[Cube]) -> float | None:
    """The finest that is known, so that no tile has to show more than its window holds."""
    return min((cube.pixel_size for cube in cubes if cube.pixel_size), default=None)


def _file_order(every: Intake, first: Cube, cube: Cube) -> list[int]:
    """Where each band of the first cube lies in `cube`."""
    both = f"The images have mixed bands: {first.name} has {first.bands}"
    if cube.bands != first.bands:
        raise InputError(f"{both} and {cube.name} has {cube.bands}. Train on one kind of image.")
    if (cube.wavelengths is None) != (first.wavelengths is None):
        raise InputError(f"{both}, as has {cube.name}, but only one gives their wavelengths.")
    if cube.calibrated != first.calibrated:
        raise InputError(f"Only one of {first.name} and {cube.name} is calibrated. Calibrate both.")
    every.window_size(cube)
    try:
        found = every.locate(cube)
    except InputError as error:
        raise InputError(f"{both} that differ from those of {error}") from error
    return [index for _, index in sorted(zip((b.index for b in every.bands), found, strict=True))]


def _intake(
    cube: Cube,
    chosen: Sequence[int],
    size: int,
    pixel_size: float | None,
    span: tuple[np.ndarray, np.ndarray] | None = None,
) -> Intake:
    nm = cube.wavelengths
    stains = stain_names(cube) if nm is None else None
    names = shareable(stains) if stains else None
    nameless = replace(cube, band_names=None)
    low, high = span or (np.zeros(cube.bands), np.ones(cube.bands))

    def band(index: int) -> Band:
        plain = Band(
            label=nameless.band_label(index),
            index=index,
            nm=None if nm is None else nm[index],
            name=None,
            low=low[index],
            high=high[index],
        )
        return plain.named(names[index]) if names else plain

    ranges = [np.array([2, 1, 0])] if cube.rgb else spectral_ranges(nm, cube.seams, cube.bands)
    kept = [tuple(band(i) for i in indices.tolist() if i in chosen) for indices in ranges]
    return Intake(
        ranges=tuple(filter(None, kept)),
        cube_bands=cube.bands,
        tolerance=tolerance_for(nm),
        rgb=cube.rgb,
        calibrated=cube.calibrated,
        tile_size=size,
        pixel_size=pixel_size,
    )


def _sampled(tiles: TileSet) -> list[Tile]:
    """A scattered few that seldom change as labels are added, so cached features stay valid."""
    places = [tile.place for tile in tiles.tiles]
    images = numbered(place[0] for place in places)
    ranks = [zlib.crc32(b"%d %d %d" % (i, *p[1:])) for i, p in zip(images, places, strict=True)]
    return [tiles.tiles[index] for index in np.argsort(ranks, kind="stable")[:_SAMPLED_TILES]]


def _span(cube: Cube, patches: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each band's low and high for quantising, in coarse steps so that they too seldom change."""
    if cube.data.dtype == np.uint8:
        return np.zeros(cube.bands), np.full(cube.bands, 256.0)
    pixels = np.nan_to_num(np.concatenate([p.reshape(len(p), -1)[:, ::7] for p in patches], axis=1))
    least, most = np.quantile(pixels, [0.001, 0.999], axis=1).astype(float)
    step = 2 ** np.floor(np.log2(np.maximum(most - least, 1e-12)) - 1)
    return np.floor(least / step) * step, (np.floor(most / step) + 1) * step
