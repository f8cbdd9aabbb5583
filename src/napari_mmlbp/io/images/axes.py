"""What a file can leave open, and the answers that settle it.

Which stored axis holds the bands, the rows and the columns.

Uncompressed pixels, mapped into memory.
"""

import math
import mmap
import os
import shlex
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.lazy import LazyArray, window
from napari_mmlbp.io.limits import check_length, check_shape


@dataclass(frozen=True)
class Answers:
    """Each is used only where the file leaves it open, so one set can serve a mixed batch."""

    axes: str | None = None
    variable: str | None = None
    plane: int | None = None


class Choice(NamedTuple):
    """One way to read a file: a keyword of `read_cube`, its value, and words for people."""

    option: str
    value: Any
    label: str
    flag: str | None = None
    """The command line's words for it, unless they are `--option value`."""


class Ambiguous(InputError):
    """A file that can be read in several ways. `choices` has the likeliest first."""

    question: str
    choices: tuple[Choice, ...]


def ask(path: Path | str, question: str, choices: Sequence[Choice]) -> Ambiguous:
    """The error that the viewer turns into a dialog, and that names the command line's option."""
    options = [
        f"{c.flag or f'--{c.option} {_quoted(str(c.value))}'} ({c.label})" for c in choices[:4]
    ]
    more = f", or one of {len(choices) - 4} more" if len(choices) > 4 else ""
    error = Ambiguous(f"{path}: {question}\nGive {' or '.join(options)}{more}.")
    error.question, error.choices = question, tuple(choices)
    return error


def _quoted(word: str) -> str:
    return subprocess.list2cmdline([word]) if os.name == "nt" else shlex.quote(word)


def choose_variable(path: Path, shapes: dict[str, tuple[int, ...]], wanted: str | None) -> str:
    """The image among the named arrays of a file: the one asked for, or the only one."""
    if wanted and wanted.strip("/") in shapes:
        return wanted.strip("/")
    ranks = {name: sum(side > 1 for side in shape) for name, shape in shapes.items()}
    images = [name for name in shapes if ranks[name] >= 3]
    images = images or [name for name in shapes if ranks[name] == 2]
    if not images:
        raise InputError(f"{path}: holds no array of numbers that could be an image.")
    if len(images) == 1 and not wanted:
        return images[0]
    question = f"has no image named {wanted!r}." if wanted else "holds several images."
    raise ask(path, question, [Choice("variable", n, sizes(shapes[n])) for n in images])


def sizes(shape: Sequence[int]) -> str:
    return " × ".join(map(str, shape))


_PLANE_NAMES = {"Z": "focal planes", "T": "time points"}


class Layout(NamedTuple):
    """Positions of the axes in a stored array; every other axis is held at its entry of `fixed`."""

    band: int | None
    y: int
    x: int
    fixed: tuple[int, ...]
    notes: tuple[str, ...] = ()

    def arrange(self, values: Sequence[int]) -> tuple[int, ...]:
        """A stored shape or chunk shape as `(band, y, x)`."""
        return 1 if self.band is None else values[self.band], values[self.y], values[self.x]

    def view(self, stored: Any, key: Sequence[slice] = (slice(None),) * 3) -> np.ndarray:
        """The `(band, y, x)` window `key` of a stored array, as a view if it is NumPy's."""
        index: list[Any] = list(self.fixed)
        axes = []
        for axis, part in zip((self.band, self.y, self.x), key, strict=True):
            if axis is not None:
                index[axis] = part
                axes.append(axis)
        block = np.asarray(stored[tuple(index)]).transpose([sorted(axes).index(a) for a in axes])
        return block[None] if self.band is None else block

    def reversed(self) -> "Layout":
        """The layout of the same array stored in Fortran order, as MATLAB does."""
        last = len(self.fixed) - 1
        band = None if self.band is None else last - self.band
        return Layout(band, last - self.y, last - self.x, self.fixed[::-1], self.notes)


def layout_of(axes: str) -> Layout:
    """The layout for letters such as `YXC`; axes other than C, Y and X are at their first plane."""
    band = axes.index("C") if "C" in axes else None
    return Layout(band, axes.index("Y"), axes.index("X"), (0,) * len(axes))


def settle(path: Path | str, shape: Sequence[int], stated: str, answers: Answers) -> Layout:
    """The layout of an array whose file gives the letters `stated`, with `?` where it is silent.

    Raises `Ambiguous` if neither the file nor the answers say where the bands are, or which of
    several planes is wanted.
    """
    is_open = any(a not in "CYX" and n > 1 for a, n in zip(stated, shape, strict=True))
    axes = _checked(path, answers.axes, shape) if answers.axes and is_open else stated
    if "Y" not in axes or "X" not in axes:
        question = f"does not say which axis of its {sizes(shape)} array holds the bands."
        raise ask(path, question, _axis_choices(shape))
    others = [i for i, letter in enumerate(axes) if letter not in "CYX" and shape[i] > 1]
    if not others:
        return layout_of(axes)
    counts = [shape[i] for i in others]
    planes = math.prod(counts)
    if answers.plane is None or not 1 <= answers.plane <= planes:
        raise _ask_plane(path, shape, axes, others)
    at = dict(zip(others, np.unravel_index(answers.plane - 1, counts), strict=True))
    return layout_of(axes)._replace(
        fixed=tuple(int(at.get(i, 0)) for i in range(len(axes))),
        notes=(f"Only plane {answers.plane} of {planes} is read.",),
    )


def _checked(path: Path | str, typed: str, shape: Sequence[int]) -> str:
    """Typed letters with one for each stored axis; axes of length 1 may be left out."""
    axes = "".join(filter(str.isalpha, typed.upper())).translate(str.maketrans("BS", "CC"))
    if len(axes) != len(shape) and len(axes) == sum(side > 1 for side in shape):
        axes = spread(axes, shape)
    if (
        len(axes) != len(shape)
        or axes.count("Y") != 1
        or axes.count("X") != 1
        or axes.count("C") > 1
    ):
        raise InputError(
            f"{path}: the axes {typed!r} do not fit its {sizes(shape)} array. Give one letter for "
            "each axis: C for the bands, Y for the rows, X for the columns, Z for any other."
        )
    return axes


def spread(letters: str, shape: Sequence[int]) -> str:
    """Give `letters` to the axes longer than 1, in order, and Z to the rest."""
    remaining = iter(letters)
    return "".join(next(remaining) if side > 1 else "Z" for side in shape)


def bands_at(position: int, shape: Sequence[int]) -> str:
    """Letters with the bands at the `position`-th axis longer than 1, and the image last."""
    others = "Z" * (sum(side > 1 for side in shape) - 3) + "YX"
    return spread(others[:position] + "C" + others[position:], shape)


def _axis_choices(shape: Sequence[int]) -> list[Choice]:
    last = sum(side > 1 for side in shape) - 1
    choices = []
    for position in (last, *range(last)):
        axes = bands_at(position, shape)
        bands, *image = layout_of(axes).arrange(shape)
        choices.append(Choice("axes", axes, f"{bands} bands of {sizes(image)}"))
    return choices


def _ask_plane(path: Path | str, shape: Sequence[int], axes: str, others: list[int]) -> InputError:
    planes = math.prod(shape[i] for i in others)
    what = " and ".join(f"{shape[i]} {_PLANE_NAMES.get(axes[i], 'planes')}" for i in others)
    choices = [Choice("plane", n + 1, f"plane {n + 1} alone") for n in range(min(planes, 1000))]
    if len(others) == 1 and layout_of(axes).arrange(shape)[0] == 1:
        letters = list(axes.replace("C", "Z"))
        letters[others[0]] = "C"
        choices.insert(0, Choice("axes", "".join(letters), f"the {planes} planes are bands"))
    return ask(path, f"holds {what}, which it does not mark as bands.", choices)


MOST_OPEN_FILES = 64
RESIDENT_BYTES = 256 * 2**20


class _Mappings:
    """The mappings that stay between reads. Letting them all go now and then gives back their
    pages and file handles, so neither grows with the size or the number of the files."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: WeakKeyDictionary[Raw, tuple[np.ndarray, set[int]]] = WeakKeyDictionary()
        self._resident = 0

    def get(self, array: "Raw", rows: range) -> np.ndarray:
        with self._lock:
            is_full = array not in self._kept and len(self._kept) >= MOST_OPEN_FILES
            if is_full or self._resident > RESIDENT_BYTES:
                self._kept.clear()
                self._resident = 0
            if array not in self._kept:
                self._kept[array] = array.map(), set()
            pixels, seen = self._kept[array]
            before = len(seen)
            seen.update(rows)
            self._resident += (len(seen) - before) * pixels.nbytes // pixels.shape[1]
        return pixels


_MAPPINGS = _Mappings()


class Raw(LazyArray):
    """An array of `shape`, in C order from `offset` on, seen as `(band, y, x)` through `layout`."""

    def __init__(
        self, path: Path, offset: int, dtype: Any, shape: Sequence[int], layout: Layout
    ) -> None:
        arranged = layout.arrange(shape)
        check_shape(path, arranged)
        interleaved = layout.band is not None and layout.band > max(layout.y, layout.x)
        plane = (1, arranged[2]) if layout.y < layout.x else (arranged[1], 1)
        super().__init__(path, arranged, dtype, (arranged[0] if interleaved else 1, *plane))
        self._path, self._offset, self._layout = path.absolute(), offset, layout
        self._stored_type, self._stored_shape = np.dtype(dtype), tuple(shape)
        self._end = offset + math.prod(shape) * self.dtype.itemsize
        check_length(path, self._end)

    def map(self) -> np.ndarray:
        with self._path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), self._end, access=mmap.ACCESS_READ)
        stored = np.ndarray(self._stored_shape, self._stored_type, memory, self._offset)
        return self._layout.view(stored)

    def _read(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        # Touching a mapped page past the end of a file that has shrunk would kill the process.
        check_length(self._path, self._end)
        is_whole = (len(rows), len(columns)) == self.shape[1:]
        pixels = self.map() if is_whole else _MAPPINGS.get(self, rows)
        return np.array(window(pixels, bands, rows, columns), self.dtype, order="K")
