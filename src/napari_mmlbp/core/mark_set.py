"""An image's annotations as one immutable value, in which a small edit is cheap to follow."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple, TypeVar

import numpy as np
import shapely
from numpy.typing import ArrayLike

from napari_mmlbp.core.annotations import Annotation, CellLabels, label_cells
from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.geometry import bounding_box
from napari_mmlbp.core.grid import Box, Grid

_FEW_BOXES = 32  # comparing so many with every mark is quicker than building a tree

_Item = TypeVar("_Item")


class Changes(NamedTuple):
    """How one `MarkSet` differs from another. An edited mark is in both lists, as two objects."""

    gone: Sequence[Annotation]
    new: Sequence[Annotation]


class MarkSet(tuple[Annotation, ...]):
    """A tuple of annotations, oldest first, that finds them by place and knows its last edit."""

    _edit: tuple[object, Changes] | None = None
    """The `_token` of the set that this one was made from, and what changed."""

    @classmethod
    def of(cls, annotations: Iterable[Annotation]) -> "MarkSet":
        """`annotations` themselves, if they are a `MarkSet` already."""
        return annotations if isinstance(annotations, cls) else cls(annotations)

    @cached_property
    def _token(self) -> object:
        """Stands for this set, without keeping it in memory."""
        return object()

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.ascontiguousarray(bounds_of(self).T)

    def near(self, boxes: ArrayLike) -> list[int]:
        """The rising indices of the marks whose bounds meet any (left, top, right, bottom) row."""
        boxes, (left, top, right, bottom) = np.reshape(boxes, (-1, 4)), self._bounds
        if len(boxes) > _FEW_BOXES:
            tree = shapely.STRtree(shapely.box(*boxes.T))
            return np.unique(tree.query(shapely.box(*self._bounds))[0]).tolist()
        meets = np.zeros(len(self), bool)
        for x0, y0, x1, y1 in boxes:
            meets |= (left <= x1) & (right >= x0) & (top <= y1) & (bottom >= y0)
        return np.flatnonzero(meets).tolist()

    def around(self, boxes: ArrayLike) -> list[Annotation]:
        """The marks that `near` finds, oldest first."""
        return [self[index] for index in self.near(boxes)]

    @cached_property
    def checksum(self) -> int:
        """Of the classes and shapes of the marks that are not whole tiles, in any order."""
        return _checksum(self)

    def edited(
        self, dropped: Sequence[int], inserted: Sequence[tuple[int, Annotation]]
    ) -> "MarkSet":
        """The set after an edit. The arguments are those of `spliced`."""
        if not (dropped or inserted):
            return self
        gone, new = [self[index] for index in dropped], [each for _, each in inserted]
        result = MarkSet(spliced(self, dropped, inserted))
        if len(self) > len(gone) + len(new):
            places = np.array([index for index, _ in inserted], int)
            places -= np.searchsorted(sorted(dropped), places)
            bounds = np.delete(self._bounds, dropped, axis=1) if dropped else self._bounds
            result._bounds = np.insert(bounds, places, bounds_of(new).T, axis=1)
        result.checksum = self.checksum - _checksum(gone) + _checksum(new)
        result._edit = self._token, Changes(gone, new)
        return result

    def since(self, old: "MarkSet") -> Changes:
        """What differs from `old`. This takes no time if the set was `edited` from it."""
        if old is self:
            return Changes((), ())
        if self._edit and self._edit[0] is old._token:
            return self._edit[1]
        before, now = set(old), set(self)
        return Changes([a for a in old if a not in now], [a for a in self if a not in before])


def bounds_of(annotations: Sequence[Annotation]) -> np.ndarray:
    """`(annotation, 4)`: the left, top, right and bottom of each."""
    return shapely.bounds([each.geometry for each in annotations]).reshape(-1, 4)


def spliced(
    items: Sequence[_Item], dropped: Iterable[int], inserted: Sequence[tuple[int, _Item]]
) -> Iterator[_Item]:
    """`items` after an edit.

    Parameters
    ----------
    items : sequence
    dropped : iterable of int
        The indices of those to leave out.
    inserted : sequence of (int, item)
        New items in their order, each with the index of the old one that it goes before.
    """
    edits: list[tuple[int, list[_Item]]] = [(index, [item]) for index, item in inserted]
    edits += [(index, []) for index in dropped]
    pieces: list[Iterable[_Item]] = []
    rest, done = iter(items), 0
    for index, new in sorted(edits, key=lambda edit: edit[0]):
        pieces += [islice(rest, index - done), new or islice(rest, 1, 1)]  # the latter skips one
        done = index + (not new)
    return chain(*pieces, rest)


def relabel_cells(labels: CellLabels, old: MarkSet, marks: MarkSet, grid: Grid) -> CellLabels:
    """`label_cells(marks, grid)`, given the `labels` of `old`. It looks only where they differ."""
    gone, new = marks.since(old)
    if 2 * (len(gone) + len(new)) > len(marks):
        return label_cells(marks, grid)
    reached = [np.zeros(0, int)]
    for mark in (*gone, *new):
        if mark.label == IGNORE.name:  # It also acts on the cells whose windows it lies in.
            (y, x, height, width), far = bounding_box(mark.geometry), grid.size
            reached.append(grid.touching(Box(y - far, x - far, height + 2 * far, width + 2 * far)))
        else:
            reached.append(mark.cover(grid).cells)
    cells = np.unique(np.concatenate(reached))
    y, x, height, width = grid.windows(cells).T
    fresh = label_cells(marks.around(np.c_[x, y, x + width, y + height]), grid, cells)
    outdated = np.flatnonzero(np.isin(labels.cells, cells))
    kept = np.delete(labels.cells, outdated)
    places, before = np.searchsorted(kept, fresh.cells), np.searchsorted(labels.cells, fresh.cells)
    inserted = list(zip(before.tolist(), fresh.annotations, strict=True))
    names = tuple(dict.fromkeys((*labels.names, *fresh.names)))
    classes = np.array([names.index(name) for name in fresh.names], np.int16)[fresh.classes]
    return CellLabels(
        np.insert(kept, places, fresh.cells),
        tuple(spliced(labels.annotations, outdated.tolist(), inserted)),
        np.sort(np.r_[labels.conflicts[~np.isin(labels.conflicts, cells)], fresh.conflicts]),
        names,
        np.insert(np.delete(labels.classes, outdated), places, classes),
    )


def _checksum(marks: Iterable[Annotation]) -> int:
    return sum(each.digest for each in marks if not each.is_tile)
