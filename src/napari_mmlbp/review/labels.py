"""The classes and annotations of a project, with one undo history that survives a restart."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from datetime import datetime
from typing import NamedTuple

import shapely
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.classes import IGNORE, PALETTE, TissueClass, describe, usual_spelling
from napari_mmlbp.errors import InputError
from napari_mmlbp.review.annotations import Annotation, area_of
from napari_mmlbp.review.database import Database
from napari_mmlbp.review.overlaps import paint

_NOW = "added <= ?1 AND (removed IS NULL OR removed > ?1)"


class Step(NamedTuple):
    """One edit in the history: what it was, and the id of its cube if it had only one."""

    what: str
    cube: int | None


class Labels:
    """Every method that edits is one step, on the disk before it returns.

    Cubes are named by their id. A new annotation paints over older ones.
    """

    def __init__(self, database: Database, changed: Callable[[str], None]) -> None:
        self._database, self._changed = database, changed
        self._of_cube: dict[int, dict[int, Annotation]] = {}
        self._annotations: dict[int, tuple[Annotation, ...]] = {}
        self._read_head(None)

    def annotations(self, cube: int) -> tuple[Annotation, ...]:
        """A cube's annotations, oldest first. The same tuple comes back until they change."""
        if (known := self._annotations.get(cube)) is not None:
            return known
        with self._database.guard:
            before = self._of_cube.get(cube, {})
            rows = self._database.rows(
                f"SELECT id FROM annotations WHERE cube = ?2 AND {_NOW} ORDER BY position",
                (self._head, cube),
            )
            self._of_cube[cube] = {row: before.get(row) or self._read(row) for (row,) in rows}
            self._annotations[cube] = tuple(self._of_cube[cube].values())
            return self._annotations[cube]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.classes)

    def spelling(self, name: str) -> str:
        """The class that `name` stands for, whatever its capitals and spaces."""
        return {each.casefold(): each for each in (*self.names, IGNORE.name)}[
            _clean(name).casefold()
        ]

    def used_names(self) -> set[str]:
        """The classes that have an annotation."""
        query = f"SELECT DISTINCT label FROM annotations WHERE {_NOW}"
        return {label for (label,) in self._database.rows(query, (self._head,))} - {IGNORE.name}

    def class_for(self, name: str) -> TissueClass | None:
        """The project's class for a model's class name; None if it has none."""
        return {each.name.casefold(): each for each in self.classes}.get(_clean(name).casefold())

    def annotate(
        self, cube: int, new: Sequence[Annotation], what: str = "annotation"
    ) -> list[Annotation]:
        """Add annotations, and any class that they bring. Returns the older ones spared."""
        new = [replace(each, geometry=area_of(each.geometry)) for each in new]
        new = [each for each in new if not each.geometry.is_empty]
        if not new:
            return []
        classes = self._with_classes(each.label for each in new)
        spelling = {each.name.casefold(): each.name for each in (*classes, IGNORE)}
        new = [replace(each, label=spelling[_clean(each.label).casefold()]) for each in new]
        with self._step(what, cube) as connection:
            older = self.annotations(cube)
            rows = list(self._of_cube[cube])
            painting = paint(new, older, {each.name: each.severity for each in classes})
            self._write_classes(connection, classes)
            for index, region in painting.cuts.items():
                self._cut_one(connection, cube, rows[index], older[index], region)
            query = "SELECT coalesce(max(position), 0) FROM annotations WHERE cube = ?"
            last = self._database.value(query, (cube,))
            for position, each in enumerate(painting.added, last + 1):
                self._insert(connection, cube, position, each)
        return [older[index] for index in painting.kept]

    def erase(self, cube: int, region: BaseGeometry) -> None:
        """Rub out `region`. A tile's label goes whole when any of it is touched."""
        touched = self._under(cube, region).values()
        if touched:
            tiles = [each.geometry for each in touched if each.is_tile]
            with self._step("erasing", cube) as connection:
                self._cut(connection, cube, shapely.union_all([region, *tiles]))

    def set_classes(self, classes: Sequence[TissueClass]) -> None:
        """Replace the class list. Classes that have annotations stay in it."""
        classes = [replace(each, name=_clean(each.name)) for each in classes]
        names = {each.name.casefold() for each in classes}
        if len(names) < len(classes):
            raise InputError("Two classes cannot have the same name.")
        in_use = self.used_names()
        used = {each.name.casefold(): each for each in self.classes if each.name in in_use}
        wanted = [replace(each, name=used.get(each.name.casefold(), each).name) for each in classes]
        for name, each in used.items():
            if name not in names:
                wanted.append(_apart(each, wanted))
        if tuple(wanted) != self.classes:
            with self._step("change of classes", None) as connection:
                self._write_classes(connection, wanted)

    def add_classes(self, names: Iterable[str]) -> None:
        """Add those of `names` that are new, each in a free colour."""
        self.set_classes(self._with_classes(names))

    def rename(self, old: str, new: str) -> None:
        """Give a class another name. If a class has that name already, the two are merged."""
        new = _clean(new)
        others = [each for each in self.classes if each.name != old]
        same = [each.name for each in others if each.name.casefold() == new.casefold()]
        if new == old or old not in self.names:
            return
        renamed = [replace(each, name=new) if each.name == old else each for each in self.classes]
        with self._step(f"merge of {old}" if same else f"renaming of {old}", None) as connection:
            self._write_classes(connection, others if same else renamed)
            connection.execute(
                "INSERT INTO annotations (cube, position, label, kind, model, confidence, added, "
                "geometry) SELECT cube, position, ?3, kind, model, confidence, ?1 + 1, geometry "
                f"FROM annotations WHERE label = ?2 AND {_NOW}",
                (self._head, old, same[0] if same else new),
            )
            self._remove_labelled(connection, old)

    def delete_class(self, name: str) -> None:
        """Remove a class with its annotations."""
        with self._step(f"removal of {name}", None) as connection:
            self._write_classes(connection, [each for each in self.classes if each.name != name])
            self._remove_labelled(connection, name)

    def start_with(self, classes: Sequence[TissueClass]) -> None:
        """Set the classes of a project with no history, as something that cannot be undone."""
        with self._database.transaction() as connection:
            self._write_classes(connection, classes)
            connection.execute("DELETE FROM classes WHERE removed = 1")
            connection.execute("UPDATE classes SET added = 0")
        self._read_head(None)
        self._changed("labels")

    def undo(self) -> Step | None:
        """Take back the last step and return it; None if there is none."""
        return self._move(self.undoable, -1)

    def redo(self) -> Step | None:
        return self._move(self.redoable, +1)

    def _move(self, step: Step | None, by: int) -> Step | None:
        if step:
            with self._database.guard:
                with self._database.transaction() as connection:
                    connection.execute("UPDATE head SET step = step + ?", (by,))
                self._read_head(step.cube)
            self._changed("labels")
        return step

    @contextmanager
    def _step(self, what: str, cube: int | None) -> Iterator[sqlite3.Connection]:
        with self._database.guard:
            with self._database.transaction() as connection:
                head = (self._head,)
                for table in ("annotations", "classes"):
                    connection.execute(f"DELETE FROM {table} WHERE added > ?", head)
                    connection.execute(f"UPDATE {table} SET removed = NULL WHERE removed > ?", head)
                connection.execute("DELETE FROM steps WHERE id > ?", head)
                connection.execute(
                    "INSERT INTO steps VALUES (? + 1, ?, ?, ?)", (*head, what, cube, timestamp())
                )
                yield connection
                connection.execute("UPDATE head SET step = step + 1")
            self._read_head(cube)
        self._changed("labels")

    def _read_head(self, cube: int | None) -> None:
        """Catch up with the database after a step that touched `cube`, or all cubes."""
        rows = self._database.rows
        self._head: int = self._database.value("SELECT step FROM head")
        self.classes: tuple[TissueClass, ...] = tuple(
            TissueClass(*row)
            for row in rows(
                "SELECT name, description, colour, severity FROM classes "
                f"WHERE {_NOW} ORDER BY position",
                (self._head,),
            )
        )
        query = "SELECT id - ?1, what, cube FROM steps WHERE id IN (?1, ?1 + 1)"
        steps = {offset: Step(*step) for offset, *step in rows(query, (self._head,))}
        self.undoable: Step | None = steps.get(0)
        self.redoable: Step | None = steps.get(1)
        self._annotations = {
            other: known for other, known in self._annotations.items() if cube not in (other, None)
        }

    def _read(self, row: int) -> Annotation:
        query = "SELECT geometry, label, kind, model, confidence FROM annotations WHERE id = ?"
        geometry, *rest = self._database.rows(query, (row,))[0]
        return Annotation(shapely.from_wkb(geometry), *rest)

    def _insert(
        self, connection: sqlite3.Connection, cube: int, position: int, new: Annotation
    ) -> None:
        values = (new.label, new.kind, new.model, new.confidence, self._head + 1, new.geometry.wkb)
        connection.execute(
            "INSERT INTO annotations (cube, position, label, kind, model, confidence, added, "
            "geometry) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (cube, position, *values),
        )

    def _under(self, cube: int, region: BaseGeometry) -> dict[int, Annotation]:
        """The annotations that share some area with `region`, by row."""
        with self._database.guard:
            geometries = [each.geometry for each in self.annotations(cube)]
            near = zip(
                self._of_cube[cube].items(), shapely.intersects(region, geometries), strict=True
            )
            return {
                row: each for (row, each), hit in near if hit and not region.touches(each.geometry)
            }

    def _cut(self, connection: sqlite3.Connection, cube: int, region: BaseGeometry) -> None:
        for row, old in self._under(cube, region).items():
            self._cut_one(connection, cube, row, old, region)

    def _cut_one(
        self,
        connection: sqlite3.Connection,
        cube: int,
        row: int,
        old: Annotation,
        region: BaseGeometry,
    ) -> None:
        connection.execute("UPDATE annotations SET removed = ? WHERE id = ?", (self._head + 1, row))
        rest = area_of(old.geometry.difference(region))
        if not rest.is_empty:
            position = self._database.value("SELECT position FROM annotations WHERE id = ?", (row,))
            self._insert(connection, cube, position, replace(old, geometry=rest))

    def _remove_labelled(self, connection: sqlite3.Connection, name: str) -> None:
        query = f"UPDATE annotations SET removed = ?1 + 1 WHERE label = ?2 AND {_NOW}"
        connection.execute(query, (self._head, name))

    def _write_classes(self, connection: sqlite3.Connection, new: Sequence[TissueClass]) -> None:
        if tuple(new) != self.classes:
            connection.execute(f"UPDATE classes SET removed = ?1 + 1 WHERE {_NOW}", (self._head,))
            connection.executemany(
                "INSERT INTO classes (position, name, description, colour, severity, added) "
                "VALUES (?, ?, ?, ?, ?, ?)",
                [(position, *astuple(each), self._head + 1) for position, each in enumerate(new)],
            )

    def _with_classes(self, names: Iterable[str]) -> list[TissueClass]:
        classes = list(self.classes)
        for name in dict.fromkeys(map(_clean, names)):
            if name.casefold() not in {each.name.casefold() for each in (*classes, IGNORE)}:
                (new,) = describe([usual_spelling(name)])
                classes.append(_apart(new, classes))
        return classes


def timestamp() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def _clean(name: str) -> str:
    if not (cleaned := " ".join(name.split())):
        raise InputError("A class needs a name.")
    return cleaned


def _apart(new: TissueClass, others: Sequence[TissueClass]) -> TissueClass:
    """`new`, in another colour if one of `others` has its own."""
    taken = [each.colour for each in others]
    return replace(new, colour=min(PALETTE, key=taken.count)) if new.colour in taken else new
