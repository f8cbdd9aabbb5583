"""Spectral ranges: the stretches of bands, such as visible and infrared, that belong together."""

from collections.abc import Sequence

import numpy as np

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
