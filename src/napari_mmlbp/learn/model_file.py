"""The `.mmlbp` file: a zip of JSON and plain arrays. Loading it runs none of its content."""

import io
import json
import zipfile
import zlib
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from napari_mmlbp.errors import InputError
from napari_mmlbp.files import replacing
from napari_mmlbp.learn.extractor import FORMAT_VERSION, Extractor
from napari_mmlbp.learn.fitting.blend import Blend
from napari_mmlbp.learn.fitting.member import Member, Space
from napari_mmlbp.learn.fitting.stack import Stack
from napari_mmlbp.learn.intake import Intake
from napari_mmlbp.learn.model import HeldOut, Model, Validation
from napari_mmlbp.learn.recipes import Recipe
from napari_mmlbp.learn.trust import Trust

MOST_BYTES = 512 * 2**20
_MOST_HEADER_BYTES = 4 * 2**20
_HEADER = "model.json"
_FORMAT = "napari-mmlbp model"
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, MemoryError,
    ValueError, LookupError, TypeError, SyntaxError,
)  # fmt: skip

Part = TypeVar("Part")


class _Header(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: str = _FORMAT
    format_version: int = FORMAT_VERSION
    recipe: Recipe
    intake: Intake
    tile_counts: dict[str, int] = Field(min_length=2)
    case_count: int
    validation: Validation


def save_model(model: Model, path: str | PathLike[str]) -> None:
    header = _Header(
        recipe=model.extractor.recipe,
        intake=model.extractor.intake,
        tile_counts=model.tile_counts,
        case_count=model.case_count,
        validation=model.validation,
    )
    parts: dict[str, Any] = {"blend": model.stack.blend, "trust": model.trust}
    for index, member in enumerate(model.stack.members):
        parts |= {f"members/{index}": member, f"members/{index}/space": member.space}
    parts["held_out"] = model.held_out
    # Entries carry no date, so that equal models are equal files.
    with replacing(Path(path)) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), header.model_dump_json(indent=1))
        for prefix, part in parts.items():
            for field in fields(part):
                if isinstance(array := getattr(part, field.name), np.ndarray):
                    with archive.open(zipfile.ZipInfo(f"{prefix}/{field.name}.npy"), "w") as entry:
                        np.save(entry, array, allow_pickle=False)


def load_model(path: str | PathLike[str]) -> Model:
    """The model in a `.mmlbp` file. Refuses one that is damaged, oversized or too new."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: there is no such model file.")
    try:
        with zipfile.ZipFile(path) as archive:
            model = _read(archive, _read_header(path, archive))
        _try_out(model)
    except InputError:
        raise
    except _DAMAGE as error:
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise InputError(f"{path}: is damaged, or is not a model file ({cause}).") from error
    return model


def _read_header(path: Path, archive: zipfile.ZipFile) -> _Header:
    size = sum(entry.file_size for entry in archive.infolist())
    if size > MOST_BYTES or archive.getinfo(_HEADER).file_size > _MOST_HEADER_BYTES:
        raise InputError(
            f"{path}: is too large to be a model; the limit is {MOST_BYTES >> 20} MiB."
        )
    saved = json.loads(_entry(archive, _HEADER))
    if saved["format"] != _FORMAT:
        raise ValueError("it is of another format")
    if saved["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path}: was saved by a newer version. Update napari-mmlbp to use it.")
    return _Header.model_validate(saved)


def _entry(archive: zipfile.ZipFile, name: str) -> bytes:
    """Unpack no more than the entry claims to hold, and check its checksum."""
    with archive.open(name) as entry:
        return entry.read(archive.getinfo(name).file_size + 1)


def _read(archive: zipfile.ZipFile, header: _Header) -> Model:
    def part(kind: type[Part], prefix: str, **others: Any) -> Part:
        arrays = {}
        for field in fields(kind):  # type: ignore[arg-type]
            if (name := f"{prefix}/{field.name}.npy") in archive.namelist():
                array = np.load(io.BytesIO(_entry(archive, name)), allow_pickle=False)
                if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
                    raise ValueError(f"{name} holds more than finite numbers")
                arrays[field.name] = array
        return kind(**arrays, **others)

    extractor = Extractor(header.recipe, header.intake)
    members = tuple(
        part(Member, f"members/{index}", space=part(Space, f"members/{index}/space"))
        for index in range(len(extractor.members))
    )
    return Model(
        extractor,
        Stack(members, part(Blend, "blend")),
        part(Trust, "trust"),
        header.tile_counts,
        header.case_count,
        header.validation,
        part(HeldOut, "held_out"),
    )


def _try_out(model: Model) -> None:
    """Grade one row, which fails unless all the arrays fit each other."""
    classes = len(model.classes)
    if model.stack.blend.weights.shape != (len(model.members), classes, classes):
        raise ValueError("its classes and weights disagree")
    if model.held_out.probabilities.shape != (len(model.held_out.truth), classes):
        raise ValueError("its classes and validation disagree")
    model.judge(np.zeros((1, len(model.extractor.names)), np.float32), every=True)
