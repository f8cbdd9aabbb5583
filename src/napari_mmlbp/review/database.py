"""The project's SQLite file: its tables, and transactions that happen whole or say why not."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from napari_mmlbp.errors import InputError
from napari_mmlbp.files import replacing

FILE_NAME = "project.sqlite"
FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"MLBP")

# A class or annotation exists from step `added` until step `removed`. Undo only moves `head`.
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
BEGIN;
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE cubes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, source TEXT NOT NULL,
    fingerprint TEXT NOT NULL, height INTEGER NOT NULL, width INTEGER NOT NULL,
    case_name TEXT, reviewed INTEGER NOT NULL DEFAULT 0, listed INTEGER NOT NULL DEFAULT 1);
CREATE TABLE steps (id INTEGER PRIMARY KEY, what TEXT NOT NULL, cube INTEGER, time TEXT NOT NULL);
CREATE TABLE head (step INTEGER NOT NULL);
CREATE TABLE classes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, position INTEGER NOT NULL, name TEXT NOT NULL,
    description TEXT NOT NULL, colour TEXT NOT NULL, severity INTEGER,
    added INTEGER NOT NULL, removed INTEGER);
CREATE TABLE annotations (
    id INTEGER PRIMARY KEY AUTOINCREMENT, cube INTEGER NOT NULL, position INTEGER NOT NULL,
    label TEXT NOT NULL, kind TEXT NOT NULL, model TEXT, confidence REAL,
    added INTEGER NOT NULL, removed INTEGER, geometry BLOB NOT NULL);
CREATE INDEX annotations_of_cube ON annotations (cube, position, added, removed);
CREATE INDEX annotations_added ON annotations (added);
CREATE INDEX annotations_removed ON annotations (removed);
CREATE TABLE models (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, time TEXT NOT NULL,
    summary TEXT NOT NULL, basis TEXT NOT NULL, live INTEGER NOT NULL, lesson TEXT NOT NULL);
INSERT INTO head VALUES (0);
COMMIT;
"""


class SaveError(InputError):
    """A change could not be written. The project is as it was before it."""


def create(folder: Path) -> None:
    try:
        with replacing(folder / FILE_NAME) as scratch, closing(sqlite3.connect(scratch)) as new:
            new.executescript(_SCHEMA)
    except (OSError, sqlite3.Error) as error:
        raise SaveError(f"No project can be made in {folder} ({error}).") from error


def _unless_busy(status: int, *_: int) -> None:
    """A backup has waited for the lock by now, and would otherwise go on trying for ever."""
    if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        raise InputError("The project is busy. Please try again.")


class Database:
    """One connection, shared by threads. A writer holds the project's lock until it closes."""

    def __init__(self, folder: Path, read_only: bool) -> None:
        self._folder = folder
        self.guard = threading.RLock()
        self._lock = FileLock(folder / "project.lock", thread_local=False)
        try:
            # Even a reader opens the file writable, so that it can roll back after a crash.
            self._connection = sqlite3.connect(
                folder / FILE_NAME, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise InputError(f"{folder}: the project cannot be opened ({error}).") from error
        try:
            self._check_format()
            if read_only:
                self._freeze()
            else:
                self._take_lock()
        except BaseException:
            self.close()
            raise

    def _check_format(self) -> None:
        if self.value("PRAGMA application_id") != _APPLICATION_ID:
            raise InputError(f"{self._folder}: {FILE_NAME} is not a napari-mmlbp project.")
        if self.value("PRAGMA user_version") > FORMAT:
            raise InputError(
                f"{self._folder}: the project was saved by a newer napari-mmlbp. Please update."
            )

    def _take_lock(self) -> None:
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"{self._folder.name} is open in another window. Close it there first."
            ) from None
        except OSError as error:
            raise InputError(
                f"{self._folder}: the project cannot be changed here ({error.strerror}). "
                "Copy it to a folder that you can write to."
            ) from error

    def rows(self, query: str, values: Sequence[Any] = ()) -> list[Any]:
        with self.guard:
            try:
                return self._connection.execute(query, values).fetchall()
            except sqlite3.DatabaseError as error:
                raise InputError(
                    f"{self._folder}: the project cannot be read ({error})."
                ) from error

    def value(self, query: str, values: Sequence[Any] = ()) -> Any:
        return self.rows(query, values)[0][0]

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """What the block writes is on the disk when it ends, or none of it is."""
        with self.guard:
            try:
                self._connection.execute("BEGIN IMMEDIATE")
                with self._connection:
                    yield self._connection
            except sqlite3.Error as error:
                raise SaveError(
                    f"The last change was NOT saved in {self._folder} ({error}). "
                    "Earlier work is safe. Free some disk space, or save the project elsewhere."
                ) from error

    def copy_to(self, folder: Path) -> None:
        with self.guard, closing(sqlite3.connect(folder / FILE_NAME)) as copy:
            self._connection.backup(copy, progress=_unless_busy)

    def _freeze(self) -> None:
        """Go on from a copy in memory: later edits by a window neither show nor wait for us."""
        frozen = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self._connection.backup(frozen, progress=_unless_busy)
        self._connection.close()
        self._connection = frozen
        frozen.execute("PRAGMA query_only = 1")

    def close(self) -> None:
        with self.guard:
            self._connection.close()
            self._lock.release()
