"""The classes and annotations of a project, with one undo history that survives a restart."""

import hashlib
import sqlite3
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from itertools import accumulate
from operator import xor
from typing import NamedTuple

import shapely
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.core.annotations import Annotation, paint, under, without
from napari_mmlbp.core.classes import IGNORE, TissueClass
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.geometry import area_of
from napari_mmlbp.project import label_tables as tables
from napari_mmlbp.project.classes import IGNORE_ID, ClassList, clean_name
from napari_mmlbp.project.database import NOW, Database
from napari_mmlbp.project.label_tables import Mark
from napari_mmlbp.project.readers import reader_name, with_consensus


class Step(NamedTuple):
    """One edit in the history: what it was, its cube's id if it had only one, and who made it."""

    what: str
    cube: int | None
    reader: str | None = None


class MarkHistory(NamedTuple):
    """What one reader's marks on one image have been."""

    states: list[int]
    """A hash of their ids, classes, shapes and comments: 0 at first, and then after each edit."""
    marks: set[tuple[str, str]]
    """Each mark's id, with each class id that it ever had."""


class _Head(NamedTuple):
    """Where the history stands."""

    step: int
    classes: ClassList
    used: frozenset[int]
    """The ids of the classes that have an annotation."""
    undoable: Step | None
    redoable: Step | None
    readers: tuple[str | None, ...]


class _Edit(NamedTuple):
    """A step that is being written."""

    connection: sqlite3.Connection
    step: int


class _CubeMarks(NamedTuple):
    marks: tuple[Mark, ...] = ()
    annotations: tuple[Annotation, ...] = ()
    """Those that count."""
    view: tuple[str | None] | None = None
    """The one reader whose marks count, or None for everyone's."""


class LabelList:
    """A project's classes and annotations at one step of its history. Images go by their id."""

    def __init__(self, head: _Head, marks: dict[int, _CubeMarks]) -> None:
        self._head, self._current = head, marks

    @property
    def class_list(self) -> ClassList:
        """The classes with their ids and former names."""
        return self._head.classes

    @property
    def classes(self) -> tuple[TissueClass, ...]:
        """The classes in their order. Ignore is never among them."""
        return self.class_list.classes

    @property
    def names(self) -> tuple[str, ...]:
        """The names of `classes`."""
        return tuple(each.name for each in self.classes)

    @property
    def undoable(self) -> Step | None:
        """The step that `undo` would take back."""
        return self._head.undoable

    @property
    def redoable(self) -> Step | None:
        """The step that `redo` would repeat."""
        return self._head.redoable

    @property
    def readers(self) -> tuple[str | None, ...]:
        """Everyone who has a mark, in the order in which they began. None gave no name."""
        return self._head.readers

    def annotations(self, cube: int) -> tuple[Annotation, ...]:
        """A cube's annotations that count, oldest first; the same tuple until they change.

        They are every reader's, with the consensus laid over them, unless the reader at work sees
        only their own.
        """
        return self._of_cube(cube).annotations

    def marks(self, cube: int) -> tuple[Mark, ...]:
        """The annotations as stored, with their ids: those that the reader at work may see."""
        marks, _, view = self._of_cube(cube)
        return tuple(m for m in marks if (m.annotation.reader,) == view) if view else marks

    def all_marks(self, cube: int) -> tuple[Mark, ...]:
        """Every reader's `marks`, even while one works blind."""
        return self._of_cube(cube).marks

    def made_by(self, reader: str | None, cube: int) -> list[Annotation]:
        """One reader's annotations on a cube, oldest first."""
        return [m.annotation for m in self.all_marks(cube) if m.annotation.reader == reader]

    def spelling(self, name: str) -> str:
        """The class that `name` stands for, whatever its capitals and spaces."""
        return self.class_list[name].tissue.name

    def class_for(self, name: str) -> TissueClass | None:
        """The project's class for a class of a model.

        Parameters
        ----------
        name : str
            The model's name for it. Capitals do not count.

        Returns
        -------
        TissueClass or None
            The class of that name, which may be `IGNORE`; or else the one that it was renamed to
            or merged into; or else None.
        """
        found = self.class_list.successor(name)
        return found.tissue if found else None

    def used_names(self) -> set[str]:
        """The classes that have an annotation, Ignore apart."""
        return {each.tissue.name for each in self.class_list.members if each.id in self._head.used}

    def _of_cube(self, cube: int) -> _CubeMarks:
        return self._current[cube]


class Labels(LabelList):
    """The labels, with their edits. Each edit is one step, on the disk before it returns.

    `edited` is called after each.

    Attributes
    ----------
    reader : str or None
        Who is at work. An edit changes no other reader's marks.
    """

    def __init__(self, database: Database, edited: Callable[[], None]) -> None:
        self._database, self._edited = database, edited
        self.reader: str | None = None
        self._alone = False
        super().__init__(self._read_head(), {})
        self._frozen = LabelList(self._head, {})
        self._last_read: dict[int, _CubeMarks] = {}  # also outdated ones, for their objects
        self._written: list[Mark] = []  # by the step under way, so that none is read back

    def frozen(self, cubes: Iterable[int]) -> LabelList:
        """The labels of these images as they are now; the same object until they change."""
        cubes = set(cubes)
        if self._frozen._head is not self._head or not cubes <= self._frozen._current.keys():
            self._frozen = LabelList(self._head, {cube: self._of_cube(cube) for cube in cubes})
        return self._frozen

    def work_as(self, reader: str | None, *, alone: bool = False) -> None:
        """Set `reader`, and whether only their marks count. `Project.configure` also stores it."""
        with self._database.guard:
            before, self.reader, self._alone = self._view, reader, alone
            if self._view != before:
                self._head, self._current = self._head._replace(), {}

    @contextmanager
    def on_behalf_of(self, reader: str | None) -> Iterator[None]:
        """Make the block's edits those of `reader`."""
        usual, alone = self.reader, self._alone
        self.work_as(reader, alone=alone)
        try:
            yield
        finally:
            self.work_as(usual, alone=alone)

    @property
    def _view(self) -> tuple[str | None] | None:
        return (self.reader,) if self._alone else None

    def annotate(
        self, cube: int, new: Sequence[Annotation], what: str = "annotation"
    ) -> list[Annotation]:
        """Add annotations, and any class that they bring. `paint` settles overlaps.

        Parameters
        ----------
        cube : int
        new : sequence of Annotation
            The label "Ignore" is valid in every project. One without a reader gets `reader`.
        what : str
            What to call the step in the history.

        Returns
        -------
        list of Annotation
            The older annotations that stay although a new outline was drawn around them.
        """
        return self.annotate_images({cube: new}, what)

    def annotate_images(
        self, new: Mapping[int, Sequence[Annotation]], what: str = "annotation"
    ) -> list[Annotation]:
        """`annotate` for several cubes, by id, as one step."""
        new = {cube: ready for cube, given in new.items() if (ready := self._prepared(given))}
        kept: list[Annotation] = []
        if new:
            with self._step(what, next(iter(new)) if len(new) == 1 else None) as edit:
                classes = self.class_list.including(a.label for each in new.values() for a in each)
                older = {cube: self.all_marks(cube) for cube in new}
                self._write_classes(edit, classes)
                for cube, annotations in new.items():
                    kept += self._paint(edit, cube, annotations, older[cube], classes)
        return kept

    def _prepared(self, new: Sequence[Annotation]) -> list[Annotation]:
        new = [
            replace(a, geometry=area_of(a.geometry), reader=a.reader or self.reader) for a in new
        ]
        return [self._with_present_name(each) for each in new if not each.geometry.is_empty]

    def _paint(
        self,
        edit: _Edit,
        cube: int,
        new: Sequence[Annotation],
        marks: Sequence[Mark],
        classes: ClassList,
    ) -> list[Annotation]:
        new = [replace(each, label=classes[each.label].tissue.name) for each in new]
        older = [each.annotation for each in marks]
        painting = paint(new, older, {each.name: each.severity for each in classes.classes})
        added = list(painting.added)
        for index, region in painting.cuts.items():
            gone = older[index]
            if not self._cut(edit, marks[index], region) and gone.comment:
                # The comment is on the place, so it passes to the mark that took it.
                heir = next(
                    i for i in under(added, gone.geometry) if added[i].reader == gone.reader
                )
                added[heir] = replace(added[heir], comment=_joined(gone, added[heir]))
        for each in added:
            class_id = classes[each.label].id
            self._written.append(tables.add_mark(*edit, cube, uuid.uuid4().hex, class_id, each))
        return [older[index] for index in painting.kept]

    def put_marks(
        self,
        new: Mapping[int, Sequence[Mark]],
        old: Iterable[Mark],
        classes: ClassList,
        what: str,
    ) -> None:
        """As one step: end the `old` marks, and store another project's by cube, with their ids.

        `classes` becomes the class list, and must hold each mark's class.
        """
        with self._step(what, None) as edit:
            self._write_classes(edit, classes)
            for mark in old:
                tables.remove_mark(*edit, mark)
            for cube, marks in new.items():
                for mark in marks:
                    tables.add_mark(*edit, cube, mark.id, mark.class_id, mark.annotation)

    def history(self, cube: int, reader: str | None, class_ids: Mapping[str, str]) -> MarkHistory:
        """What a reader's marks on a cube have been, with class ids translated by `class_ids`."""
        rows = self._database.rows(
            "SELECT id, class, added, removed, comment, substr(patch, 1, 4) FROM annotations "
            "CROSS JOIN revisions ON annotation = annotations.number "
            "WHERE cube = ? AND reader IS ? AND added <= ? ORDER BY added",
            (cube, reader, self._head.step),
        )
        checksums: dict[str, bytes] = {}
        changes: defaultdict[int, int] = defaultdict(int)
        ever = set()
        for mark_id, class_id, added, removed, comment, checksum in rows:
            ever.add(mark := (mark_id, class_ids.get(class_id, class_id)))
            checksums[mark_id] = checksum or checksums[mark_id]
            content = hashlib.sha256(repr((mark, comment, checksums[mark_id])).encode())
            for step in (added, removed):
                if step is not None and step <= self._head.step:
                    changes[step] ^= int.from_bytes(content.digest())
        states = accumulate((changes[step] for step in sorted(changes)), xor, initial=0)
        return MarkHistory(list(states), ever)

    def rename_reader(self, old: str | None, new: str) -> None:
        """Give a reader a name that no other has, throughout the history."""
        if self._database.rows("SELECT 1 FROM annotations WHERE reader = ? LIMIT 1", (new,)):
            raise InputError(f"Another reader is called {new} already.")
        with self._changing(None) as connection:
            for table in ("annotations", "steps"):
                connection.execute(f"UPDATE {table} SET reader = ? WHERE reader IS ?", (new, old))
            self._last_read = {}

    def erase(self, cube: int, region: BaseGeometry) -> None:
        """Rub `region` out of the reader's marks. A tile's label goes whole if it is touched."""
        own = [each for each in self.marks(cube) if each.annotation.reader == self.reader]
        annotations = [each.annotation for each in own]
        if touched := [annotations[index] for index in under(annotations, region)]:
            wider = shapely.union_all([region, *(a.geometry for a in touched if a.is_tile)])
            with self._step("erasing", cube) as edit:
                for index in under(annotations, wider):
                    self._cut(edit, own[index], wider)

    def set_comment(self, cube: int, mark_id: str, comment: str) -> None:
        """Change the comment of the one of `marks` that has this id, if it is the reader's."""
        mark = {each.id: each for each in self.marks(cube)}[mark_id]
        if (owner := mark.annotation.reader) != self.reader:
            raise InputError(f"Only {reader_name(owner)} can change the comment on that mark.")
        if comment != mark.annotation.comment:
            with self._step("comment", cube) as edit:
                new = replace(mark.annotation, comment=comment)
                self._written.append(tables.revise_mark(*edit, mark, mark.class_id, new))

    def set_classes(self, classes: Sequence[TissueClass]) -> None:
        """Replace the class list. Classes that have annotations stay in it, spelled as before."""
        used = {name.casefold(): name for name in self.used_names()}
        wanted = self.class_list.replaced_by(
            [replace(c, name=used.get(clean_name(c.name).casefold(), c.name)) for c in classes]
        )
        for each in self.class_list.members:
            if each.tissue.name.casefold() in used and wanted.get(each.tissue.name) is None:
                wanted = wanted.followed_by(each)
        if wanted != self.class_list:
            with self._step("change of classes", None) as edit:
                self._write_classes(edit, wanted)

    def add_classes(self, names: Iterable[str]) -> None:
        """Add those of `names` that are new, each in a free colour."""
        self.set_classes(self.class_list.including(names).classes)

    def rename(self, old: str, new: str) -> None:
        """Give a class another name. If a class has that name already, the two are merged."""
        self._refuse_ignore(old, new)
        if clean_name(new) == old or old not in self.names:
            return
        classes = self.class_list.renamed(old, new)
        source, target = self.class_list[old].id, classes[new].id
        what = f"renaming of {old}" if source == target else f"merge of {old}"
        if source != target:
            self._refuse_others_marks(old, "merged")
        with self._step(what, None) as edit:
            self._write_classes(edit, classes)
            if source != target:
                tables.move_marks(*edit, source, target)

    def delete_class(self, name: str) -> None:
        """Remove a class with its annotations."""
        self._refuse_ignore(name)
        if name in self.names:
            self._refuse_others_marks(name, "deleted")
            with self._step(f"removal of {name}", None) as edit:
                self._write_classes(edit, self.class_list.without(name))
                tables.move_marks(*edit, self.class_list[name].id, None)

    def start_with(self, classes: Sequence[TissueClass]) -> None:
        """Set the classes; in a project with no history, as something that cannot be undone."""
        if self.undoable or self.redoable:
            self.set_classes(classes)
            return
        with self._changing(None) as connection:
            connection.execute("DELETE FROM classes")
            tables.write_classes(connection, 0, self.class_list.replaced_by(classes))

    def undo(self) -> Step | None:
        """Take back the last step and return it; None if there is none.

        Raises
        ------
        InputError
            If the step is another reader's.
        """
        return self._move(self.undoable, -1)

    def redo(self) -> Step | None:
        """Repeat the step last undone and return it; None if there is none."""
        return self._move(self.redoable, +1)

    def _move(self, step: Step | None, by: int) -> Step | None:
        if step:
            if step.reader != self.reader:
                verb = "undo" if by < 0 else "redo"
                raise InputError(f"Only {reader_name(step.reader)} can {verb} their own edit.")
            with self._changing(step.cube) as connection:
                connection.execute("UPDATE head SET step = step + ?", (by,))
        return step

    @contextmanager
    def _step(self, what: str, cube: int | None) -> Iterator[_Edit]:
        """Yield the connection and the number of a new step, which ends all that can be redone."""
        with self._changing(cube) as connection:
            number = self._head.step + 1
            tables.forget_steps_after(connection, self._head.step)
            connection.execute(
                "INSERT INTO steps VALUES (?, ?, ?, ?, ?)",
                (number, what, cube, timestamp(), self.reader),
            )
            yield _Edit(connection, number)
            connection.execute("UPDATE head SET step = ?", (number,))

    @contextmanager
    def _changing(self, cube: int | None) -> Iterator[sqlite3.Connection]:
        """A transaction that touches `cube`, or all cubes. Memory follows once it is committed."""
        with self._database.guard:
            self._written = []
            with self._database.transaction() as connection:
                yield connection
                head = self._read_head()
            self._head = head
            self._current = {
                other: known for other, known in self._current.items() if cube not in (other, None)
            }
            if cube is not None and self._written:
                self._refresh(cube, self._written)
        self._edited()

    def _read_head(self) -> _Head:
        head = self._database.value("SELECT step FROM head")
        query = "SELECT id - ?1, what, cube, reader FROM steps WHERE id IN (?1, ?1 + 1)"
        steps = {offset: Step(*step) for offset, *step in self._database.rows(query, (head,))}
        classes = tables.read_classes(self._database, head)
        rows = self._database.rows(
            "SELECT DISTINCT class, reader FROM annotations CROSS JOIN revisions "
            f"ON annotation = annotations.number WHERE {NOW} ORDER BY annotations.number",
            (head,),
        )
        used, readers = frozenset(row[0] for row in rows), dict.fromkeys(row[1] for row in rows)
        return _Head(head, classes, used, steps.get(0), steps.get(1), tuple(readers))

    def _of_cube(self, cube: int) -> _CubeMarks:
        if (known := self._current.get(cube)) is not None:
            return known
        with self._database.guard:
            return self._refresh(cube)

    def _refresh(self, cube: int, written: Sequence[Mark] = ()) -> _CubeMarks:
        before = self._last_read.get(cube, _CubeMarks())
        marks = tables.read_marks(
            self._database, self._head.step, cube, self.class_list, (*before.marks, *written)
        )
        found = before
        if (marks, self._view) != (before.marks, before.view):
            stored = [each.annotation for each in marks]
            own = tuple(each for each in stored if each.reader == self.reader)
            new = own if self._alone else with_consensus(stored)
            counting = before.annotations if new == before.annotations else new
            found = _CubeMarks(marks, counting, self._view)
        self._current[cube] = self._last_read[cube] = found
        return found

    def _write_classes(self, edit: _Edit, new: ClassList) -> None:
        if new != self.class_list:
            tables.write_classes(*edit, new)

    def _cut(self, edit: _Edit, mark: Mark, region: BaseGeometry) -> bool:
        """Take `region` out of a mark, and say whether any of the mark is left."""
        rest = replace(mark.annotation, geometry=without(mark.annotation.geometry, region))
        if rest.geometry.is_empty:
            tables.remove_mark(*edit, mark)
        else:
            self._written.append(tables.revise_mark(*edit, mark, mark.class_id, rest))
        return not rest.geometry.is_empty

    def _with_present_name(self, new: Annotation) -> Annotation:
        """An accepted grade bears the model's name for a class, which may have been renamed."""
        own = self.class_for(new.label) if new.kind == "accepted" else None
        return replace(new, label=own.name) if own else new

    def _refuse_others_marks(self, name: str, verb: str) -> None:
        others = self._database.rows(
            "SELECT reader FROM revisions JOIN annotations ON annotation = annotations.number "
            f"WHERE class = ?2 AND reader IS NOT ?3 AND {NOW} LIMIT 1",
            (self._head.step, self.class_list[name].id, self.reader),
        )
        if others:
            raise InputError(f"{name} cannot be {verb}: {reader_name(others[0][0])} has used it.")

    def _refuse_ignore(self, *names: str) -> None:
        if any((known := self.class_list.get(name)) and known.id == IGNORE_ID for name in names):
            raise InputError(f"{IGNORE.name} is built in: it cannot be renamed, merged or deleted.")


def _joined(*annotations: Annotation) -> str:
    return "; ".join(dict.fromkeys(each.comment for each in annotations if each.comment))


def timestamp() -> str:
    """The present time with its zone, to the second."""
    return datetime.now().astimezone().isoformat(timespec="seconds")
