"""Every model that a project has had."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from napari_mmlbp.review.database import Database
from napari_mmlbp.review.labels import timestamp
from napari_mmlbp.tiles import Box

if TYPE_CHECKING:
    from napari_mmlbp.learn.model import Model

MODELS = "models"

Basis = dict[str, str]
"""Hashes of what a model was trained from, by what to call each part: labels, bands, ..."""


class Place(NamedTuple):
    """A tile's window in one of the project's cubes."""

    cube: int
    box: Box

    def point(self, height: int, width: int) -> tuple[int, int]:
        """(y, x) in the window's own cell: its middle, or its far side if it was moved inward."""

        def inside(start: int, length: int, limit: int) -> int:
            return limit - 1 if start + length == limit and start % length else start + length // 2

        return inside(self.box.y, self.box.height, height), inside(
            self.box.x, self.box.width, width
        )


@dataclass(frozen=True)
class Version:
    number: int
    id: str
    time: str
    summary: str
    basis: Basis | None
    """None for a model that was loaded rather than trained here."""


class Versions:
    """The versions, oldest first. Each is a model file, written before its row."""

    def __init__(self, folder: Path, database: Database, changed: Callable[[str], None]) -> None:
        self._folder, self._database, self._changed = folder, database, changed
        self._versions = {
            number: Version(number, id, time, summary, json.loads(basis))
            for number, id, time, summary, basis in database.rows(
                "SELECT number, id, time, summary, basis FROM models"
            )
        }

    def __iter__(self) -> Iterator[Version]:
        return iter(list(self._versions.values()))

    def __len__(self) -> int:
        return len(self._versions)

    def get(self, number: int | None) -> Version | None:
        return None if number is None else self._versions.get(number)

    def path(self, model_id: str) -> Path:
        return self._folder / MODELS / f"{Path(model_id).name}.mmlbp"

    def add(self, model: "Model", basis: Basis | None, places: Sequence[Place]) -> Version:
        if not self.path(model.id).exists():
            model.save(self.path(model.id))
        values = model.id, timestamp(), summarise(model)
        with self._database.transaction() as connection:
            cursor = connection.execute(
                "INSERT INTO models VALUES (NULL, ?, ?, ?, ?, ?)",
                (*values, json.dumps(basis), json.dumps(places)),
            )
        version = Version(cursor.lastrowid or 0, *values, basis)
        self._versions[version.number] = version
        self._changed("versions")
        return version

    def places(self, version: Version) -> list[Place]:
        """Where the tiles that a version learned from lie, in order; those of a folder follow."""
        text = self._database.value("SELECT places FROM models WHERE number = ?", (version.number,))
        return [Place(cube, Box(*box)) for cube, box in json.loads(text)]

    def load(self, version: Version) -> "Model":
        from napari_mmlbp.learn.model_file import load_model

        return load_model(self.path(version.id))


def summarise(model: "Model") -> str:
    tiles = f"{sum(model.tile_counts.values())} tiles"
    return f"{tiles}, {model.validation.accuracy:.0%}"
