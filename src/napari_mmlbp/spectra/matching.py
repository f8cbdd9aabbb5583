"""Finding one image's bands in another: by wavelength, else by stain name, else by position."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_mmlbp.cube import Cube
from napari_mmlbp.learn.band_names import find_bands, shareable, stain_names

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
