"""Wavelengths and pixel sizes as users type them."""

import io
import math
import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io import units
from napari_mmlbp.io.limits import MAX_BANDS, MAX_HEADER_BYTES, check_text_size, refusing
from napari_mmlbp.io.tables import read_text

_NUMBER = r"[0-9]+(?:[.,][0-9]+)?"
_PER_CM = r"cm ?\^?[({]?[-−–⁻] ?[1¹][)}]?|(?<![0-9.,])1 ?/ ?cm|(?:/|per |inverse |reciprocal )cm"
_UNIT = re.compile(
    rf"(?:(?P<per_cm>{_PER_CM})|(?<![a-z])(?:[nuµμpmc]m|microns?|[Åå\u212b]|[aå]ngstr[oö]ms?"
    r"|(?:pico|nano|micro|milli|centi)?met(?:er|re)s?))(?![^\W\d_])",
    re.I,
)
_WAVENUMBER = re.compile(r"wave[ _-]?(number|num|no)|wellenzahl", re.I)
_OTHER_QUANTITY = re.compile(
    r"(?<![a-z])(raman|shift|frequency|energy|[mk]?ev|[kmgtp]?hz|(?:[nuµμm]?m) ?\^?[-−⁻][1¹]"
    r"|1 ?/ ?[nuµμm]?m)(?![a-z])",
    re.I,
)
_BRACKETED = re.compile(r"(?:[(\[]|/|_| in ) ?([^\W\d_]{1,3}) ?[)\]]?\W*$")
"""A short word where headings have their unit, as in `λ (m)`, `λ/m` or `wavelength_m`."""
_QUANTITY = re.compile(rf"[0-9] ?(?:{_UNIT.pattern})", re.I)
_LONGEST_LINE = 40 * MAX_BANDS
_THOUSANDS = re.compile(r"(?<=^[1-9])(,(?=[0-9]{3}\.)|\.(?=[0-9]{3},)|[\xa0\u202f](?=[0-9]{3}))")
_COLUMN = re.compile("wave|lambda|λ|cent(er|re)|^wl|^nm$", re.I)
_SEPARATING_COMMA = r"(?<![0-9]),|(?<!^0)(?<![ :]0),(?=[1-9][0-9]{2})|,(?![0-9])|,(?=[0-9]+\.)"
"""The commas in 502,5 and 0,502 are decimal ones; those in 500,510 and 0.5,0.6 are not."""
_EXAMPLES = "Type a range such as 500:10:650, a list such as 500, 520, 560, or a text file's name."


def parse_wavelengths(given: str | Path | Sequence[float] | np.ndarray) -> tuple[float, ...]:
    """Nanometres from `first:step:last` ranges, a list, a text file, or numbers."""
    if not isinstance(given, str | Path):
        return _checked("The wavelengths", [float(value) for value in given], "nm")
    if isinstance(given, Path) or os.path.isfile(given):  # noqa: PTH113 (a list can be too long)
        return _from_file(Path(given))
    name = f"The wavelengths {given[:40]!r}"
    return _checked(name, _from_line(name, given), _unit(given))


def format_wavelengths(wavelengths: np.ndarray) -> str:
    """Text that `parse_wavelengths` reads back, as a range where the steps are even."""
    steps = np.diff(wavelengths)
    if len(steps) > 1 and steps[0] and np.ptp(steps) < 1e-6:
        return f"{wavelengths[0]:.10g}:{steps[0]:.10g}:{wavelengths[-1]:.10g}"
    return ", ".join(f"{value:.10g}" for value in wavelengths)


def _unit(text: str) -> str | None:
    found = _UNIT.search(text)
    return ("cm-1" if found["per_cm"] else found[0]) if found else None


def _unit_in_heading(path: Path, heading: str, *, of_column: bool) -> str | None:
    """The unit that a column's heading, or a title, gives to the list."""
    if not of_column:  # `slit 2 mm` is about something else.
        heading = _QUANTITY.sub("", heading)
    is_about_list = of_column or not _COLUMN.search(heading) or _WAVENUMBER.search(heading)
    other = _OTHER_QUANTITY.search(heading) if is_about_list else None
    unit = _unit(heading)
    short = _BRACKETED.search(heading) if of_column or _COLUMN.search(heading) else None
    if short and other is None and unit is None:
        unit = {"A": "Å", "AA": "Å"}.get(short[1], short[1])
        other = None if units.nanometres_in(unit) else short
    if other:
        raise InputError(
            f"{path}: {heading.strip()[:40]!r} is no wavelength in a known unit. "
            "Give the list in nm, µm, Å or cm-1."
        )
    if unit is None and _WAVENUMBER.search(heading):
        return "cm-1"
    return unit


def _checked(name: object, values: list[float], unit: str | None) -> tuple[float, ...]:
    if not 0 < len(values) <= MAX_BANDS:
        raise InputError(f"{name}: expected 1 to {MAX_BANDS:,} wavelengths. {_EXAMPLES}")
    if units.is_wavenumber(unit):
        if min(values) < 100:  # as when 20,000 has been read with a decimal comma
            raise InputError(f"{name}: {min(values):g} cm-1 is too low. Write 20000, not 20,000.")
        values, unit = [1e7 / value for value in values], "nm"
    factor = units.nanometres_in(unit) or (1000 if 0.2 <= min(values) < 1 > max(values) / 3 else 1)
    nanometres = tuple(round(value * factor, 6) for value in values)
    if outside := [value for value in nanometres if not 100 <= value <= 1e6]:
        raise InputError(f"{name}: {outside[0]:g} is no wavelength in nanometres.")
    return nanometres


def _number(cell: str) -> float | None:
    cell = _UNIT.sub("", cell).strip().strip("\"'").strip()
    cell = _THOUSANDS.sub("", cell)
    plain = re.fullmatch(rf"[-+]?({_NUMBER}|[0-9]+\.|\.[0-9]+)(e[-+]?[0-9]{{1,2}})?", cell, re.I)
    return float(cell.replace(",", ".")) if plain else None


def _from_line(name: object, text: str) -> list[float]:
    if len(text) > _LONGEST_LINE:
        raise InputError(f"{name}: has more than {MAX_BANDS:,} wavelengths.")
    text = re.sub(" ?: ?", ":", " ".join(_UNIT.sub("", text).strip(" []{}()\n").split()))
    if ";" not in text:
        text = re.sub(_SEPARATING_COMMA, " ", text)
    entries = re.findall("[^; ]+", text)
    values: list[float] = []
    for entry in entries:
        numbers = [number for part in entry.split(":") if (number := _number(part)) is not None]
        if len(numbers) != entry.count(":") + 1 or len(numbers) not in (1, 3):
            raise InputError(f"{name}: cannot read {entry[:30]!r}. {_EXAMPLES}")
        values += _range(name, *numbers) if len(numbers) == 3 else numbers
        if len(values) > MAX_BANDS:
            break
    return values


def _range(name: object, first: float, step: float, last: float) -> list[float]:
    steps = (last - first) / step if step else -1
    if not 0 <= steps < MAX_BANDS or not math.isclose(steps, round(steps), abs_tol=0.02):
        raise InputError(
            f"{name}: steps of {step:g} do not lead from {first:g} to {last:g}. "
            "Write first:step:last, as in 500:10:650."
        )
    return np.linspace(first, last, round(steps) + 1).tolist()


def _from_file(path: Path) -> tuple[float, ...]:
    with refusing(path):
        check_text_size(path, MAX_HEADER_BYTES)
    numbered = enumerate(io.StringIO(read_text(path)), 1)
    filled = ((n, line.rstrip("\n")) for n, line in numbered if line.strip(' ,;\t"\xa0\n'))
    lines = list(islice(filled, 2 * MAX_BANDS + 1))
    if len(lines) > 2 * MAX_BANDS:
        raise InputError(f"{path}: has more than {MAX_BANDS:,} wavelengths.")
    listed = [(n, line) for n, line in lines if not line.lstrip().startswith("#")]
    start = next((i for i, (_, line) in enumerate(listed) if _has_numbers(line)), len(listed))
    title, body = listed[start - 1][1][:2000] if start else "", listed[start:]
    if len(body) < 2:
        first = body[0][1].replace('"', "") if body else ""
        values, heading = _from_line(path, first), None
    else:
        first = body[0][1]
        values, heading = _column(path, title, body)
    # The unit is in the heading, behind the numbers, or in a title or comment, the nearest first.
    above = [line[:2000] for n, line in lines if body and n < body[0][0]]
    titles = (line for line in reversed(above) if heading is None or line != title)
    unit = (
        (heading and _unit_in_heading(path, heading, of_column=True))
        or _unit(first)
        or next(filter(None, (_unit_in_heading(path, t, of_column=False) for t in titles)), None)
    )
    return _checked(path, values, unit)


def _is_likely(cell: str) -> bool:
    value = _number(cell) or 0
    return value >= 100 or 0.2 <= value < 1


def _has_numbers(line: str) -> bool:
    """Whether a line is one of the list's, rather than a title or a header."""
    words = re.findall(r"[^\s,;:\"\[\](){}]+", _UNIT.sub("", line[:2000]))
    if words and all(_number(word) is not None for word in words):
        return True
    cells = re.split("[,;\t]", line[:2000])
    return _number(cells[0]) is not None or any(map(_is_likely, cells))


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return _UNIT.sub("", line).split()
    return [c.strip() for c in re.split(f'{separator}(?=(?:[^"]*"[^"]*")*[^"]*$)', line[:2000])]


def _column(path: Path, title: str, body: list[tuple[int, str]]) -> tuple[list[float], str | None]:
    """The column of a table that holds the wavelengths, and its heading if it has its own."""
    first = body[0][1].strip()
    separator = next((mark for mark in ";\t," if mark in first), " ")
    alone = all(_number(line) is not None for _, line in body) and "," not in title
    if alone and separator == ",":  # Decimal commas, unless the first numbers count the bands.
        leading = [line.partition(",")[0] for _, line in body]
        alone = not (leading[0].strip() in "01" and len(set(leading)) == len(leading))
    rows = [[line] if alone else _cells(line, separator) for _, line in body]
    headings = [title] if alone else _cells(title, separator)
    named = [i for i, heading in enumerate(headings) if _COLUMN.search(heading)]
    likely = [i for i, cell in enumerate(rows[0]) if alone or _is_likely(cell)]
    fitting = named if len(named) == 1 and len(headings) == len(rows[0]) else likely
    if len(fitting) != 1:
        raise InputError(f"{path}: cannot tell which column to use. Head it 'wavelength'.")
    values = []
    for (line, text), row in zip(body, rows, strict=True):
        value = _number(row[fitting[0]]) if fitting[0] < len(row) else None
        if value is None:
            raise InputError(f"{path}, line {line}: {text.strip()[:30]!r} holds no wavelength.")
        values.append(value)
    is_own = fitting is named or (not alone and len(headings) == len(rows[0]))
    return values, headings[fitting[0]] if is_own else None


def parse_pixel_size(given: str | float) -> float:
    """Micrometres from a number, or from text such as `0,25` or `250 nm`."""
    text = str(given)
    size = units.micrometres(_number(text), _unit(text) or "um")
    if size is None or not units.PIXEL_SIZES[0] <= size <= units.PIXEL_SIZES[1]:
        raise InputError(f"The pixel size {text[:30]!r} is not a length in micrometres, like 0.25.")
    return float(f"{size:.10g}")  # as it would come back from a file
