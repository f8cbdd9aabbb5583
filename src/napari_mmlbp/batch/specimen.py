"""One cube of a run: what its files were like at the start, and how a worker gets its pixels."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass

from napari_mmlbp.errors import InputError
from napari_mmlbp.formats.kinds import files_of
from napari_mmlbp.source import Source


@dataclass(frozen=True)
class Specimen:
    source: Source
    key: str
    """`Source.key`, which all machines agree on."""
    stamp: str
    """Also differs for a file that was rewritten with its size and date kept."""
    size: int
    """Bytes on disk."""

    @classmethod
    def of(cls, source: Source) -> "Specimen":
        """It reads no pixels. A file that cannot be examined fails later, when it is opened."""
        key = ""
        found: list[os.stat_result] = []
        with suppress(InputError, OSError):
            key = source.key
            for path in filter(None, (source.path, source.infrared, *source.references())):
                found += [file.stat() for file in files_of(path)]
        described = f"{source} {key} {[status.st_ctime_ns for status in found]}"
        stamp = hashlib.blake2b(ascii(described).encode(), digest_size=16).hexdigest()
        return cls(source, key, stamp, sum(status.st_size for status in found))

    def problem(self, error: Exception) -> str:
        """An error's message, starting with the whole path, since cubes often share a name."""
        path, message = self.source.path, str(error)
        if message.startswith(str(path)):
            return message
        return f"{path}: {message.removeprefix(f'{path.name}: ')}"
