"""Reading labelled tiles from a manifest or from a folder per class."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from napari_mmlbp.classes import IGNORE, usual_spelling
from napari_mmlbp.errors import InputError
from napari_mmlbp.formats.folders import describe_left_out
from napari_mmlbp.formats.tables import Row, Table, read_table, resolve_path
from napari_mmlbp.jobs import Progress, no_progress, parallel_map
from napari_mmlbp.learn.class_folders import is_held_back, read_class_folders
from napari_mmlbp.learn.intake import LARGEST_TILE, SMALLEST_TILE
from napari_mmlbp.learn.tileset import Settings, Tile, TileSet, assumption_notes
from napari_mmlbp.source import Source
from napari_mmlbp.tiles import Box, Grid

MANIFEST = "manifest.csv"
INCOMPLETE = "INCOMPLETE EXPORT.txt"
"""Lies in an export's folder while only some of its files are there."""
USUAL_TILE = 128
_LARGEST_WHOLE_TILE = 512
_POSITION = re.compile("[0-9]{1,9}")
_EXPORT_COLUMNS = {"height", "width", "origin", "model", "confidence"}
"""What an export's manifest records for people; training has no use for it."""

SourceMaker = Callable[[Path], Source]


@dataclass(frozen=True)
class _Labelled:
    source: Source
    label: str
    case: str | None
    origin: tuple[str, int, int] | None = None


def read_tiles(
    path: str | PathLike[str],
    tile: int | None = None,
    source_for: SourceMaker = Source,
    progress: Progress = no_progress,
) -> TileSet:
    """The tiles of a `path,label,case` table, or of a folder with one subfolder per class.

    Without `tile`, square images of one size up to 512 pixels are the tiles, and other images are
    cut into tiles of 128. `source_for` says how to read each file. The result's `notes` name the
    files and columns that were left out, and what the readers assumed.
    """
    path = Path(path)
    if (path / MANIFEST).is_file():
        path /= MANIFEST
    if ((path if path.is_dir() else path.parent) / INCOMPLETE).exists():
        raise InputError(f"{path}: is part of an export that was interrupted. Export again.")
    if path.is_dir():
        filed, notes = read_class_folders(path)
        images = [_Labelled(source_for(file), label, case) for file, label, case in filed]
    else:
        table = read_table(
            path, ["path", "label"], ["case", "infrared", "source", "y", "x", "split"]
        )
        images, notes = list(_in_manifest(path, table, source_for)), list(_table_notes(table))
    settings = Settings.load(path if path.is_dir() else path.parent)
    images = _once_each(_one_spelling(images, settings))
    ignored = [image.source.path for image in images if image.label == IGNORE.name]
    notes += describe_left_out((file, f"labelled {IGNORE.name}") for file in ignored)
    if not (images := [image for image in images if image.label != IGNORE.name]):
        raise InputError(
            f"{path}: holds no labelled images. Give a table, or a folder per class. "
            f"{' '.join(notes)[:300]}".strip()
        )
    cut = _cut(images, tile, progress)
    return TileSet(cut.tiles, settings, (*notes, *cut.notes))


def unlabelled_tiles(
    sources: Iterable[Source], tile: int | None = None, progress: Progress = no_progress
) -> TileSet:
    """Images cut as `read_tiles` cuts them, with empty labels."""
    return _cut([_Labelled(source, "", None) for source in sources], tile, progress)


def _cut(images: list[_Labelled], tile: int | None, progress: Progress) -> TileSet:
    if tile is not None and not SMALLEST_TILE <= tile <= LARGEST_TILE:
        raise InputError(f"The tile size must be {SMALLEST_TILE} to {LARGEST_TILE}, not {tile}.")
    shapes, assumed = [], []
    for cube in parallel_map(lambda image: image.source.open(), images):
        shapes.append(cube.data.shape[1:])
        assumed.append((cube.name, cube.assumptions))
        progress("Opening images", len(shapes), len(images))
    size = tile or _natural_size(set(shapes), all(image.origin for image in images))
    tiles = tuple(
        Tile(image.source, window, image.label, image.case, image.origin)
        for image, shape in zip(images, shapes, strict=True)
        for window in _windows(image.source, shape, size)
    )
    return TileSet(tiles, notes=assumption_notes(assumed))


def listed_sources(path: Path, source_for: SourceMaker = Source) -> list[Source]:
    """The images that a table lists, whether or not it labels them."""
    return [_source(path, row, source_for) for row in read_table(path, ["path"], ["infrared"])]


def _source(table: Path, row: Row, source_for: SourceMaker) -> Source:
    if not row["path"]:
        raise InputError(f"{table}, line {row.line}: the path is empty.")
    source = source_for(resolve_path(table, row["path"]))
    if row["infrared"]:
        return replace(source, infrared=resolve_path(table, row["infrared"]))
    return source


def _in_manifest(path: Path, table: Table, source_for: SourceMaker) -> Iterator[_Labelled]:
    for row in table:
        source = _source(path, row, source_for)
        if not row["label"]:
            raise InputError(f"{path}, line {row.line}: {row['path']} has no label.")
        if not os.path.exists(source.path):  # noqa: PTH110 (Path.exists raises for a long name)
            raise InputError(
                f"{path}, line {row.line}: the file {row['path']} is missing. "
                "Mend the path, or remove the row."
            )
        placed = row["source"] and _POSITION.fullmatch(row["y"]) and _POSITION.fullmatch(row["x"])
        origin = (row["source"], int(row["y"]), int(row["x"])) if placed else None
        yield _Labelled(source, row["label"], row["case"] or None, origin)


def _table_notes(table: Table) -> Iterator[str]:
    for name, heading in table.columns.items():
        if heading.casefold() != name:
            yield f"The column {heading!r} is taken as the {name}."
    place = ("source", "y", "x")
    is_export = all(name in table.columns for name in place)
    unused = [heading for heading in table.unused if not (is_export and heading in _EXPORT_COLUMNS)]
    unused += [table.columns[name] for name in place if name in table.columns and not is_export]
    if unused:
        hint = "" if "case" in table.columns else " If one names the patient, call it 'case'."
        yield f"Columns that are not used: {', '.join(map(repr, unused))}.{hint}"
    if held_back := [row["split"] for row in table if is_held_back(row["split"])]:
        yield (
            f"The column 'split' is not used: the {len(held_back):,} rows marked "
            f"{' or '.join(dict.fromkeys(held_back))} are learned from too. To keep them apart, "
            "give a table of the training rows, such as an export's train/manifest.csv."
        )


def _one_spelling(images: list[_Labelled], settings: Settings) -> list[_Labelled]:
    """Labels or cases that differ only in letter case are the same."""
    labels = {name.casefold(): name for name in settings.classes or ()}
    cases: dict[str, str] = {}
    return [
        replace(
            image,
            label=labels.setdefault(image.label.casefold(), usual_spelling(image.label)),
            case=image.case and cases.setdefault(image.case.casefold(), image.case),
        )
        for image in images
    ]


def _once_each(images: list[_Labelled]) -> list[_Labelled]:
    first: dict[Source, _Labelled] = {}
    for image in images:
        other = first.setdefault(image.source, image)
        for what, one, two in (
            ("labels", other.label, image.label),
            ("cases", other.case, image.case),
        ):
            if one != two:
                raise InputError(
                    f"{image.source.path}: is listed under two {what}, {one} and {two}. Keep one."
                )
    return list(first.values())


def _natural_size(shapes: set[tuple[int, ...]], exported: bool) -> int:
    sides = {side for shape in shapes for side in shape}
    whole = len(sides) == 1 and (exported or max(sides) <= _LARGEST_WHOLE_TILE)
    return sides.pop() if whole else USUAL_TILE


def _windows(source: Source, shape: tuple[int, ...], size: int) -> list[Box]:
    """The grid's windows, but for edge ones that mostly repeat their neighbour."""
    height, width = shape
    if min(shape) < size:
        raise InputError(
            f"{source.path}: is {height} × {width} pixels, smaller than a tile of {size}. "
            "Choose a smaller tile size, or leave the image out."
        )
    grid = Grid(height, width, size)
    return [grid.window(cell) for cell in range(len(grid)) if 2 * min(grid.cell(cell)[2:]) >= size]
