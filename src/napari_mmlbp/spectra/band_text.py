"""A choice of bands as people type it: `500-650, 700` in nanometres, or band numbers."""

import re
import unicodedata
from collections.abc import Collection
from itertools import groupby

import numpy as np

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError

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
