"""Finding one image's bands in another: by wavelength, else by stain name, else by position.

Spectral ranges: the stretches of bands, such as visible and infrared, that belong together.

A choice of bands as people type it: `500-650, 700` in nanometres, or band numbers.
"""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.spectra.stain_names import find_bands, shareable, stain_names

_WIDEST_TOLERANCE_NM = 5


@dataclass(frozen=True)
class BandLayout:
    """What tells the bands of an image apart, in the order of its file."""

    count: int
    wavelengths: tuple[float, ...] | None = None
    """Nanometres."""
    stains: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if any(len(each) != self.count for each in (self.wavelengths, self.stains) if each):
            raise ValueError("each band needs one wavelength or name")

    @classmethod
    def of(cls, cube: Cube) -> Self:
        """The layout of `cube`."""
        wavelengths = None if cube.wavelengths is None else tuple(cube.wavelengths.tolist())
        return cls(cube.bands, wavelengths, stain_names(cube))

    def label(self, band: int) -> str:
        """What to call a band in front of the user."""
        if self.wavelengths:
            return f"{self.wavelengths[band]:.5g} nm"
        return self.stains[band] if self.stains else f"band {band + 1} of {self.count}"


def match_bands(
    wanted: BandLayout, found: BandLayout, tolerance: float | None = None
) -> list[int | None]:
    """Where each band of one layout lies in another.

    Bands are matched by wavelength if both layouts have them, or else by stain name if both have
    those, or else by position if they have equally many bands. No band is used twice.

    Parameters
    ----------
    wanted, found : BandLayout
    tolerance : float, optional
        How far apart, in nm, matching bands may lie. By default `tolerance_for` the wanted ones.

    Returns
    -------
    list of int or None
        For each wanted band, its index in `found`, or None if it is not there.
    """
    if wanted == found:
        return list(range(wanted.count))
    if wanted.wavelengths and found.wavelengths:
        limit = tolerance_for(wanted.wavelengths) if tolerance is None else tolerance
        return _by_wavelength(wanted.wavelengths, found.wavelengths, limit)
    if wanted.stains and found.stains:
        return find_bands(shareable(wanted.stains), found.stains)
    return [band if wanted.count == found.count else None for band in range(wanted.count)]


def _by_wavelength(
    wanted: Sequence[float], found: Sequence[float], tolerance: float
) -> list[int | None]:
    """The closest pairs first. Joined cubes may repeat a wavelength; those pair up in order."""
    gaps = np.abs(np.subtract.outer(wanted, found))
    close = gaps <= tolerance
    matches: list[int | None] = [None] * len(wanted)
    taken = set()
    for ours, theirs in np.argwhere(close)[np.argsort(gaps[close], kind="stable")].tolist():
        if matches[ours] is None and theirs not in taken:
            matches[ours] = theirs
            taken.add(theirs)
    return matches


def tolerance_for(wavelengths: Sequence[float] | np.ndarray | None) -> float:
    """A third of the usual step between bands, and at most 5 nm."""
    steps = np.diff(np.unique(wavelengths)) if wavelengths is not None else np.empty(0)
    return round(
        float(min(np.median(steps) / 3 if steps.size else np.inf, _WIDEST_TOLERANCE_NM)), 3
    )


GAP_NM = 100
GAP_STEPS = 5


def spectral_ranges(
    wavelengths: np.ndarray | Sequence[float] | None,
    seams: Sequence[int] = (),
    bands: int | None = None,
) -> list[np.ndarray]:
    """Band indices by rising wavelength, split where no spectral neighbour may cross.

    That is at each seam between joined cubes, and at each gap: a step of over 100 nm and over five
    times the usual step. Pass the whole cube's wavelengths, before any bands are chosen. Without
    wavelengths, give the number of `bands`; they then keep the file's order.
    """
    if wavelengths is None:
        if bands is None:
            raise ValueError("Without wavelengths, the number of bands is needed.")
        return np.split(np.arange(bands), sorted(seams))
    nm = np.asarray(wavelengths, dtype=float)
    ranges = []
    for part in np.split(np.arange(len(nm)), sorted(seams)):
        rising = part[np.argsort(nm[part], kind="stable")]
        ranges += np.split(rising, _gaps(np.diff(nm[rising])) + 1)
    return sorted(ranges, key=lambda indices: nm[indices[0]])


def _gaps(steps: np.ndarray) -> np.ndarray:
    if not (steps > 0).any():
        return np.empty(0, int)
    usual = np.quantile(steps[steps > 0], 0.5, method="lower")
    return np.flatnonzero((steps > GAP_NM) & (steps > GAP_STEPS * usual))


VISIBLE_NM = (380, 780)
_NUMBER = r"\d+(?:\.\d+)?"
_TO = re.compile(r"\s*(?:[-\u2010-\u2014\u2212]|\.\.|to)\s*")


def positions(cube: Cube) -> np.ndarray:
    """Where each band lies: its wavelength, or else its number counted from 1."""
    return np.arange(1.0, cube.bands + 1) if cube.wavelengths is None else cube.wavelengths


def preset(cube: Cube, name: str) -> list[int]:
    """The bands of `all`, `visible` or `infrared`; none if the cube has no such bands."""
    if name == "all" or (name == "visible" and cube.rgb):
        return list(range(cube.bands))
    if cube.wavelengths is None:
        return []
    low, high = VISIBLE_NM
    nm = cube.wavelengths
    return np.flatnonzero(nm > high if name == "infrared" else (nm >= low) & (nm <= high)).tolist()


def parse_bands(cube: Cube, text: str) -> list[int]:
    """The indices that `text` names: presets, ranges and bands, apart by commas or spaces."""
    plain = unicodedata.normalize("NFKC", text).lower().replace("nm", " ")
    chosen: set[int] = set()
    for part in re.findall(r"[^\s,;]+", _TO.sub("-", plain)):
        found = preset(cube, part) if part in ("all", "visible", "infrared") else _named(cube, part)
        if not found:
            raise InputError(f"{cube.name} has no band at '{part}'. {_hint(cube)}")
        chosen.update(found)
    if not chosen:
        raise InputError(f"Name at least one band. {_hint(cube)}")
    return sorted(chosen)


def describe_bands(cube: Cube, bands: Collection[int]) -> str:
    """Text that `parse_bands` reads back, with bands that follow each other as ranges."""
    places, chosen, parts = positions(cube), set(bands), []
    for is_chosen, group in groupby(np.argsort(places, kind="stable"), key=chosen.__contains__):
        run = [f"{places[band]:.6g}" for band in group]
        if is_chosen:
            parts += run if len(run) < 3 else [f"{run[0]}-{run[-1]}"]
    return ", ".join(parts)


def _named(cube: Cube, part: str) -> list[int]:
    if not re.fullmatch(f"{_NUMBER}(-{_NUMBER})?", part):
        raise InputError(f"'{part}' is neither a number nor a range. {_hint(cube)}")
    places, ends = positions(cube), sorted(map(float, part.split("-")))
    if len(ends) == 2:
        shown = np.array([float(f"{place:.6g}") for place in places])
        return np.flatnonzero((shown >= ends[0]) & (shown <= ends[1])).tolist()
    away = np.abs(places - ends[0])
    steps = np.diff(np.unique(places))
    reach = 0 if cube.wavelengths is None else np.clip(steps.min(initial=20) / 2, 1, 10)
    return np.flatnonzero(away == away.min()).tolist() if away.min() <= reach else []


def _hint(cube: Cube) -> str:
    places = positions(cube)
    if cube.wavelengths is None:
        return f"It has no wavelengths, so give band numbers from 1 to {cube.bands}."
    return f"Its bands run from {places.min():.6g} to {places.max():.6g} nm."
