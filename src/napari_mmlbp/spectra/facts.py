"""What is known about a cube, for scripts and for people."""

import math
from typing import Any

import numpy as np

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress, no_progress, parallel_map
from napari_mmlbp.io.lazy import chunks_of
from napari_mmlbp.spectra.calibration import as_float

_QUICK_VALUES = 2**25
_BLOCK_VALUES = 2**22


def is_quick_to_check(cube: Cube) -> bool:
    """Whether a cube is small enough to run `check_pixels` without being asked."""
    return math.prod(cube.data.shape) <= _QUICK_VALUES


def check_pixels(cube: Cube, progress: Progress = no_progress) -> int:
    """Read every pixel, and count those that lack a value in a band that is not marked bad."""
    _, height, width = chunks_of(cube.data)
    width *= max(1, min(-(-cube.width // width), _BLOCK_VALUES // (cube.bands * height * width)))
    height *= max(1, _BLOCK_VALUES // (cube.bands * height * width))
    corners = [(y, x) for y in range(0, cube.height, height) for x in range(0, cube.width, width)]
    good = [band for band in range(cube.bands) if band not in cube.bad_bands]

    def unusable(corner: tuple[int, int]) -> int:
        values = cube.read(Box(*corner, height, width))
        if cube.nodata is None and values.dtype.kind != "f":
            return 0
        return int(np.count_nonzero(~np.isfinite(as_float(cube, values))[good].all(axis=0)))

    total = 0
    for done, count in enumerate(parallel_map(unusable, corners), 1):
        progress("Checking pixels", done, len(corners))
        total += count
    return total


def facts(cube: Cube, unusable: int | None = None) -> dict[str, Any]:
    """A cube's size, bands and calibration as JSON values. `unusable` is from `check_pixels`."""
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
        "assumptions": cube.assumptions,
    }


def in_words(cube: Cube, unusable: int | None = None) -> list[tuple[str, str]]:
    """The `facts` for people, as pairs of a heading and a short text."""
    pyramid = f", pyramid of {len(cube.levels) + 1} levels" if cube.levels else ""
    lines = [
        ("Size", f"{cube.width:,} wide, {cube.height:,} high{pyramid}"),
        ("Bands", _bands(cube)),
        ("Pixel size", f"{cube.pixel_size:.4g} µm" if cube.pixel_size else "not known"),
        ("Values", "transmittance" if cube.calibrated else f"{cube.data.dtype.name}, as stored"),
    ]
    if cube.bad_bands:
        lines.append(("Marked bad", _some([cube.band_label(band) for band in cube.bad_bands])))
    if cube.nodata is not None:
        lines.append(("No data", f"where the value is {cube.nodata:g}"))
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
