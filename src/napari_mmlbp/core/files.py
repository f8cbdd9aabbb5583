"""Writing files so that nothing unfinished looks finished and users' text stays text."""

import csv
import errno
import os
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# What a system answers where a folder cannot be synced at all, as on some network drives.
_CANNOT_SYNC = (errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOTSUP, errno.EPERM)


def user_folder() -> Path:
    """Where unnamed projects and downloads live: `MMLBP_HOME`, or the system's place for them."""
    return Path(os.environ.get("MMLBP_HOME") or platformdirs.user_data_path("napari-mmlbp", False))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place once the block has succeeded.

    The file and its name are then on the disk. That takes two waits for the disk, so write many
    small files into a scratch folder instead.
    """
    make_folder(path.parent)
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.unfinished")
    try:
        yield scratch
        sync_file(scratch)
        scratch.replace(path)
        sync_folder(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    """Make a folder and its missing parents, so that they outlast a power cut."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for each in missing:
        sync_folder(each.parent)


def sync_file(path: Path) -> None:
    """Wait until a file's content is on the disk."""
    with path.open("r+b") as file:
        _sync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Wait until the names in a folder are on the disk, where the system offers that."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)  # Windows refuses this with EACCES
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise


def sync_tree(folder: Path) -> None:
    """Wait until a folder and all that is in it are on the disk."""
    for path in folder.iterdir():
        (sync_tree if path.is_dir() else sync_file)(path)
    sync_folder(folder)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's own cache
        import fcntl

        with suppress(OSError):  # not every file system has it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def guard_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if text.lstrip("'").startswith(_FORMULA_STARTS) else text


def unguard_cell(text: str) -> str:
    """Undo `guard_cell`."""
    guarded = text.startswith("'") and text.lstrip("'").startswith(_FORMULA_STARTS)
    return text[1:] if guarded else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Stream `rows` to a table that spreadsheets open safely; `None` is an empty cell."""
    with (
        replacing(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as out,
    ):
        writer = csv.writer(out)
        writer.writerow(map(guard_cell, header))
        writer.writerows(
            [guard_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )
