"""A seeded sample of small patches, whose cost does not depend on the size of the cubes."""

import math
from collections.abc import Sequence

import numpy as np

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.jobs import Progress, no_progress
from napari_mmlbp.spectra.calibration import as_float
from napari_mmlbp.tiles import Box

PATCH_SIDE = 24
PATCHES = 48
_ROUNDS = 4
_GOLDEN = (1 + math.sqrt(5)) / 2

Regions = Sequence[Sequence[Box]]
"""For each cube, the boxes to look in."""


def sample_patches(
    cubes: Sequence[Cube], regions: Regions | None = None, progress: Progress = no_progress
) -> list[np.ndarray]:
    """Float `(band, y, x)` patches spread over the cubes, with NaN for missing pixels.

    Where a slide is mostly bare glass, more are drawn, and those that show something are kept.
    """
    places = _places(cubes, regions)
    if sum(box.height * box.width for _, box in places) <= PATCHES * PATCH_SIDE**2:
        return [_read(cube, box) for cube, box in places]
    random = np.random.default_rng(0)
    patches: list[np.ndarray] = []
    structure = np.empty((0, 2))
    for _ in range(_ROUNDS):
        for done, (cube, box) in enumerate(_draw(places, random)):
            progress("Sampling pixels", done, PATCHES)
            patches.append(_read(cube, box))
        structure = np.array([*structure, *map(_structure, patches[len(structure) :])])
        shared, variance = structure.T
        showing = (shared > 0.01 * np.quantile(shared, 0.98)) & (shared > 0.3 * variance)
        if showing.sum() >= PATCHES // 3:
            return [patches[index] for index in np.flatnonzero(showing)[:PATCHES]]
    return [patches[index] for index in np.argsort(-shared, kind="stable")[: PATCHES // 3]]


def _places(cubes: Sequence[Cube], regions: Regions | None) -> list[tuple[Cube, Box]]:
    if regions is None:
        return [(cube, Box(0, 0, cube.height, cube.width)) for cube in cubes]
    if len(regions) != len(cubes):
        raise InputError(f"Give one list of regions per cube, not {len(regions)} for {len(cubes)}.")
    places = []
    for cube, boxes in zip(cubes, regions, strict=True):
        for y, x, height, width in boxes:
            top, left = max(y, 0), max(x, 0)
            bottom, right = min(y + height, cube.height), min(x + width, cube.width)
            if bottom > top and right > left:
                places.append((cube, Box(top, left, bottom - top, right - left)))
    if not places:
        raise InputError("The regions to choose bands in hold no pixels. Mark some tissue first.")
    return places


def _draw(places: list[tuple[Cube, Box]], random: np.random.Generator) -> list[tuple[Cube, Box]]:
    """Patches shared out by area, and spread within each place on a golden-ratio lattice."""
    areas = np.array([box.height * box.width for _, box in places], dtype=float)
    ends = np.cumsum(areas)
    offset, turn = random.random(2)
    drawn = []
    for index in range(PATCHES):
        mark = (index + offset) / PATCHES * ends[-1]
        place = int(np.searchsorted(ends, mark))
        cube, box = places[place]
        down, across = (ends[place] - mark) / areas[place], (turn + index * _GOLDEN) % 1
        height, width = min(PATCH_SIDE, box.height), min(PATCH_SIDE, box.width)
        y, x = round(down * (box.height - height)), round(across * (box.width - width))
        drawn.append((cube, Box(box.y + y, box.x + x, height, width)))
    return drawn


def _read(cube: Cube, box: Box) -> np.ndarray:
    patch = as_float(cube, cube.read(box))
    patch[np.isinf(patch)] = np.nan
    return patch


def _structure(patch: np.ndarray) -> tuple[float, float]:
    """The covariance of side-by-side pixels, and the variance, in the mean of the bands.

    The band mean drowns the noise of single bands; the strongest tenth of them is left out, since
    one band of wild values would drown the rest.
    """
    values = np.nan_to_num(patch.astype(float))
    values -= values.mean(axis=(1, 2), keepdims=True)
    calm = np.argsort(np.abs(values).mean(axis=(1, 2)))[: math.ceil(0.9 * len(values))]
    image = values[calm].mean(axis=0)
    return float((image[:, 1:] * image[:, :-1]).sum()), float((image**2).sum())
