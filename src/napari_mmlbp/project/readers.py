"""The people who label a project, and how their marks add up to the labels that count."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import shapely

from napari_mmlbp.core.annotations import Annotation, without
from napari_mmlbp.core.classes import TissueClass
from napari_mmlbp.core.errors import InputError

CONSENSUS = "Consensus"
"""The reader of the marks that settle disagreements."""
UNNAMED = "Unnamed reader"
"""What to call the reader None, who made the marks from before anyone gave a name."""
MODEL = "model"
"""What stands for the model among the readers of a pair."""
_LONGEST_NAME = 80


def reader_name(reader: str | None) -> str:
    """What to call a reader in front of the user."""
    return UNNAMED if reader is None else reader


def find_reader(name: str, known: Iterable[str | None]) -> str | None:
    """The reader that a typed name stands for: one of `known`, whatever its capitals, or a new one.

    Raises
    ------
    InputError
        If the name is empty, too long, or that of the model.
    """
    name = " ".join(name.split())
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable() or name.casefold() == MODEL:
        raise InputError(
            f"A reader needs a name of 1 to {_LONGEST_NAME} letters, other than '{MODEL}'."
        )
    spellings = {reader_name(each).casefold(): each for each in (*known, CONSENSUS, None)}
    return spellings.get(name.casefold(), name)


def with_consensus(annotations: Sequence[Annotation]) -> tuple[Annotation, ...]:
    """All readers' marks, each less the regions where the consensus says otherwise."""
    settled = [each for each in annotations if each.reader == CONSENSUS]
    if not settled:
        return tuple(annotations)
    tree, counting = shapely.STRtree([each.geometry for each in settled]), []
    for each in annotations:
        near = [] if each.reader == CONSENSUS else tree.query(each.geometry, "intersects")
        if against := [settled[i].geometry for i in near if settled[i].label != each.label]:
            each = replace(each, geometry=without(each.geometry, shapely.union_all(against)))
        if not each.geometry.is_empty:
            counting.append(each)
    return tuple(counting)


@lru_cache(maxsize=4)
def without_rivals(
    annotations: tuple[Annotation, ...], classes: tuple[TissueClass, ...]
) -> tuple[Annotation, ...]:
    """Several readers' marks, cut so that each place counts once: as the most severe class."""
    severity = {each.name: each.severity for each in classes if each.severity is not None}
    ranked = sorted(annotations, key=lambda each: severity.get(each.label, -1))
    tree, rest = shapely.STRtree([each.geometry for each in ranked]), {}
    for rank, each in enumerate(ranked):
        near = tree.query(each.geometry, "intersects")
        if over := [
            ranked[i].geometry for i in near if i > rank and ranked[i].reader != each.reader
        ]:
            rest[each] = replace(each, geometry=without(each.geometry, shapely.union_all(over)))
    cut = (rest.get(each, each) for each in annotations)
    return tuple(each for each in cut if not each.geometry.is_empty)


def disputed_classes(annotations: Sequence[Annotation]) -> frozenset[str]:
    """The classes of which every mark lies largely under other readers' marks of another class."""
    if len({each.reader for each in annotations}) < 2:
        return frozenset()
    index = shapely.STRtree([each.geometry for each in annotations])

    def is_disputed(mark: Annotation) -> bool:
        near = (annotations[n] for n in index.query(mark.geometry))
        rivals = [o.geometry for o in near if o.reader != mark.reader and o.label != mark.label]
        return 2 * shapely.union_all(rivals).intersection(mark.geometry).area > mark.geometry.area

    agreed: set[str] = set()
    for mark in annotations:
        if mark.label not in agreed and not is_disputed(mark):
            agreed.add(mark.label)
    return frozenset(each.label for each in annotations) - agreed
