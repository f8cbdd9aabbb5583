"""An image's annotations as one immutable value, in which a small edit is cheap to follow."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import shapely
from numpy.typing import ArrayLike

from napari_mmlbp.core.annotations import Annotation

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

    def edited(
        self, replaced: Mapping[int, Annotation | None], added: Sequence[Annotation]
    ) -> "MarkSet":
        """A set with others at some indices, or none for None, and more at its end."""
        kept = {index: each for index, each in replaced.items() if each is not None}
        bounds = np.concatenate([self._bounds, bounds_of(added).T], axis=1)
        bounds[:, list(kept)] = bounds_of(list(kept.values())).T
        if ended := [index for index in replaced if index not in kept]:
            bounds = np.delete(bounds, ended, axis=1)
        new = MarkSet(spliced(self, replaced, added))
        new._bounds = bounds
        new._edit = self._token, Changes([self[n] for n in replaced], [*kept.values(), *added])
        return new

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
    items: Sequence[_Item], replaced: Mapping[int, _Item | None], added: Iterable[_Item]
) -> list[_Item]:
    """`items` with those at some indices replaced, or left out for None, and then `added`."""
    result = [*items, *added]
    for index in sorted(replaced, reverse=True):
        result[index : index + 1] = [] if (item := replaced[index]) is None else [item]
    return result
