"""Every model that a project has had."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import StringConstraints, TypeAdapter

from napari_mmlbp.review.database import FROM_JSON, Database
from napari_mmlbp.review.labels import timestamp
from napari_mmlbp.review.lessons import Lesson, Place

if TYPE_CHECKING:
    from napari_mmlbp.learn.model import Model

MODELS = "models"
RECENT_FILES = 20

Basis = dict[str, str]
"""Hashes of what a model was trained from, by what to call each part: labels, bands, ..."""

_ModelId = Annotated[str, StringConstraints(pattern=r"^[\w-]{1,64}$")]
_Part = Annotated[str, StringConstraints(pattern=r"^(labels|cases|bands|settings|calibration)\b")]
_Time = Annotated[str, StringConstraints(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d")]
_ROW: TypeAdapter[tuple[int, str, str, str, Basis | None, bool]] = TypeAdapter(
    tuple[int, _ModelId, _Time, str, Annotated[dict[_Part, str] | None, FROM_JSON], bool]
)
_LESSON: TypeAdapter[Lesson] = TypeAdapter(Annotated[Lesson, FROM_JSON])


@dataclass(frozen=True)
class Version:
    number: int
    id: str
    time: str
    summary: str
    basis: Basis | None
    """None for a model that was loaded rather than trained here."""
    live: bool
    """Trained unasked. Once its file has been thinned out, it is trained again from its lesson."""


class Versions:
    """The versions, oldest first. Each is a model file, written before its row."""

    def __init__(self, folder: Path, database: Database, changed: Callable[[str], None]) -> None:
        self._folder, self._database, self._changed = folder, database, changed
        rows = database.rows("SELECT number, id, time, summary, basis, live FROM models")
        self._versions = {
            row[0]: Version(*database.checked(_ROW, row, "a model version")) for row in rows
        }

    def __iter__(self) -> Iterator[Version]:
        return iter(self._versions.values())

    def __len__(self) -> int:
        return len(self._versions)

    def get(self, number: int | None) -> Version | None:
        return None if number is None else self._versions.get(number)

    def path(self, model_id: str) -> Path:
        return self._folder / MODELS / f"{Path(model_id).name}.mmlbp"

    def add(
        self, model: "Model", basis: Basis | None, lesson: Lesson, live: bool = False
    ) -> Version:
        self.write(model)
        values = model.id, timestamp(), summarise(model)
        with self._database.transaction() as connection:
            cursor = connection.execute(
                "INSERT INTO models VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                (*values, json.dumps(basis), live, json.dumps(asdict(lesson))),
            )
        version = Version(cursor.lastrowid or 0, *values, basis, live)
        self._versions = self._versions | {version.number: version}
        self._changed("versions")
        return version

    def write(self, model: "Model") -> None:
        if not self.path(model.id).exists():
            model.save(self.path(model.id))

    def lesson(self, version: Version) -> Lesson:
        text = self._database.value("SELECT lesson FROM models WHERE number = ?", (version.number,))
        return self._database.checked(_LESSON, text, "a model version")

    def places(self, version: Version) -> list[Place]:
        """Where the tiles that a version learned from lie, in order; those of a folder follow."""
        return self.lesson(version).places

    def thin_out(self, in_use: Version | None) -> None:
        """Delete the files of older live versions: megabytes come with every label."""
        versions = list(self)
        kept = versions[-RECENT_FILES:] + [
            each for each in versions if not each.live or each == in_use
        ]
        spare = {each.id for each in versions} - {each.id for each in kept}
        with suppress(OSError):
            for file in (self._folder / MODELS).iterdir():
                if file.stem in spare:
                    file.unlink()

    def load(self, version: Version) -> "Model":
        from napari_mmlbp.learn.model_file import load_model

        return load_model(self.path(version.id))


def summarise(model: "Model") -> str:
    tiles = f"{sum(model.tile_counts.values())} tiles"
    return f"{tiles}, {model.validation.accuracy:.0%}"
