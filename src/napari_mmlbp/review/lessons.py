"""What a model version learned from, in enough detail to train it again."""

import json
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import AfterValidator, ConfigDict, Field, create_model

from napari_mmlbp.errors import InputError
from napari_mmlbp.learn.tileset import Settings, Tile, TileSet
from napari_mmlbp.review.cubes import Cubes
from napari_mmlbp.review.links import follow, link, moved
from napari_mmlbp.source import Source
from napari_mmlbp.tiles import Box

if TYPE_CHECKING:
    from napari_mmlbp.review.project import LabelledTile


Length = Annotated[int, Field(ge=1, le=2**24)]
"""Pixels along a side of an image or a tile."""

_SOURCE_FIELDS: dict[str, Any] = {
    each.name: (each.type, ... if each.default is MISSING else each.default)
    for each in fields(Source)
}
# Not `Source` itself, which would look at the disk.
_Reading = create_model("_Reading", __config__=ConfigDict(extra="forbid"), **_SOURCE_FIELDS)
_Readings = create_model("_Readings", relative=(_Reading, ...), absolute=(_Reading, ...))


def _readable(link: str) -> str:
    _Readings.model_validate(json.loads(link))
    return link


Link = Annotated[str, AfterValidator(_readable)]
"""How an image is read, as `links.link` writes it."""


class Place(NamedTuple):
    """A tile's window in one of the project's cubes."""

    cube: int
    box: Box

    def point(self, height: int, width: int) -> tuple[int, int]:
        """(y, x) in the window's own cell: its middle, or its far side if it was moved inward."""

        def inside(start: int, length: int, limit: int) -> int:
            return limit - 1 if start + length == limit and start % length else start + length // 2

        y, x, down, across = self.box
        return inside(y, down, height), inside(x, across, width)


@dataclass(frozen=True)
class Lesson:
    """Stored as JSON. The lesson of a model that was loaded is empty."""

    tiles: list[tuple[int, tuple[int, int, Length, Length], str]] = field(default_factory=list)
    """(cube id, window, label) of the project's tiles, in the order of training."""
    cubes: list[tuple[int, Link, str | None]] = field(default_factory=list)
    """(cube id, how it was read, case)."""
    settings: Settings = field(default_factory=Settings)
    tile_folder: str | None = None
    """Whose tiles followed those of the project."""
    tile_size: Length | None = None

    def __post_init__(self) -> None:
        if not {tile[0] for tile in self.tiles} <= {cube[0] for cube in self.cubes}:
            raise ValueError("a tile's cube is not listed")

    @classmethod
    def of(
        cls,
        tiles: Sequence["LabelledTile"],
        settings: Settings,
        home: Path,
        tile_folder: str | None = None,
        tile_size: int | None = None,
    ) -> "Lesson":
        entries = {tile.entry.id: tile.entry for tile in tiles}.values()
        return cls(
            [(tile.entry.id, tile.box, tile.annotation.label) for tile in tiles],
            [(each.id, link(each.source, home), each.case) for each in entries],
            settings,
            tile_folder,
            tile_size,
        )

    @property
    def places(self) -> list[Place]:
        return [Place(cube, Box(*box)) for cube, box, _ in self.tiles]

    def tile_set(self, cubes: Cubes, home: Path, outside: Sequence[Tile]) -> TileSet:
        """The tiles as they were then, read from where their cubes are now."""
        images: dict[int, tuple[Source, str | None]] = {}
        for cube, reading, case in self.cubes:
            if cubes.get(cube) is None:
                name = follow(reading, home).path.name
                raise InputError(f"That version learned from {name}. Add that image again first.")
            cubes.image(cube)
            images[cube] = moved(follow(reading, home), cubes[cube].source.path), case
        own = [
            Tile(images[cube][0], Box(*box), label, images[cube][1])
            for cube, box, label in self.tiles
        ]
        more = [tile for tile in outside if tile.label in (self.settings.classes or ())]
        return TileSet((*own, *more), self.settings)
