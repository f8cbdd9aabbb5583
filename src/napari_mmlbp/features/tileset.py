"""Labelled tiles: what a model learns from."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter, ValidationError

from napari_mmlbp.core.classes import in_order
from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.files import replacing
from napari_mmlbp.core.grid import Box
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images.folders import grouped
from napari_mmlbp.io.tables import read_text

Image = ImageRef | Cube
SETTINGS_FILE = "training.json"
MIN_TILES = 5
"""The fewest tiles of a class that a model is trained on."""


def opened(image: Image) -> Cube:
    return image if isinstance(image, Cube) else image.open()


def assumption_notes(images: Iterable[tuple[str, tuple[str, ...]]]) -> tuple[str, ...]:
    """Each of the readers' assumptions once, from pairs of an image's name and `assumptions`."""
    remarks = ((Path(name), text) for name, assumptions in images for text in assumptions)
    return tuple(grouped(remarks, most=3))


@dataclass(frozen=True)
class Tile:
    """A window of an image, with its class and the patient it came from."""

    image: Image
    box: Box
    label: str
    case: str | None = None
    origin: tuple[Hashable, int, int] | None = None
    """For a tile saved as a file of its own: the image, y and x that it was cut from."""

    @property
    def name(self) -> str:
        return str(self.image.path or "an image in memory")

    @property
    def place(self) -> tuple[Hashable, int, int]:
        """The whole image that the tile is part of, and its y and x there."""
        if self.origin:
            image, y, x = self.origin
            return image, y + self.box.y, x + self.box.x
        return self.image, self.box.y, self.box.x


@dataclass(frozen=True)
class Settings:
    """The choices that travel with a set of tiles, so that it gives the same model anywhere."""

    recipe: str = "default"
    bands: tuple[int, ...] | None = None
    """Indices into the first tile's cube. None takes every band that passes screening."""
    classes: tuple[str, ...] | None = None
    """The order of the classes."""

    def save(self, folder: Path) -> None:
        with replacing(folder / SETTINGS_FILE) as scratch:
            scratch.write_bytes(TypeAdapter(Settings).dump_json(self, indent=2))

    @classmethod
    def load(cls, folder: Path) -> "Settings":
        """The settings saved in `folder`, or the defaults where there are none."""
        path = folder / SETTINGS_FILE
        if not path.is_file():
            return cls()
        try:
            return TypeAdapter(cls).validate_json(read_text(path))
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            raise InputError(f"{path}: damaged settings ({problem}). Mend or remove it.") from error


@dataclass(frozen=True)
class TileSet:
    """Tiles in a fixed order; the same tiles in the same order give the same model."""

    tiles: tuple[Tile, ...]
    settings: Settings = field(default_factory=Settings)
    notes: tuple[str, ...] = ()
    """What was left out or assumed in gathering the tiles, as sentences for the user."""

    def __len__(self) -> int:
        return len(self.tiles)

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of tiles of each class that has any, in class order."""
        counts = Counter(tile.label for tile in self.tiles)
        order = dict.fromkeys([*(self.settings.classes or ()), *in_order(counts)])
        return {name: counts[name] for name in order if counts[name]}

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.counts)

    @cached_property
    def truth(self) -> np.ndarray:
        """Each tile's class, as an index into `classes`."""
        index = {name: number for number, name in enumerate(self.classes)}
        return np.array([index[tile.label] for tile in self.tiles], dtype=np.intp)

    @property
    def case_count(self) -> int:
        return len({tile.case for tile in self.tiles if tile.case})

    def subset(self, indices: Iterable[int]) -> "TileSet":
        return replace(self, tiles=tuple(self.tiles[index] for index in indices))
