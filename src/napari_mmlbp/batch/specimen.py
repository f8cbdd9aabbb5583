"""One cube of a run: what its files were like at the start, and how a worker gets its pixels."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.formats.kinds import files_of
from napari_mmlbp.learn.handle import CHANGED
from napari_mmlbp.source import Source


@dataclass(frozen=True)
class Specimen:
    source: Source
    stamp: str
    """Changes with any setting or file, even one rewritten with its size and date kept."""
    size: int
    """Bytes on disk."""
    written: tuple[int, int] | None
    """The size and date of the main file, which all machines agree on."""

    @classmethod
    def of(cls, source: Source) -> "Specimen":
        """It reads no pixels. A file that cannot be examined fails later, when it is opened."""
        found: dict[Path, os.stat_result] = {}
        for path in _involved(source):
            with suppress(InputError, OSError):
                found |= {file: file.stat() for file in files_of(path)}
        files = [(str(f), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in found.items()]
        stamp = hashlib.blake2b(ascii((source, files)).encode(), digest_size=16).hexdigest()
        return cls(source, stamp, sum(s.st_size for s in found.values()), _written(source.path))

    def open(self) -> Cube:
        cube = self.source.open()
        if _written(self.source.path) != self.written:
            raise InputError(CHANGED)
        return cube

    def problem(self, error: Exception) -> str:
        """An error's message, starting with the whole path, since cubes often share a name."""
        path, message = self.source.path, str(error)
        if message.startswith(str(path)):
            return message
        return f"{path}: {message.removeprefix(f'{path.name}: ')}"


def _involved(source: Source) -> Iterator[Path]:
    yield source.path
    with suppress(InputError, OSError):  # if the references matter, opening says what is wrong
        yield from filter(None, source.references())
    if source.infrared:
        yield from _involved(Source(source.infrared))


def _written(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
