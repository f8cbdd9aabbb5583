"""One cube of a run, and what its files were like at the start."""

from dataclasses import dataclass
from pathlib import Path

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.features.handle import open_unchanged
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images.registry import files_of


@dataclass(frozen=True)
class Specimen:
    source: ImageRef
    key: str
    size: int
    """Bytes on disk."""

    @classmethod
    def of(cls, source: ImageRef) -> "Specimen":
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
