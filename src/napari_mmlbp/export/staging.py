"""The hidden folders in which exports are put together, and the clearing of abandoned ones.

An export holds the lock beside its staging folder for as long as it runs. The system frees the
lock of a killed process, which is how a later export tells an abandoned folder from one in use.
"""

import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from napari_mmlbp.errors import InputError

_NAME = re.compile(r"\.([0-9a-f]{16}-)?[0-9a-f]{8}\.unfinished(\.lock)?")


def is_staging(path: Path) -> bool:
    """Whether `path` is a staging folder or the lock of one."""
    return _NAME.fullmatch(path.name) is not None


@contextmanager
def staging_folder(target: Path, places: Sequence[Path]) -> Iterator[Path]:
    """Yield an empty hidden folder in which to put `target` together, and then remove it.

    Parameters
    ----------
    target
        The absolute path of the file or folder that is being exported.
    places
        Existing folders, the best first. The last is where the files must end up. The first
        from which they can be moved there is used. Abandoned staging folders in all are removed.

    Raises
    ------
    InputError
        If another export to `target`, or to somewhere inside it, is under way.
    """
    prefix = f".{hashlib.sha256(os.fsencode(str(target).casefold())).hexdigest()[:16]}-"
    place = next((each for each in places[:-1] if _can_move(places[-1], each)), places[-1])
    folder = place / _new_name(prefix)
    with _locked(folder):
        folder.mkdir()
        try:
            for other in (each for near in places for each in near.glob(".*.unfinished")):
                if other == folder or not is_staging(other):
                    continue
                if not _clear(other) and other.name.startswith(prefix):
                    raise _busy(target)
            clear_inside(target, folder)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def clear_inside(target: Path, own: Path) -> None:
    """Remove every staging folder but `own` from anywhere in `target`.

    Raises
    ------
    InputError
        If one is in use or cannot be removed.
    """
    for parent, folders, files in os.walk(target):
        names = filter(_NAME.fullmatch, (*folders, *files))
        for other in {Path(parent, name.removesuffix(".lock")) for name in names} - {own}:
            if not _clear(other):
                raise _busy(target)
            if other.exists():
                raise InputError(
                    f"The hidden {other} is left from an interrupted export and cannot be "
                    "removed. Delete it, or export to a new folder."
                )
        folders[:] = [name for name in folders if not _NAME.fullmatch(name)]


def _busy(target: Path) -> InputError:
    return InputError(f"Another export is writing to {target}. Wait for it, or export elsewhere.")


def _new_name(prefix: str = ".") -> str:
    return f"{prefix}{secrets.token_hex(4)}.unfinished"


def _can_move(source: Path, destination: Path) -> bool:
    """Only trying tells: the two may be on different drives, or one may be read-only."""
    probe = source / _new_name()
    try:
        probe.mkdir()
        probe = probe.rename(destination / probe.name)
    except OSError:
        return False
    finally:
        with suppress(OSError):
            probe.rmdir()
    return True


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = FileLock(f"{folder}.lock", blocking=False)
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink()


def _clear(folder: Path) -> bool:
    """Remove as much of a staging folder as we may. False, and untouched, if it is in use."""
    try:
        with _locked(folder):
            shutil.rmtree(folder, ignore_errors=True)
    except Timeout:
        return False
    except OSError:  # it is another user's, or on a read-only drive
        pass
    return True
