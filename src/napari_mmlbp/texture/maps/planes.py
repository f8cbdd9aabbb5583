"""Which bands each plane of a map is made from."""

from collections.abc import Sequence
from typing import NamedTuple

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.spectra.bands import spectral_ranges
from napari_mmlbp.texture.maps.features import PAIRS, MapSettings


class Plane(NamedTuple):
    name: str
    bands: tuple[int, ...]
    """A run; or one band; or one between its two spectral neighbours."""


def planes_of(cube: Cube, settings: MapSettings, bands: Sequence[int] | None = None) -> list[Plane]:
    """One plane per band or run of `bands`, by rising wavelength and never across a gap."""
    chosen = set(range(cube.bands) if bands is None else bands)
    if not chosen or not chosen <= set(range(cube.bands)):
        raise InputError(f"{cube.name}: the chosen bands are not among its {cube.bands} bands.")
    ranges = [
        [band for band in each[:: -1 if cube.rgb else 1].tolist() if band in chosen]
        for each in spectral_ranges(cube.wavelengths, cube.seams, cube.bands)
    ]
    if settings.feature in ("mmlbp", "spectral"):
        return [
            Plane(cube.band_label(band), (each[at - 1], band, each[(at + 1) % len(each)]))
            for each in ranges
            for at, band in enumerate(each)
        ]
    size = settings.subset if settings.family == PAIRS else 1
    if size > (longest := max(map(len, ranges))):
        raise InputError(
            f"{cube.name}: S is {size}, but at most {longest} of the chosen bands lie together."
        )
    runs = (each[at : at + size] for each in ranges for at in range(len(each) - size + 1))
    return [Plane(_name(cube, run), tuple(run)) for run in runs]


def _name(cube: Cube, run: Sequence[int]) -> str:
    first, last = cube.band_label(run[0]), cube.band_label(run[-1])
    return first if len(run) == 1 else f"{first} to {last}"


def plane_showing(planes: Sequence[Plane], band: int) -> int:
    """The index of the plane that has `band` nearest its middle; the first if none has it."""

    def off_centre(bands: tuple[int, ...]) -> int:
        places = (at for at, each in enumerate(bands) if each == band)
        return min((abs(2 * at + 1 - len(bands)) for at in places), default=2 * len(bands))

    return min(range(len(planes)), key=lambda index: off_centre(planes[index].bands))
