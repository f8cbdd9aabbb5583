"""Which stored axis holds the bands, the rows and the columns."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_mmlbp.errors import InputError
from napari_mmlbp.formats.questions import Answers, Choice, ask, sizes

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
