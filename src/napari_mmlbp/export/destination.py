"""Where an export goes: never over existing files unless told to, and whole or not at all."""

import json
import os
import shutil
import unicodedata
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pathvalidate import sanitize_filename

from napari_mmlbp.errors import InputError
from napari_mmlbp.files import replacing

CONTENTS = ".mmlbp-export"
"""Lists the files of an export, so that replacing it later removes those and nothing else."""

_UNFINISHED = ".unfinished"
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


def safe_name(text: str) -> str:
    """`text` as one visible file name that every system accepts, with room for an ending."""
    name = sanitize_filename(unicodedata.normalize("NFC", text), "_", max_len=80)
    return sanitize_filename(name.strip(" ."), "_") or "_"  # `.con` has become a reserved name


def class_folders(classes: Iterable[str]) -> dict[str, str]:
    """A folder name for each class. Classes that would share a folder are refused."""
    owners: dict[str, str] = {}
    for name in classes:
        if (other := owners.setdefault(safe_name(name).casefold(), name)) != name:
            raise InputError(
                f"The classes '{other}' and '{name}' would share the folder '{safe_name(name)}'. "
                "Rename one of them."
            )
    return {name: safe_name(name) for name in owners.values()}


def distinct_names(texts: Iterable[str]) -> list[str]:
    """A safe name for each text, numbered where it would repeat an earlier one."""
    taken: dict[str, int] = {}
    names = []
    for text in texts:
        name = stem = safe_name(text)
        while name.casefold() in taken:
            taken[stem.casefold()] += 1
            name = f"{stem} ({taken[stem.casefold()]})"
        taken[name.casefold()] = 1
        names.append(name)
    return names


def is_occupied(path: Path) -> bool:
    """Whether `path` is a file, or a folder with something in it."""
    if not path.is_dir():
        return path.exists()
    return any(e.name not in _CLUTTER and e.suffix != _UNFINISHED for e in path.iterdir())


def check_free(path: Path, overwrite: bool = False) -> None:
    if not overwrite and is_occupied(path):
        state = "is not empty" if path.is_dir() else "already exists"
        raise InputError(f"{path} {state}. Choose another name, or allow it with --overwrite.")


@contextmanager
def new_file(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block has succeeded."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file.")
    check_free(path, overwrite)
    with replacing(path) as scratch:
        yield scratch
        check_free(path, overwrite)


@contextmanager
def new_folder(path: Path, overwrite: bool = False, needed: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a hidden folder whose files appear in `path` once the block has succeeded.

    With `overwrite`, they replace the files of an earlier export and files of the same name.
    Anything else in `path` stays. An earlier export that holds `needed` files is never replaced.
    """
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file; give the name of a folder.")
    check_free(path, overwrite)
    _check_unneeded(path, needed)
    stage = (path if path.is_dir() else path.parent) / f".{uuid.uuid4().hex[:8]}{_UNFINISHED}"
    stage.mkdir(parents=True)
    try:
        yield stage
        with (stage / CONTENTS).open("w", encoding="utf-8") as listing:
            listing.writelines(_entry(file, stage) for file in _files(stage))
        check_free(path, overwrite)
        if path.exists():
            _merge(stage, path)
        else:
            stage.rename(path)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _files(folder: Path) -> Iterator[Path]:
    """Unlike `rglob`, this keeps no list of what it has seen."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files(folder / entry.name)
            else:
                yield folder / entry.name


def _entry(file: Path, folder: Path) -> str:
    return json.dumps("/".join(file.parts[len(folder.parts) :])) + "\n"


def _exported(folder: Path) -> list[Path]:
    """What is left in `folder` of an earlier export."""
    if not (folder / CONTENTS).is_file():
        return []
    with (folder / CONTENTS).open(encoding="utf-8") as listing:
        earlier = set(listing)
    return [file for file in _files(folder) if _entry(file, folder) in earlier]


def _check_unneeded(folder: Path, needed: Iterable[Path]) -> None:
    if files := _exported(folder := folder.resolve()):
        held = {*files, *(file.parent for file in files), folder}
        if used := next((path for path in needed if path.resolve() in held), None):
            raise InputError(f"The project reads {used}, which would be lost. Export elsewhere.")


def _merge(stage: Path, folder: Path) -> None:
    """Tables at the top go first and come last, so they never describe a half-moved export."""
    arriving = sorted(_files(stage), key=lambda file: -len(file.parts))
    moves = [(file, folder / file.relative_to(stage)) for file in arriving]
    for _, target in moves:
        if target.is_dir() or target.parent.is_file():
            raise InputError(f"Cannot write {target}: another file or folder is in its way.")
    for file in sorted(_exported(folder), key=lambda file: len(file.parts)):
        file.unlink()
        for parent in file.relative_to(folder).parents[:-1]:
            with suppress(OSError):  # not empty yet
                (folder / parent).rmdir()
    for file, target in moves:
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)
