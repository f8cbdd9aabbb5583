"""Wavelengths and pixel sizes in the units, and the spellings, that files use."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_mmlbp.io.limits import Malformed

_NANOMETRES = {
    "pm": 1e-3, "å": 0.1, "angstrom": 0.1, "ångström": 0.1,
    "nm": 1.0, "nanometer": 1.0,
    "um": 1e3, "micron": 1e3, "micrometer": 1e3, "mm": 1e6, "millimeter": 1e6,
    "cm": 1e7, "centimeter": 1e7, "m": 1e9, "meter": 1e9, "inch": 2.54e7,
}  # fmt: skip
_WAVENUMBERS = {"wavenumber", "cm-1", "cm−1", "cm^-1", "1/cm"}
_IN_NAME = re.compile(
    r"(?<![\d.])(\d{1,6}(?:\.\d+)?)[ _]?(nm|nanomet\w+|[uµμ]m|micromet\w+)(?![a-z])", re.I
)
PIXEL_SIZES = (1e-4, 1e4)
"""The micrometres that a typed pixel size may have."""

Wavelengths = tuple[np.ndarray | None, tuple[str, ...]]
"""Nanometres or None, and what was assumed on the way."""


def _plain(unit: str) -> str:
    unit = unicodedata.normalize("NFKC", unit).strip().lower()
    # ImageJ writes the micro sign as an escape, and a Latin-1 one is decoded as U+FFFD.
    return re.sub(r"\\u00b5|\\u03bc|\u03bc|\ufffd", "u", unit).replace("metre", "meter").rstrip("s")


def nanometres_in(unit: str | None) -> float | None:
    """The length of a unit; None if it is not one of length."""
    return _NANOMETRES.get(_plain(unit or ""))


def is_wavenumber(unit: str | None) -> bool:
    """Whether a unit is the reciprocal centimetre."""
    return _plain(unit or "") in _WAVENUMBERS


def to_nanometres(values: Any, unit: str | None, bands: int) -> Wavelengths:
    """A file's wavelength list, if it has one positive number for each band and a usable unit."""
    try:
        numbers = np.array(values, dtype=float).ravel()
    except ValueError:
        return None, ("The file's wavelengths are not all numbers, and are left out.",)
    if len(numbers) != bands:
        return None, (f"The file lists {len(numbers)} wavelengths for {bands} bands; left out.",)
    if not np.all((numbers > 1e-12) & (numbers < 1e12)):
        return None, ("The file's wavelengths are not all positive, and are left out.",)
    if bands > 1 and not np.ptp(numbers):
        return None, ("The file gives every band the same wavelength, which is left out.",)
    if factor := nanometres_in(unit):
        return np.round(numbers * factor, 6), ()
    if is_wavenumber(unit):
        return np.round(1e7 / numbers, 6), ()
    if _plain(unit or "") not in ("", "unknown", "none"):
        return None, (f"The bands are given in {unit}, which is no unit of wavelength.",)
    if np.array_equal(numbers, np.arange(1, bands + 1)):
        return None, ("The file's wavelengths only count the bands, and are left out.",)
    for name, factor in (("nanometres", 1), ("micrometres", 1000)):
        if 300 <= numbers.min() * factor <= 1100:
            note = f"The wavelengths have no unit; {name} are assumed."
            return np.round(numbers * factor, 6), (note,)
    return None, (f"The wavelengths (from {numbers[0]:g}) have no unit, and are left out.",)


def from_names(names: Sequence[str] | None) -> Wavelengths:
    """Wavelengths from band names such as `550 nm`, or bare numbers in the visible range."""
    if not names:
        return None, ()
    found = [_IN_NAME.findall(name) for name in names]
    if all(found) and len(counts := {len(matches) for matches in found}) == 1:
        # A name may hold other lengths, as in `4um_550nm`: the wavelength is the one that varies.
        for position in range(counts.pop()):
            values = [float(m[position][0]) * (nanometres_in(m[position][1]) or 0) for m in found]
            in_nanometres = found[0][position][1].lower().startswith("n")
            plausible = min(values) >= 200 and (in_nanometres or max(values) < 2600)
            if plausible and len(set(values)) == len(names):
                return np.round(values, 6), ()
    if len(set(names)) == len(names) > 1 and all(
        re.fullmatch(r"\d{3,4}(\.\d+)?", n) for n in names
    ):
        numbers = np.array(names, dtype=float)
        if 300 <= numbers.min() <= 1100:
            return numbers, ("The band names are taken as wavelengths in nanometres.",)
    return None, ()


def square_pixel(width: float | None, height: float | None) -> tuple[float | None, tuple[str, ...]]:
    """The one pixel size that a width and a height in micrometres give, if they agree."""
    if not width or not height or not (0 < width < math.inf and 0 < height < math.inf):
        return None, ()
    if not math.isclose(width, height, rel_tol=0.01):
        return None, (f"The pixels are not square ({width:.4g} by {height:.4g} µm).",)
    return float(f"{width:.10g}"), ()


def micrometres(value: Any, unit: str | None) -> float | None:
    factor = nanometres_in(unit)
    return number(value) * factor / 1000 if factor and value else None


def number(value: Any) -> float:
    """A value from a file's metadata that has to be a number. Raises `Malformed` otherwise."""
    try:
        return float(value)
    except (TypeError, ValueError):
        raise Malformed(f"{value!r} is no number") from None
