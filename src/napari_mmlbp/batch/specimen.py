"""One cube of a run, and what its files were like at the start."""

from dataclasses import dataclass
from pathlib import Path

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.formats.kinds import files_of
from napari_mmlbp.learn.handle import open_unchanged
from napari_mmlbp.source import Source


@dataclass(frozen=True)
class Specimen:
    source: Source
    key: str
    size: int
    """Bytes on disk."""

    @classmethod
    def of(cls, source: Source) -> "Specimen":
        """It reads no pixels. A file that cannot be examined fails later, when it is opened."""
        try:
            return cls(source, source.key, sum(f.stat().st_size for f in files_of(source.path)))
        except (InputError, OSError):
            return cls(source, "", 0)

    def open(self) -> Cube:
        return open_unchanged(self.source, self.key)

    def problem(self, error: Exception) -> str:
        return problem_with(self.source.path, error)


def problem_with(path: Path, error: Exception) -> str:
    """An error's message, starting with the whole path, since cubes often share a name."""
    message = str(error)
    if message.startswith(str(path)):
        return message
    return f"{path}: {message.removeprefix(f'{path.name}: ')}"
