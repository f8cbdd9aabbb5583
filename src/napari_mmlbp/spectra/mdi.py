"""Choosing the few bands that say most: screening, then minimum dependent information (MDI)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.spectra.screening import SampleBoxes, sample_patches, screen_bands
from napari_mmlbp.spectra.variance import VarianceGuard, variance_kept

SAMPLE_SIZE = 8192
LEVELS = 8
"""Few, because entropies of many bands are biased when most cells hold a single pixel."""
_LEAST_PIXELS = 16


@dataclass(frozen=True)
class BandChoice:
    """Chosen bands, and why. All indices are into `cube.data`."""

    order: tuple[int, ...]
    """The chosen bands as the search found them; its first n ≥ 2 are the choice of n bands."""
    rejected: dict[int, str]
    """Bands that screening left out, with the reason."""
    kept: tuple[float, ...]
    """The share of the usable bands' variance that the first one, two, ... of `order` explain."""
    theta: float
    """Θ: the information that the chosen bands share, in bits."""

    @property
    def indices(self) -> list[int]:
        """The chosen bands in the file's order."""
        return sorted(self.order)


def select_bands(
    cube: Cube | Sequence[Cube],
    count: int = 5,
    regions: SampleBoxes | None = None,
    *,
    screen: bool = True,
    guard: bool = True,
    ahead: int = 0,
    progress: Progress = no_progress,
) -> BandChoice:
    """Choose `count` bands for one cube, or for several with the same bands.

    `regions` holds, for each cube, the `(y, x, height, width)` boxes to look in. The same input
    always gives the same choice. With `screen` and `guard` both off this is the published
    criterion, which prefers noise. `ahead` carries `kept` on for that many bands more.
    """
    cubes = [cube] if isinstance(cube, Cube) else list(cube)
    _require_same_bands(cubes)
    first = cubes[0]
    if not 1 <= count <= first.bands:
        raise InputError(f"{first.name}: cannot choose {count} of its {first.bands} bands.")
    patches = sample_patches(cubes, regions, progress)
    marked = sorted({band for each in cubes for band in each.bad_bands})
    try:
        choice = select_from_patches(
            patches, count, marked, screen=screen, guard=guard, ahead=ahead
        )
    except InputError as error:
        raise InputError(f"{first.name}: {error}") from error
    if len(choice.order) < count:
        raise InputError(
            f"{first.name}: only {len(choice.order)} of its {first.bands} bands are usable; the "
            "rest are dead, saturated or noisy. Ask for fewer."
        )
    return choice


def select_from_patches(
    patches: Sequence[np.ndarray],
    count: int,
    bad_bands: Sequence[int] = (),
    *,
    screen: bool = True,
    guard: bool = True,
    ahead: int = 0,
) -> BandChoice:
    """Choose from small `(band, y, x)` windows: `count` bands, or all usable ones if fewer."""
    from napari_mmlbp.spectra.information import SharedInformation

    rejected = screen_bands(patches, bad_bands) if screen else {}
    usable = np.setdiff1d(np.arange(len(patches[0])), list(rejected))
    values = _pixels(patches, usable)
    tamed = values.clip(*np.quantile(values, [0.0005, 0.9995], axis=1, keepdims=True))
    covariance = np.atleast_2d(np.cov(tamed))
    information = SharedInformation(to_levels(values))
    found = information.search(
        count + ahead * (count > 1), VarianceGuard(covariance) if guard else None
    )
    return BandChoice(
        order=tuple(usable[found[:count]].tolist()),
        rejected=rejected,
        kept=tuple(variance_kept(covariance, found).tolist()),
        theta=information.theta(found[:count]),
    )


def to_levels(values: np.ndarray) -> np.ndarray:
    """`(band, pixel)` values as uint8 levels that span the central 99 % of each band."""
    low, high = np.quantile(values, [0.005, 0.995], axis=1, keepdims=True)
    scaled = (values - low) / np.where(high > low, high - low, 1) * LEVELS
    return scaled.clip(0, LEVELS - 1).astype(np.uint8)


def same_bands(cube: Cube, other: Cube) -> bool:
    """Whether a band index means the same, on the same scale, in both cubes."""
    if cube.bands != other.bands or cube.calibrated != other.calibrated:
        return False
    if cube.wavelengths is None or other.wavelengths is None:
        ours, theirs = cube.band_names or (), other.band_names or ()
        is_shuffled = ours != theirs and sorted(ours) == sorted(theirs)
        return cube.wavelengths is other.wavelengths and not is_shuffled
    return np.allclose(cube.wavelengths, other.wavelengths, rtol=0, atol=1)


def _require_same_bands(cubes: Sequence[Cube]) -> None:
    if not cubes:
        raise InputError("There is no image to choose bands for.")
    for other in cubes[1:]:
        if not same_bands(cubes[0], other):
            raise InputError(
                f"{other.name}: its bands or calibration differ from those of {cubes[0].name}, "
                "so one choice cannot serve both."
            )


def _pixels(patches: Sequence[np.ndarray], bands: np.ndarray) -> np.ndarray:
    """A seeded `(band, pixel)` sample of the pixels that have a value in every one of `bands`."""
    values = np.concatenate([patch[bands].reshape(len(bands), -1) for patch in patches], axis=1)
    complete = np.flatnonzero(np.isfinite(values).all(axis=0))
    if len(complete) < _LEAST_PIXELS:
        raise InputError("too few pixels have a value in every band to choose bands from.")
    taken = np.random.default_rng(0).permutation(complete)[:SAMPLE_SIZE]
    return values.take(taken, axis=1).astype(float)
