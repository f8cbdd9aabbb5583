"""Choosing the few bands that say most: screening, then minimum dependent information (MDI).

The criterion Θ and its search follow Sotoca and others, and Khelifi and others (2012). A
`VarianceGuard` keeps the search to bands that reproduce the rest well by least squares.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Progress, kernel, no_progress
from napari_mmlbp.spectra.bands import same_bands
from napari_mmlbp.spectra.screening import SampleBoxes, sample_patches, screen_bands

SAMPLE_SIZE = 8192
LEVELS = 8
"""Few, because entropies of many bands are biased when most cells hold a single pixel."""
_LEAST_PIXELS = 16

SLACK = 1.05
"""A step of the search may leave this many times the variance that the best step would leave."""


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
    """Choose bands for one cube, or for several with the same bands.

    The same input always gives the same choice. With `screen` and `guard` both off this is the
    published criterion, which prefers noise.

    Parameters
    ----------
    cube : Cube or sequence of Cube
    count : int
        How many bands to choose.
    regions : sequence of sequence of Box, optional
        For each cube, the `(y, x, height, width)` boxes to look in.
    screen : bool
        Leave out dead, saturated and noisy bands first.
    guard : bool
        Use a `VarianceGuard`.
    ahead : int
        Carry `BandChoice.kept` on for this many bands more.
    progress : callable

    Returns
    -------
    BandChoice

    Raises
    ------
    InputError
        If the cubes' bands differ, or there are too few usable bands or pixels.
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


def variance_kept(covariance: np.ndarray, order: Sequence[int]) -> np.ndarray:
    """The share of the total variance explained by the first one, two, ... bands of `order`."""
    total, left = np.trace(covariance), []
    for band in order:
        covariance = _without(covariance, band)
        left.append(np.trace(covariance))
    return np.clip(1 - np.array(left) / total, 0, 1) if total > 0 else np.ones(len(order))


class VarianceGuard:
    """Limits each step of the MDI search to bands that explain nearly as much as any could.

    Θ rewards a band for sharing little, whether or not it shows much. Left alone it gathers the
    faintest bands that survive screening, and can miss the stains altogether.
    """

    def __init__(self, covariance: np.ndarray) -> None:
        self._covariance = covariance
        self._tolerance = 1e-9 * np.trace(covariance)

    def pairs(self) -> np.ndarray:
        """A `(band, band)` mask of the pairs to start from, each once."""
        bands = np.arange(len(self._covariance))
        left = np.array(
            [_left_by_each(_without(self._covariance, band)) for band in bands.tolist()]
        )
        left[bands[:, None] >= bands] = np.inf
        return self._near_least(left)

    def additions(self, chosen: Sequence[int]) -> np.ndarray:
        """The bands that may join `chosen`."""
        covariance = self._covariance
        for band in chosen:
            covariance = _without(covariance, band)
        left = _left_by_each(covariance)
        left[list(chosen)] = np.inf
        return np.flatnonzero(self._near_least(left))

    def _near_least(self, left: np.ndarray) -> np.ndarray:
        return left <= SLACK * max(left.min(), 0) + self._tolerance


def _without(covariance: np.ndarray, band: int) -> np.ndarray:
    """The covariance of what remains once everything is regressed on `band`."""
    row = covariance[band]
    return covariance - np.outer(row, row / row[band]) if row[band] > 0 else covariance


def _left_by_each(covariance: np.ndarray) -> np.ndarray:
    """The total variance that would remain after regressing on each band alone."""
    own = covariance.diagonal()
    explained = np.einsum("ij,ij->j", covariance, covariance) / np.where(own > 0, own, np.inf)
    return own.sum() - explained


class SharedInformation:
    """Θ = H(A1..An) - Σ H(Ai | the others), in bits, for sets of the bands of one sample.

    Parameters
    ----------
    samples : ndarray of uint8, shape (band, pixel)
        Levels, as `to_levels` gives them.
    """

    def __init__(self, samples: np.ndarray) -> None:
        self._samples = np.ascontiguousarray(samples, np.uint8)
        self._levels = int(self._samples.max()) + 1
        counts = np.arange(self._samples.shape[1] + 1)
        self._n_log_n = counts * np.log2(np.maximum(counts, 1))
        self._single = self._entropies((), np.arange(len(samples)))

    def theta(self, bands: Sequence[int]) -> float:
        """Θ of `bands`; 0 for one band, and their mutual information for two."""
        return float(self._thetas(bands[:-1], np.array(bands[-1:]))[0])

    def search(self, count: int, guard: VarianceGuard | None = None) -> list[int]:
        """`count` bands in the order found: the pair of least Θ, then the best band to add.

        A single band has no Θ, so the one of most entropy is taken.
        """
        everything = np.arange(len(self._samples))
        if min(count, len(everything)) == 1:
            allowed = guard.additions([]) if guard else everything
            return [int(allowed[self._single[allowed].argmax()])]
        chosen = self._best_pair(guard.pairs() if guard else everything[:, None] < everything)
        while len(chosen) < min(count, len(everything)):
            allowed = guard.additions(chosen) if guard else np.setdiff1d(everything, chosen)
            chosen.append(int(allowed[self._thetas(chosen, allowed).argmin()]))
        return chosen

    def _best_pair(self, allowed: np.ndarray) -> list[int]:
        """The pair of least Θ among those marked in a `(band, band)` mask."""
        shared = np.full(allowed.shape, np.inf)
        for band in np.flatnonzero(allowed.any(axis=1)).tolist():
            others = np.flatnonzero(allowed[band])
            joint = self._entropies([band], others)
            shared[band, others] = self._single[band] + self._single[others] - joint
        return [int(band) for band in np.unravel_index(shared.argmin(), shared.shape)]

    def _thetas(self, bands: Sequence[int], candidates: np.ndarray) -> np.ndarray:
        """Θ of `bands` plus each candidate, as Σ H(all but one) - (n - 1) H(all)."""
        if not len(bands):
            return np.zeros(len(candidates))
        without_candidate = self._entropies(bands[:-1], np.array(bands[-1:]))
        thetas = without_candidate - len(bands) * self._entropies(bands, candidates)
        for left_out in range(len(bands)):
            thetas += self._entropies([*bands[:left_out], *bands[left_out + 1 :]], candidates)
        return thetas

    def _entropies(self, bands: Sequence[int], candidates: np.ndarray) -> np.ndarray:
        """The joint entropy of `bands` with each candidate in turn."""
        known = np.array(bands, np.int64)
        return _joint_entropies(
            self._samples, self._levels, known, candidates.astype(np.int64), self._n_log_n
        )


@kernel
def _joint_entropies(
    samples: np.ndarray, levels: int, known: np.ndarray, candidates: np.ndarray, n_log_n: np.ndarray
) -> np.ndarray:
    count = samples.shape[1]
    rows, cells = _number_groups(samples, levels, known)
    table = np.zeros(cells, np.uint32)
    entropies = np.empty(len(candidates))
    for at in range(len(candidates)):
        band = samples[candidates[at]]
        for pixel in range(count):
            table[rows[pixel] + band[pixel]] += 1
        total = 0.0
        for index in range(min(cells, count)):
            cell = np.uint64(index) if cells <= count else rows[index] + band[index]
            total += n_log_n[table[cell]]
            table[cell] = 0
        entropies[at] = (n_log_n[count] - total) / count
    return entropies


@kernel
def _number_groups(samples: np.ndarray, levels: int, known: np.ndarray) -> tuple[np.ndarray, int]:
    """Give pixels that agree in the `known` bands one row of a table, `levels` cells wide.

    Returns where each pixel's row starts, and the size of the table.
    """
    rows = np.zeros(samples.shape[1], np.uint32)
    cells = levels
    for band in known:
        new_rows = np.full(cells, -1, np.int32)
        cells = 0
        for pixel in range(len(rows)):
            cell = rows[pixel] + samples[band, pixel]
            if new_rows[cell] < 0:
                new_rows[cell] = cells
                cells += levels
            rows[pixel] = new_rows[cell]
    return rows, cells
