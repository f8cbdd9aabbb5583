"""The classes and annotations of a project, with one undo history that survives a restart."""

import sqlite3
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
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


class Step(NamedTuple):
    """One edit in the history: what it was, and its cube's id and reader if it had only one."""

    what: str
    cube: int | None
    reader: str | None = None


class _Head(NamedTuple):
    """Where the history stands."""

    step: int
    classes: ClassList
    used: frozenset[int]
    """The ids of the classes that have an annotation."""
    undoable: Step | None
    redoable: Step | None


class _Edit(NamedTuple):
    """A step that is being written."""

    connection: sqlite3.Connection
    step: int


class _CubeMarks(NamedTuple):
    marks: tuple[Mark, ...] = ()
    annotations: tuple[Annotation, ...] = ()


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

    def annotations(self, cube: int) -> tuple[Annotation, ...]:
        """A cube's annotations, oldest first. The same tuple comes back until they change."""
        return self._of_cube(cube).annotations

    def marks(self, cube: int) -> tuple[Mark, ...]:
        """`annotations`, each with its own id and that of its class."""
        return self._of_cube(cube).marks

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
    """

    def __init__(self, database: Database, edited: Callable[[], None]) -> None:
        self._database, self._edited = database, edited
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

    def annotate(
        self, cube: int, new: Sequence[Annotation], what: str = "annotation"
    ) -> list[Annotation]:
        """Add annotations, and any class that they bring. `overlaps.paint` settles overlaps.

        Parameters
        ----------
        cube : int
        new : sequence of Annotation
            The label "Ignore" is valid in every project.
        what : str
            What to call the step in the history.

        Returns
        -------
        list of Annotation
            The older annotations that stay although a new outline was drawn around them.
        """
        new = [replace(each, geometry=area_of(each.geometry)) for each in new]
        new = [self._with_present_name(each) for each in new if not each.geometry.is_empty]
        if not new:
            return []
        readers = {each.reader for each in new}
        with self._step(Step(what, cube, readers.pop() if len(readers) == 1 else None)) as edit:
            classes = self.class_list.including(each.label for each in new)
            new = [replace(each, label=classes[each.label].tissue.name) for each in new]
            marks, older = self._of_cube(cube)
            painting = paint(new, older, {each.name: each.severity for each in classes.classes})
            self._write_classes(edit, classes)
            for index, region in painting.cuts.items():
                self._cut(edit, marks[index], region)
            for each in painting.added:
                class_id = classes[each.label].id
                self._written.append(tables.add_mark(*edit, cube, uuid.uuid4().hex, class_id, each))
        return [older[index] for index in painting.kept]

    def erase(self, cube: int, region: BaseGeometry, reader: str | None = None) -> None:
        """Rub `region` out of one reader's marks. A tile's label goes whole if it is touched."""
        own = [each for each in self.marks(cube) if each.annotation.reader == reader]
        annotations = [each.annotation for each in own]
        if touched := [annotations[index] for index in under(annotations, region)]:
            wider = shapely.union_all([region, *(a.geometry for a in touched if a.is_tile)])
            with self._step(Step("erasing", cube, reader)) as edit:
                for index in under(annotations, wider):
                    self._cut(edit, own[index], wider)

    def set_comment(self, cube: int, mark_id: str, comment: str) -> None:
        """Change the comment of the one of `marks` that has this id."""
        mark = {each.id: each for each in self.marks(cube)}[mark_id]
        if comment != mark.annotation.comment:
            with self._step(Step("comment", cube, mark.annotation.reader)) as edit:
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
            with self._step(Step("change of classes", None)) as edit:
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
        with self._step(Step(what, None)) as edit:
            self._write_classes(edit, classes)
            if source != target:
                tables.move_marks(*edit, source, target)

    def delete_class(self, name: str) -> None:
        """Remove a class with its annotations."""
        self._refuse_ignore(name)
        if name in self.names:
            with self._step(Step(f"removal of {name}", None)) as edit:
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
        """Take back the last step and return it; None if there is none."""
        return self._move(self.undoable, -1)

    def redo(self) -> Step | None:
        """Repeat the step last undone and return it; None if there is none."""
        return self._move(self.redoable, +1)

    def _move(self, step: Step | None, by: int) -> Step | None:
        if step:
            with self._changing(step.cube) as connection:
                connection.execute("UPDATE head SET step = step + ?", (by,))
        return step

    @contextmanager
    def _step(self, step: Step) -> Iterator[_Edit]:
        """Yield the connection and the number of a new step, which ends all that can be redone."""
        with self._changing(step.cube) as connection:
            number = self._head.step + 1
            tables.forget_steps_after(connection, self._head.step)
            connection.execute(
                "INSERT INTO steps VALUES (?, ?, ?, ?, ?)",
                (number, step.what, step.cube, timestamp(), step.reader),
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
        rows = self._database.rows(f"SELECT DISTINCT class FROM revisions WHERE {NOW}", (head,))
        return _Head(head, classes, frozenset(row[0] for row in rows), steps.get(0), steps.get(1))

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
        annotations = tuple(each.annotation for each in marks)
        found = before if annotations == before.annotations else _CubeMarks(marks, annotations)
        self._current[cube] = self._last_read[cube] = found
        return found

    def _write_classes(self, edit: _Edit, new: ClassList) -> None:
        if new != self.class_list:
            tables.write_classes(*edit, new)

    def _cut(self, edit: _Edit, mark: Mark, region: BaseGeometry) -> None:
        rest = replace(mark.annotation, geometry=without(mark.annotation.geometry, region))
        if rest.geometry.is_empty:
            tables.remove_mark(*edit, mark)
        else:
            self._written.append(tables.revise_mark(*edit, mark, mark.class_id, rest))

    def _with_present_name(self, new: Annotation) -> Annotation:
        """An accepted grade bears the model's name for a class, which may have been renamed."""
        own = self.class_for(new.label) if new.kind == "accepted" else None
        return replace(new, label=own.name) if own else new

    def _refuse_ignore(self, *names: str) -> None:
        if any((known := self.class_list.get(name)) and known.id == IGNORE_ID for name in names):
            raise InputError(f"{IGNORE.name} is built in: it cannot be renamed, merged or deleted.")


def timestamp() -> str:
    """The present time with its zone, to the second."""
    return datetime.now().astimezone().isoformat(timespec="seconds")
