"""A damaged database gives an `InputError` or still works. Nothing else is called damage."""

import random
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest
from reviewing import label_tile, label_top

from napari_mmlbp.core.classes import TissueClass
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.project import label_tables
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.project.project import Project

STORED = Path(__file__).parent / "stored"
ROUNDS = 100
ODD_VALUES = [None, -1, 0, 3, 2**62, 0.5, "", " ", "x", "null", "[]", "{}", "[[1]]", b"", b"\xff\1"]
ODD_JSON = ["null", "-1", "1e999", '"x"', "[]", "{}", "[[]]", "true"]


def use_all_of(folder, read_only):
    with Project(folder, read_only=read_only) as project:
        labels = project.labels
        project.tile_counts(), project.stale_parts(), labels.used_names(), labels.class_for("BH")
        for version in project.versions:
            project.versions.places(version)
            project.versions.training_set(version).tile_set(project.cubes, project.folder, ())
        project.tiles()
        while not read_only and labels.redoable:
            labels.work_as(labels.redoable.reader)
            labels.redo()
        while not read_only and labels.undoable:
            labels.work_as(labels.undoable.reader)
            labels.undo()
            project.tile_counts()
        for entry in () if read_only else project.cubes:
            label_tile(project, entry.id, 0, "Ca")


def damage_bytes(file, chance):
    data = bytearray(file.read_bytes())
    if chance.random() < 0.1:
        del data[chance.randrange(len(data)) :]
    else:
        for at in chance.sample([i for i, byte in enumerate(data) if byte], chance.choice([1, 4])):
            data[at] = chance.choice([chance.randrange(256), data[at] ^ 1 << chance.randrange(8)])
    file.write_bytes(data)


def damage_a_cell(file, chance):
    with closing(sqlite3.connect(file)) as connection, connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        table = chance.choice(sorted(name for (name,) in tables))
        rows = connection.execute(f"SELECT rowid, * FROM {table}")
        row = chance.choice(rows.fetchall())
        column, old = chance.choice(list(zip(rows.description, row, strict=True))[1:])
        new = chance.choice(ODD_VALUES)
        if isinstance(old, str | bytes) and old and chance.random() < 0.7:
            at = chance.randrange(len(old))
            if isinstance(old, bytes):
                new = old[:at] + chance.randbytes(1) + old[at + 1 :]
            elif values := list(re.finditer(r'"[^"]*"|-?\d[\d.]*|null|true|false', old)):
                value = chance.choice(values)
                new = old[: value.start()] + chance.choice(ODD_JSON) + old[value.end() :]
        with suppress(sqlite3.IntegrityError):
            if chance.random() < 0.1:
                connection.execute(f"DELETE FROM {table} WHERE rowid = ?", row[:1])
            else:
                query = f"UPDATE {table} SET {column[0]} = ? WHERE rowid = ?"
                connection.execute(query, (new, row[0]))


@pytest.mark.parametrize("damage", [damage_bytes, damage_a_cell])
@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_damage_never_gives_a_raw_error(tmp_path, name, damage):
    folder = shutil.copytree(STORED / name, tmp_path / "p")
    use_all_of(folder, read_only=False)
    refused = 0
    for seed in range(ROUNDS):
        damage(
            shutil.copy(STORED / name / "project.sqlite", folder / "project.sqlite"),
            random.Random(seed),
        )
        try:
            use_all_of(folder, read_only=seed % 3 == 0)
        except InputError:
            refused += 1
    assert ROUNDS / 10 < refused < ROUNDS


@pytest.mark.parametrize(
    ("whole", "damaged"),
    [(b"(removed)", b'("emovd")'), (b"\x173#\x01\x7findex", b"\x163#\x01\x7findex")],
    ids=["a column turns into text", "the word index turns into a blob"],
)
def test_a_damaged_index_definition_is_refused_before_migrating(tmp_path, whole, damaged):
    file = shutil.copytree(STORED / "format-1", tmp_path / "p") / "project.sqlite"
    file.write_bytes(file.read_bytes().replace(whole, damaged))
    with pytest.raises(InputError, match="definition of annotations_removed"):
        Project(file.parent)


def test_a_changed_corner_is_noticed(project):
    label_top(project)
    project.close()
    with closing(sqlite3.connect(project.folder / "project.sqlite")) as connection, connection:
        (patch,) = connection.execute("SELECT patch FROM revisions").fetchone()
        connection.execute("UPDATE revisions SET patch = ?", (patch[:50] + b"\1" + patch[51:],))
    with Project(project.folder) as again, pytest.raises(InputError, match="damaged"):
        again.labels.annotations(1)


def test_a_mistake_in_our_own_sql_is_not_called_damage_or_a_full_disk(project, monkeypatch):
    label_top(project)
    project.close()
    with Project(project.folder) as again:
        monkeypatch.setattr(label_tables, "NOW", "no_such_column = ?1")
        for action in (lambda: again.labels.annotations(1), lambda: again.labels.add_classes("x")):
            with pytest.raises(sqlite3.OperationalError, match="no_such_column"):
                action()


def test_what_would_be_refused_on_reading_is_refused_on_writing(project):
    with pytest.raises(InputError, match="tile_size"):
        project.configure(tile_size="large")
    with pytest.raises(InputError, match="colour"):
        project.labels.set_classes([TissueClass("fat", colour="yellowish")])
    project.configure(tile_folder="caf\udce9")
    project.cubes.add_all(
        [ImageEntry(0, "a", ImageRef(project.folder / "caf\udce9/a.tif"), "", 9, 9)]
    )
    project.close()
    with Project(project.folder) as again:
        assert (again.tile_size, again.labels.names) == (32, ("BH", "IN", "Ca"))
        assert again.settings.tile_folder == again.cubes[3].source.path.parent.name == "caf\udce9"
