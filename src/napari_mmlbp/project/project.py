"""A project: a folder with one database, the models' files, and cubes that have no other home."""

import hashlib
import json
import shutil
import sqlite3
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

from pydantic import Field, NonNegativeInt, TypeAdapter, ValidationError

from napari_mmlbp.core.annotations import Annotation, CellLabels, label_cells
from napari_mmlbp.core.classes import CLASS_SETS
from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.files import make_folder, sync_folder, sync_tree
from napari_mmlbp.core.grade_map import GradeMap, make_grade_map
from napari_mmlbp.core.grid import Box, Grid
from napari_mmlbp.core.predictions import Grades
from napari_mmlbp.core.tissue_mask import TissueMask
from napari_mmlbp.features.tileset import Settings, Tile, TileSet, opened
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.project import database
from napari_mmlbp.project.images import OWN_CUBES, ImageEntry, ProjectImages
from napari_mmlbp.project.labels import Labels
from napari_mmlbp.project.migrations import migrate
from napari_mmlbp.project.versions import (
    MODELS,
    Length,
    Link,
    Place,
    TrainingFingerprint,
    TrainingSet,
    Version,
    Versions,
)
from napari_mmlbp.spectra.bands import BandLayout, match_bands

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model


@dataclass(frozen=True)
class ProjectSettings:
    """What a project remembers besides its images, labels and models."""

    tile_size: Annotated[int, Field(ge=0, le=2**24)] | None = None
    """Pixels; None until the first label fixes the size that suits its cube."""
    recipe: str = "default"
    bands: tuple[NonNegativeInt, ...] | None = None
    """Indices into `band_layout`; None lets training choose. For an image, use `bands_in`."""
    band_layout: BandLayout | None = None
    """The wavelengths or stains of the image in which the bands were chosen."""
    live: bool = True
    tile_folder: str | None = None
    """Labelled tiles from outside the project, which training in the panel adds to its own."""
    cube: int | None = None
    """The id of the cube last shown."""
    model: int | None = None
    """The number of the model version in use."""
    overlay: Mapping[str, bool | float | str | None] = field(default_factory=dict)
    """How the overlay looks, by the name of each of its options."""


_SETTINGS = TypeAdapter(ProjectSettings)
_SETTING_ROWS: TypeAdapter[dict[str, Any]] = TypeAdapter(
    dict[str, Annotated[Any, database.FROM_JSON]]
)
_CUBE_ROWS = TypeAdapter(list[tuple[Link, Length, Length]])


class LabelledTile(NamedTuple):
    entry: ImageEntry
    cell: int
    box: Box
    """The cell's window."""
    annotation: Annotation
    """Gives the `label`, and its `origin`, `model` and `confidence`."""

    @property
    def place(self) -> Place:
        return Place(self.entry.id, self.box)


def is_project(path: Path | str) -> bool:
    return (Path(path) / database.FILE_NAME).is_file()


def suitable_tile_size(height: int, width: int) -> int:
    """The largest usual size that cuts a cube into enough tiles to learn from."""
    return next((size for size in (128, 64) if height * width >= 100 * size**2), 32)


class Project:
    """Each change is on the disk when its call returns, or it raises and changes nothing.

    Only one writer can have a project open. `read_only` gives the project as it is at that
    moment, whoever has it open. `on_change` hears which part changed, on the editing thread.
    """

    def __init__(self, folder: Path | str, *, read_only: bool = False) -> None:
        self.folder = Path(folder).resolve()
        if not is_project(self.folder):
            raise InputError(f"{folder} is not a project: it has no {database.FILE_NAME}.")
        # Not a signal: its lock and the database's, taken by two threads, would deadlock.
        self.on_change: Callable[[str], object] = lambda part: None
        self._database = database.Database(self.folder, read_only, migrate)
        self._cells: dict[int, tuple[tuple[Annotation, ...], Grid, CellLabels]] = {}
        self._layouts: dict[str, BandLayout] = {}
        try:
            stored = self._database.rows("SELECT source, height, width FROM cubes")
            self._database.checked(_CUBE_ROWS, stored, "an image's entry")
            self.cubes = ProjectImages(self.folder, self._database, self._tell)
            self.labels = Labels(self._database, self._on_labels)
            self.versions = Versions(self.folder, self._database, self._tell)
            self.settings = self._read_settings()
            if self.settings.bands and not self.settings.band_layout and not read_only:
                with suppress(database.SaveError):  # the next opening tries again
                    self.configure(band_layout=self._first_layout())
        except BaseException:
            self.close()
            raise

    @classmethod
    def create(cls, folder: Path | str) -> Self:
        """Make a project with the colorectal classes, in a folder that is new or empty."""
        _refuse_occupied(Path(folder))
        database.create(Path(folder))
        project = cls(folder)
        project.labels.start_with(CLASS_SETS["Colorectal"])
        return project

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def configure(self, **changes: Any) -> None:
        """Change fields of `settings`.

        `bands` are indices into the current image, or else the first, unless `band_layout` is
        given too. Other images then use their bands of the same wavelengths or stains.

        Raises
        ------
        InputError
            If a value does not suit its setting.
        """
        if "bands" in changes:
            bands = () if changes["bands"] is None else tuple(map(int, changes["bands"]))
            cube = changes.get("cube", self.settings.cube)
            layout = (changes.get("band_layout") or self._current_layout(cube)) if bands else None
            if layout and max(bands) >= layout.count:
                raise InputError(f"The image has {layout.count} bands, so some chosen are absent.")
            changes.update(bands=bands or None, band_layout=layout)
        with self._database.guard:
            try:
                settings = _SETTINGS.validate_python(vars(replace(self.settings, **changes)))
            except ValidationError as error:
                first = error.errors()[0]
                raise InputError(f"The setting {first['loc'][0]}: {first['msg']}.") from error
            if settings == self.settings:
                return
            with self._database.transaction() as connection:
                connection.executemany(
                    "INSERT OR REPLACE INTO settings VALUES (?, ?)",
                    [(name, json.dumps(value)) for name, value in asdict(settings).items()],
                )
            self.settings = settings
        self._tell("settings")

    def bands_in(self, image: ImageRef | Cube) -> tuple[int, ...] | None:
        """The chosen bands as indices into `image`; None if the choice is left to training.

        Raises
        ------
        InputError
            If the image lacks any of them.
        """
        settings = self.settings
        if not settings.bands:
            return None
        found = self._layout_of(image)
        wanted = settings.band_layout or self._first_layout() or found
        matches = dict(enumerate(match_bands(wanted, found)))
        for band in settings.bands:
            if matches.get(band) is None:
                label = wanted.label(band) if band in matches else f"band {band + 1}"
                raise InputError(
                    f"{opened(image).name}: lacks {label}, which is among the project's chosen "
                    "bands. Choose the bands again."
                )
        return tuple(index for band in settings.bands if (index := matches[band]) is not None)

    @property
    def tile_size(self) -> int:
        if self.settings.tile_size:
            return self.settings.tile_size
        entry = self.cubes.get(self.settings.cube) or next(iter(self.cubes), None)
        return suitable_tile_size(entry.height, entry.width) if entry else 128

    def grid(self, cube: int) -> Grid:
        """The tiles in which a cube's annotations are counted and learned from."""
        return Grid(self.cubes[cube].height, self.cubes[cube].width, self.tile_size)

    def cell_labels(self, cube: int) -> CellLabels:
        annotations, grid = self.labels.annotations(cube), self.grid(cube)
        known = self._cells.get(cube)
        if known is None or known[0] is not annotations or known[1] != grid:
            known = self._cells[cube] = annotations, grid, label_cells(annotations, grid)
        return known[2]

    def grade_map(
        self, cube: int, grades: Grades | None = None, tissue: TissueMask | None = None
    ) -> GradeMap:
        """An image's marks over `grades`: on their grid, or the project's if there are none."""
        grid, marks = grades.grid if grades else self.grid(cube), self.labels.annotations(cube)
        tiles = replace(grid, overlap=1)
        labelled = self.cell_labels(cube) if tiles == self.grid(cube) else label_cells(marks, tiles)
        given = self.class_names(grades.classes) if grades else ()
        return make_grade_map(
            self.labels.classes, marks, labelled, grid, tissue=tissue, grades=grades, given=given
        )

    def class_names(self, model_classes: Iterable[str]) -> list[str]:
        """The project's name for each of a model's classes; the model's own if it has none."""
        return [own.name if (own := self.labels.class_for(n)) else n for n in model_classes]

    def labelled_tiles(self) -> Iterator[LabelledTile]:
        """Every tile that a person labelled, cube by cube and row by row."""
        for entry in self.cubes:
            grid, labels = self.grid(entry.id), self.cell_labels(entry.id)
            for cell, annotation in zip(labels.cells.tolist(), labels.annotations, strict=True):
                yield LabelledTile(entry, cell, grid.window(cell), annotation)

    def has_synthetic_labels(self) -> bool:
        """Whether any labels lie on a synthetic image, as the samples say in their names."""
        return any(
            each.name.casefold().startswith("synthetic") and self.labels.annotations(each.id)
            for each in self.cubes
        )

    def tile_counts(self) -> Counter[str]:
        return sum((self.cell_labels(entry.id).counts for entry in self.cubes), Counter())

    def tiles(self, only: list[LabelledTile] | None = None) -> TileSet:
        """`labelled_tiles`, or `only` some of them, in that order and ready for training."""
        chosen = list(self.labelled_tiles()) if only is None else only
        images = {cube: self.cubes.image(cube) for cube in {each.entry.id for each in chosen}}
        used = {each.annotation.label for each in chosen}
        return TileSet(
            tuple(
                Tile(images[entry.id], box, annotation.label, entry.case)
                for entry, _, box, annotation in chosen
            ),
            Settings(
                recipe=self.settings.recipe,
                bands=self.bands_in(images[chosen[0].entry.id]) if chosen else self.settings.bands,
                classes=tuple(name for name in self.labels.names if name in used),
            ),
        )

    def fingerprint(self, **changes: Any) -> TrainingFingerprint:
        """What a model trained now would rest on. A version with another basis is stale.

        `changes` are to settings that are about to change.
        """
        settings = replace(self.settings, **changes)
        labelled = [(entry, self.cell_labels(entry.id)) for entry in self.cubes]
        labelled = [(entry, labels) for entry, labels in labelled if len(labels.cells)]
        cases = [entry.case for entry, _ in labelled]  # who belongs together counts, not names
        parts: dict[str, object] = {
            "labels": [(entry.id, labels.digest) for entry, labels in labelled],
            "cases": [(entry.id, cases.index(entry.case)) for entry, _ in labelled if entry.case],
            "bands": settings.bands,
            "settings": (settings.recipe, self.tile_size, settings.tile_folder),
        }
        if settings.bands and (layout := settings.band_layout):
            parts["bands by name"] = [layout.label(b) for b in settings.bands if b < layout.count]
        for entry, _ in labelled:
            parts[f"calibration {entry.id}"] = _reading(entry.source)
            # Apart, since a basis from format 1 lacks it, and is no less up to date for that.
            parts[f"calibration {entry.id} references"] = entry.source.confirmed
        return {
            name: hashlib.sha256(repr(part).encode()).hexdigest()[:16]
            for name, part in parts.items()
        }

    @property
    def version(self) -> Version | None:
        """The model version in use."""
        return self.versions.get(self.settings.model)

    def use_model(self, model: "Model", *, trained_here: bool = True) -> Version:
        """Keep `model` as a new version, and make it the one in use."""
        if trained_here:
            tiles = list(self.labelled_tiles())
            training_set = TrainingSet.of(tiles, self.tiles(tiles).settings, self.folder)
            version = self.versions.add(model, self.fingerprint(), training_set)
        else:
            version = self.versions.add(model, None, TrainingSet())
        self.configure(model=version.number)
        return version

    def stale_parts(self) -> list[str]:
        """What has changed since the model in use was trained: `labels`, `bands`, ..."""
        if self.version is None or self.version.fingerprint is None:
            return []
        now, then = self.fingerprint(), self.version.fingerprint
        changed = (name.split()[0] for name in now if now[name] != then.get(name, now[name]))
        return list(dict.fromkeys(changed))

    def copy_to(self, folder: Path | str) -> None:
        """Write a copy of the project to a folder that is new or empty.

        All of it is on the disk when this returns, so the original may then be deleted.
        """
        folder = Path(folder).resolve()
        _refuse_occupied(folder)
        if folder.is_relative_to(self.folder):
            raise InputError(f"{folder} is inside the project. Choose another place.")
        scratch = folder.with_name(f".{uuid.uuid4().hex[:12]}.unfinished")
        try:
            make_folder(folder.parent)
            scratch.mkdir()
            self._database.copy_to(scratch / database.FILE_NAME)
            with closing(sqlite3.connect(scratch / database.FILE_NAME)) as copy, copy:
                copy.executemany(
                    "UPDATE cubes SET source = ? WHERE id = ?", self.cubes.links_from(folder)
                )
            for part in (MODELS, OWN_CUBES):
                if (self.folder / part).is_dir():
                    unfinished = shutil.ignore_patterns("*.unfinished")
                    shutil.copytree(
                        self.folder / part,
                        scratch / part,
                        ignore=unfinished,
                        copy_function=shutil.copyfile,
                    )
            if (old := self.folder / database.OLD_FILE_NAME).is_file():
                shutil.copyfile(old, scratch / old.name)
            sync_tree(scratch)
            if folder.exists():
                folder.rmdir()
            scratch.rename(folder)
            sync_folder(folder.parent)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"The project could not be saved in {folder} ({error}).") from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _tell(self, part: str) -> None:
        self.on_change(part)

    def _on_labels(self, part: str) -> None:
        if self.settings.tile_size is None and self.labels.used_names():
            with suppress(database.SaveError):  # the label is saved; the next one tries again
                self.configure(tile_size=self.tile_size)
        self._tell(part)

    def _read_settings(self) -> ProjectSettings:
        rows = dict(self._database.rows("SELECT name, value FROM settings"))
        stored = self._database.checked(_SETTING_ROWS, rows, "a setting")
        return self._database.checked(_SETTINGS, stored, "a setting")

    def _layout_of(self, image: ImageRef | Cube) -> BandLayout:
        if (key := image.key) not in self._layouts:
            self._layouts[key] = BandLayout.of(opened(image))
        return self._layouts[key]

    def _current_layout(self, cube: int | None) -> BandLayout | None:
        entry = self.cubes.get(cube) or next(iter(self.cubes), None)
        return self._layout_of(self.cubes.image(entry.id)) if entry else None

    def _first_layout(self) -> BandLayout | None:
        """What bands stored without a layout refer to: the first image that training reads."""
        for entry in sorted(self.cubes, key=lambda each: not len(self.cell_labels(each.id).cells)):
            with suppress(InputError):
                return self._layout_of(self.cubes.image(entry.id))
        return None


@lru_cache(maxsize=4096)
def _reading(source: ImageRef) -> str:
    """How a file is read, whatever it is called and wherever it lies."""
    saved = source.to_json()
    settings = (name for name in saved if name not in ("path", "confirmed"))
    return json.dumps({name: str(saved[name]).split("/")[-1] for name in settings})


def _refuse_occupied(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists already. Choose a new name or an empty folder.")
