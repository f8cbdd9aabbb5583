"""The grades of finished cubes, kept so that an interrupted run can go on."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from napari_mmlbp.batch.specimen import Specimen
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Grid
from napari_mmlbp.core.predictions import Grades
from napari_mmlbp.model.model import Model

FOLDER = ".resume"
_TABLE = """CREATE TABLE IF NOT EXISTS images (
    key TEXT PRIMARY KEY, height INT, width INT, size INT, overlap INT, shares BLOB, status BLOB,
    notes TEXT
)"""


class Journal:
    """Holds only whole cubes, under a key of all that decides their grades."""

    def __init__(self, database: sqlite3.Connection, model: Model, overlap: int) -> None:
        self._database, self._classes = database, model.classes
        self._run = f"{version('napari-mmlbp')} {model.id} {overlap} "

    def __contains__(self, specimen: Specimen) -> bool:
        query = "SELECT 1 FROM images WHERE key = ?"
        return bool(self._database.execute(query, [self._run + specimen.key]).fetchone())

    def add(self, graded: Iterable[tuple[Specimen, Grades]]) -> None:
        rows = [
            (
                self._run + specimen.key,
                *astuple(grades.grid),
                grades.probabilities.astype("<f8").tobytes(),
                grades.status.tobytes(),
                json.dumps(grades.notes),
            )
            for specimen, grades in graded
        ]
        with self._database:
            self._database.executemany("REPLACE INTO images VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def grades(self, specimen: Specimen) -> Grades:
        """Probabilities, status and notes; the members' votes are not kept."""
        query = "SELECT * FROM images WHERE key = ?"
        row = self._database.execute(query, [self._run + specimen.key]).fetchone()
        _, *grid, shares, status, notes = row
        grades = Grades.pending(Grid(*grid), self._classes, 0)
        grades.probabilities[:] = np.frombuffer(shares, "<f8").reshape(len(grades), -1)
        grades.status[:] = np.frombuffer(status, np.uint8)
        return replace(grades, notes=tuple(json.loads(notes)))


@contextmanager
def open_journal(out: Path, model: Model, overlap: int) -> Iterator[Journal]:
    """The journal in a run's folder, which no other run may use meanwhile."""
    folder = out / FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with (
            FileLock(folder / "lock", blocking=False),
            closing(sqlite3.connect(folder / "grades.sqlite")) as database,
        ):
            database.execute(_TABLE)
            yield Journal(database, model, overlap)
    except Timeout:
        raise InputError(f"{out}: another run is writing there. Give another folder.") from None
    except sqlite3.Error as error:
        raise InputError(
            f"{folder}: cannot keep the finished grades ({error}). "
            "If the disk is not full, delete this folder and run again."
        ) from error
