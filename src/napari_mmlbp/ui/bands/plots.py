"""The Bands section's two plots."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.spectra.bands import positions, spectral_ranges
from napari_mmlbp.spectra.screening import sample_patches, screen_bands
from napari_mmlbp.ui.plot import GREY

CHOSEN, LINE = "#E69F00", "#56B4E9"
_MARKERS = "xv^sD"


class Survey(NamedTuple):
    """A first look at a cube's bands."""

    cube: Cube
    quartiles: np.ndarray
    """`(3, band)`; NaN for a band with no values."""
    rejected: dict[int, str]


def infer_input_spec(cube: Cube, progress: Progress) -> Survey:
    patches = sample_patches([cube], None, progress)
    values = np.concatenate([patch.reshape(cube.bands, -1) for patch in patches], axis=1)
    quartiles = np.full((3, cube.bands), np.nan)
    seen = ~np.isnan(values).all(axis=1)
    quartiles[:, seen] = np.nanpercentile(values[seen], (25, 50, 75), axis=1).reshape(3, -1)
    return Survey(cube, quartiles, screen_bands(patches, cube.bad_bands))


def paint_spectrum(found: Survey, chosen: Collection[int], axes: Axes) -> None:
    """The tissue's usual spectrum. The scale suits the usable bands; others may be clipped."""
    cube, places = found.cube, positions(found.cube)
    usable = [band for band in range(cube.bands) if band not in found.rejected]
    known = np.nan_to_num(found.quartiles[:, usable])
    margin = 0.12 * np.ptp(known) or 1
    floor, ceiling = known.min() - margin, known.max() + margin
    low, middle, high = np.nan_to_num(found.quartiles, nan=floor).clip(floor, ceiling)
    for each in spectral_ranges(cube.wavelengths, cube.seams, cube.bands):
        good = np.where(np.isin(each, usable), 1, np.nan)
        axes.fill_between(
            places[each], low[each] * good, high[each] * good, color=LINE, alpha=0.2, lw=0
        )
        axes.plot(places[each], middle[each] * good, ".-", color=LINE, ms=4, lw=1)
    for marker, reason in zip(_MARKERS, dict.fromkeys(found.rejected.values()), strict=False):
        bands = [band for band, why in found.rejected.items() if why == reason]
        label = reason.split(":")[0]
        axes.plot(
            places[bands], middle[bands], marker, color=GREY, ms=4, label=label, clip_on=False
        )
    if bands := list(chosen):
        axes.vlines(places[bands], floor, middle[bands], color=CHOSEN, lw=1, alpha=0.6)
        axes.plot(places[bands], middle[bands], "o", color=CHOSEN, ms=5, label="chosen")
    if bands or found.rejected:
        axes.figure.legend(loc="outside upper center", ncols=4, handletextpad=0, columnspacing=0.5)
    axes.set_ylim(floor, ceiling)
    axes.set_ylabel("transmittance" if cube.calibrated else "brightness")
    axes.set_xlabel("band" if cube.wavelengths is None else "wavelength in nm", labelpad=1)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))


def paint_counts(
    kept: Sequence[float], accuracy: Mapping[int, float], count: int, axes: Axes
) -> None:
    """What each further band is worth, with the number now chosen marked."""
    if kept:
        axes.plot(range(1, len(kept) + 1), kept, ".-", color=LINE, label="information kept")
    if accuracy:
        axes.plot(*zip(*accuracy.items(), strict=True), "s-", color=CHOSEN, ms=3, label="accuracy")
    if 0 < count <= max(len(kept), *accuracy, 0):
        axes.axvline(count, color=GREY, lw=1, ls=":")
    axes.legend(loc="lower right", ncols=2)
    axes.set_xlabel("number of bands", labelpad=1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
