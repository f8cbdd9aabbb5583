"""What a model says about tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from napari_mmlbp.tiles import Grid


class Status(IntEnum):
    """How far a tile's grade can be trusted."""

    PENDING = 0
    OK = 1
    UNCERTAIN = 2
    UNFAMILIAR = 3
    BACKGROUND = 4

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def meaning(self) -> str:
        """The status in words for a pathologist."""
        return (
            "Not graded yet.",
            "The model is confident.",
            "Uncertain: the model is not sure enough to rely on.",
            "Unfamiliar: unlike the tissue the model learned from, so do not rely on the grade.",
            "Background: too little tissue to grade.",
        )[self]


@dataclass(frozen=True, eq=False)
class Verdicts:
    """A model's answers, one row per tile."""

    classes: tuple[str, ...]
    probabilities: np.ndarray
    """`(tile, class)`; all zero for background and pending tiles."""
    status: np.ndarray
    """`(tile,)` of `Status` values."""
    votes: np.ndarray
    """`(tile, member, class)`: each member's own probabilities."""
    teaching: np.ndarray
    """`(tile,)`: the higher, the more a label here would teach the model; 0 for background."""

    def __len__(self) -> int:
        return len(self.status)

    @property
    def graded(self) -> np.ndarray:
        """True where a tile has a grade."""
        return (self.status != Status.PENDING) & (self.status != Status.BACKGROUND)

    @property
    def grade(self) -> np.ndarray:
        """The likeliest class as an index into `classes`; -1 where there is no grade."""
        return np.where(self.graded, self.probabilities.argmax(axis=1), -1)

    @property
    def labels(self) -> list[str]:
        """The likeliest class by name; empty where there is no grade."""
        return [self.classes[index] if index >= 0 else "" for index in self.grade]

    @property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(axis=1)


@dataclass(frozen=True, eq=False)
class Grades(Verdicts):
    """The verdicts on one cube: row i belongs to cell i of `grid`."""

    grid: Grid
    notes: tuple[str, ...] = ()
    """What the user should know of these grades, such as what the file's reader assumed."""

    @classmethod
    def pending(cls, grid: Grid, classes: Sequence[str], members: int) -> "Grades":
        """Grades with every cell still to be filled in."""
        cells = len(grid)
        return cls(
            tuple(classes),
            np.zeros((cells, len(classes))),
            np.full(cells, Status.PENDING, np.uint8),
            np.zeros((cells, members, len(classes)), np.float32),
            np.zeros(cells, np.float32),
            grid,
        )

    def of(self, cells: np.ndarray) -> Verdicts:
        """A copy of the verdicts on some cells."""
        arrays = self.probabilities, self.status, self.votes, self.teaching
        return Verdicts(self.classes, *(array[cells] for array in arrays))

    def fill(self, cells: np.ndarray | Sequence[int], verdicts: Verdicts) -> None:
        self.probabilities[cells] = verdicts.probabilities
        self.votes[cells] = verdicts.votes
        self.teaching[cells] = verdicts.teaching
        self.status[cells] = verdicts.status
