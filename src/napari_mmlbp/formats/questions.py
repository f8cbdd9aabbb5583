"""What a file can leave open, and the answers that settle it."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from napari_mmlbp.errors import InputError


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
