"""Wavelengths and pixel sizes as users type them."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_mmlbp.errors import InputError
from napari_mmlbp.formats import units
from napari_mmlbp.formats.limits import MAX_BANDS
from napari_mmlbp.formats.tables import read_text

_NUMBER = r"[0-9]+(?:[.,][0-9]+)?"
_UNIT = re.compile(r"(?<![a-z])(nm|[uµμ]m|microns?|(?:nano|micro)met(?:er|re)s?)(?![a-z])", re.I)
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
    return found[1] if (found := _UNIT.search(text)) else None


def _checked(name: object, values: list[float], unit: str | None) -> tuple[float, ...]:
    if not 0 < len(values) <= MAX_BANDS:
        raise InputError(f"{name}: expected 1 to {MAX_BANDS:,} wavelengths. {_EXAMPLES}")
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
    text = read_text(path)
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip(' ,;\t"\xa0')]
    lines = [(n, line) for n, line in lines if not line.lstrip().startswith("#")]
    if len(lines) > 2 * MAX_BANDS:
        raise InputError(f"{path}: has more than {MAX_BANDS:,} wavelengths.")
    start = next((i for i, (_, line) in enumerate(lines) if _has_numbers(line)), len(lines))
    title, body = lines[start - 1][1] if start else "", lines[start:]
    if len(body) < 2:
        line = body[0][1].replace('"', "") if body else ""
        return _checked(path, _from_line(path, line), _unit(title + " " + line))
    values, heading = _column(path, title, body)
    return _checked(path, values, _unit(heading) or _unit(body[0][1]))


def _is_likely(cell: str) -> bool:
    value = _number(cell) or 0
    return value >= 100 or 0.2 <= value < 1


def _has_numbers(line: str) -> bool:
    """Whether a line is one of the list's, rather than a title or a header."""
    words = re.findall(r"[^\s,;:\"\[\](){}]+", _UNIT.sub("", line))
    if words and all(_number(word) is not None for word in words):
        return True
    cells = re.split("[,;\t]", line)
    return _number(cells[0]) is not None or any(map(_is_likely, cells))


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return _UNIT.sub("", line).split()
    return [c.strip() for c in re.split(f'{separator}(?=(?:[^"]*"[^"]*")*[^"]*$)', line[:2000])]


def _column(path: Path, title: str, body: list[tuple[int, str]]) -> tuple[list[float], str]:
    """The column of a table that holds the wavelengths, and its heading."""
    first = body[0][1].strip()
    separator = next((mark for mark in ";\t," if mark in first), " ")
    alone = all(_number(line) is not None for _, line in body) and "," not in title
    if alone and separator == ",":  # Decimal commas, unless the first numbers count the bands.
        leading = [line.partition(",")[0] for _, line in body]
        alone = not (leading[0].strip() in "01" and len(set(leading)) == len(leading))
    rows = [[line] if alone else _cells(line, separator) for _, line in body]
    headings = [title] if alone else _cells(title, separator)
    named = [i for i, heading in enumerate(headings) if _COLUMN.search(heading)]
    likely = [i for i, cell in enumerate(rows[0]) if _is_likely(cell)]
    fitting = named if len(named) == 1 and len(headings) == len(rows[0]) else likely
    if len(fitting) != 1:
        raise InputError(f"{path}: cannot tell which column to use. Head it 'wavelength'.")
    values = []
    for (line, text), row in zip(body, rows, strict=True):
        value = _number(row[fitting[0]]) if fitting[0] < len(row) else None
        if value is None:
            raise InputError(f"{path}, line {line}: {text.strip()[:30]!r} holds no wavelength.")
        values.append(value)
    return values, headings[fitting[0]] if fitting is named else title


def parse_pixel_size(given: str | float) -> float:
    """Micrometres from a number, or from text such as `0,25` or `250 nm`."""
    text = str(given)
    size = units.micrometres(_number(text), _unit(text) or "um")
    if size is None or not units.PIXEL_SIZES[0] <= size <= units.PIXEL_SIZES[1]:
        raise InputError(f"The pixel size {text[:30]!r} is not a length in micrometres, like 0.25.")
    return float(f"{size:.10g}")  # as it would come back from a file
