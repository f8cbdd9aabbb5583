"""What is known about a cube, for scripts and for people."""

import math
from typing import Any, NamedTuple

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress, no_progress, parallel_map
from napari_mmlbp.io.lazy import chunks_of
from napari_mmlbp.spectra.calibration import as_float

_QUICK_VALUES = 2**25
_BLOCK_VALUES = 2**22


class PixelCheck(NamedTuple):
    """What reading every pixel has shown. Bands that the file marks as bad have no part in it."""

    unusable: int
    """The pixels that lack a value in a band that is not dead."""
    dead_bands: tuple[int, ...]
    """Those with no value, or with the same everywhere while other bands vary."""


def is_quick_to_check(cube: Cube) -> bool:
    """Whether a cube is small enough to run `survey_pixels` without being asked."""
    return math.prod(cube.data.shape) <= _QUICK_VALUES


def survey_pixels(cube: Cube, progress: Progress = no_progress) -> PixelCheck:
    """Read every pixel, to find damage, dead bands and pixels without a value."""
    _, height, width = chunks_of(cube.data)
    width *= max(1, min(-(-cube.width // width), _BLOCK_VALUES // (cube.bands * height * width)))
    height *= max(1, _BLOCK_VALUES // (cube.bands * height * width))
    corners = [(y, x) for y in range(0, cube.height, height) for x in range(0, cube.width, width)]
    good = [band for band in range(cube.bands) if band not in cube.bad_bands]

    def survey(bands: list[int]) -> tuple[int, np.ndarray, np.ndarray]:
        """The pixels that lack one of `bands`, and the least and greatest value of every band."""

        def look(corner: tuple[int, int]) -> tuple[int, np.ndarray, np.ndarray]:
            values, lacking = cube.read(Box(*corner, height, width)), 0
            if cube.nodata is not None or values.dtype.kind == "f":
                values = as_float(cube, values)
                lacking = int(np.count_nonzero(~np.isfinite(values)[bands].all(axis=0)))
            return lacking, np.fmin.reduce(values, (1, 2)), np.fmax.reduce(values, (1, 2))

        total, low, high = 0, *np.full((2, cube.bands), np.nan)
        for done, (count, least, most) in enumerate(parallel_map(look, corners), 1):
            progress("Checking pixels", done, len(corners))
            total, low, high = total + count, np.fmin(low, least), np.fmax(high, most)
        return total, low, high

    unusable, low, high = survey(good)
    if not (alive := [band for band in good if high[band] > low[band]]):
        return PixelCheck(unusable, ())
    if unusable and alive != good:
        unusable = survey(alive)[0]
    return PixelCheck(unusable, tuple(band for band in good if band not in alive))


def facts(
    cube: Cube, unusable: int | None = None, dead_bands: tuple[int, ...] = ()
) -> dict[str, Any]:
    """A cube's size, bands and calibration as JSON values. The rest is a `PixelCheck`."""
    return {
        "bands": cube.bands,
        "height": cube.height,
        "width": cube.width,
        "dtype": cube.data.dtype.name,
        "wavelengths_nm": None if cube.wavelengths is None else cube.wavelengths.tolist(),
        "pixel_size_um": cube.pixel_size,
        "band_names": cube.band_names,
        "rgb": bool(cube.rgb),
        "bad_bands": cube.bad_bands,
        "nodata": cube.nodata if cube.nodata is not None and math.isfinite(cube.nodata) else None,
        "pyramid_levels": 1 + len(cube.levels),
        "calibrated": cube.calibrated,
        "unusable_pixels": unusable,
        "dead_bands": dead_bands,
        "assumptions": cube.assumptions,
    }


def in_words(
    cube: Cube, unusable: int | None = None, dead_bands: tuple[int, ...] = ()
) -> list[tuple[str, str]]:
    """The `facts` for people, as pairs of a heading and a short text."""
    pyramid = f", pyramid of {len(cube.levels) + 1} levels" if cube.levels else ""
    lines = [
        ("Size", f"{cube.width:,} wide, {cube.height:,} high{pyramid}"),
        ("Bands", _bands(cube)),
        ("Pixel size", f"{cube.pixel_size:.4g} µm" if cube.pixel_size else "not known"),
        ("Values", "transmittance" if cube.calibrated else cube.data.dtype.name),
    ]
    if cube.bad_bands:
        lines.append(("Marked bad", _some([cube.band_label(band) for band in cube.bad_bands])))
    if cube.nodata is not None:
        lines.append(("No data", f"where the value is {cube.nodata:g}"))
    if dead_bands:
        lines.append(("Dead bands", _some([cube.band_label(band) for band in dead_bands])))
    if unusable or (unusable == 0 and cube.calibrated):
        share = 100 * unusable / (cube.height * cube.width)
        lines.append(("Unusable", f"{unusable:,} pixels ({share:.3g} %)"))
    return lines


def _bands(cube: Cube) -> str:
    if cube.wavelengths is not None:
        return f"{cube.bands}, from {cube.wavelengths.min():.5g} to {cube.wavelengths.max():.5g} nm"
    if cube.rgb:
        return "red, green and blue"
    names = f" ({_some(list(cube.band_names))})" if cube.band_names else ""
    return f"{cube.bands}{names}, wavelengths not known"


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
