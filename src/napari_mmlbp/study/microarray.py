"""Tissue microarrays: finding the cores on a slide, naming them, and making each an image."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.core.tissue_mask import STAINED
from napari_mmlbp.features.tissue_detection import find_tissue
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images.ome_writer import write_ome_tiff
from napari_mmlbp.io.lazy import LazyArray, chunks_of, window
from napari_mmlbp.io.tables import read_table
from napari_mmlbp.project.images import OWN_CUBES, ImageEntry
from napari_mmlbp.study.adding import Intake, NewImage

_FEWEST_CORES = 3
_EMPTIEST = 0.35  # the least share of a grid's positions that hold a whole core
_SMALLEST_CORE = 0.05  # of a usual core's area; less is debris
_WIDEST_SCATTER = 0.35  # of the distance between cores: how far one may lie from its row or column
_MARGIN = 0.04  # of a core's diameter
_POSITION = re.compile(r"([A-Z]{1,2})[ _-]?0*([1-9][0-9]{0,2})", re.I)
_NO_PATIENT = ("", "-", "empty", "blank")

Position = tuple[int, int]
"""A row and a column, from 0 at the top left."""


class Core(NamedTuple):
    """One core of a microarray."""

    position: Position
    box: Box
    case: str = ""
    label: str = ""
    neighbours: np.ndarray | None = None
    """For each cell of the tissue mask in `box`, whether it shows another core; None if none do."""

    @property
    def name(self) -> str:
        """Its row's letter and its column's number, such as B3."""
        return core_name(self.position)


@dataclass(frozen=True)
class Microarray:
    """The cores of a slide, row by row."""

    cores: tuple[Core, ...]
    notes: tuple[str, ...]
    step: int
    """The side of the tissue mask's cells, in pixels."""
    glass: Box
    """A cell without tissue."""

    @property
    def shape(self) -> Position:
        """The numbers of rows and columns."""
        return _shape([core.position for core in self.cores])


class MapEntry(NamedTuple):
    """What a map table says of one position; both may be empty."""

    case: str
    label: str


def core_name(position: Position) -> str:
    """A1 for the top left; rows go on from Z to AA."""
    first, last = divmod(position[0], 26)
    return f"{chr(64 + first) if first else ''}{chr(65 + last)}{position[1] + 1}"


def _shape(positions: Sequence[Position]) -> Position:
    return max(row for row, _ in positions) + 1, max(column for _, column in positions) + 1


def find_cores(slide: Cube, progress: Progress = no_progress) -> Microarray:
    """Find the cores of a microarray, and the row and column of each.

    The grid may be turned by up to 20 degrees, and cores may be lost, broken or touching.

    Raises
    ------
    InputError
        If the tissue does not lie in rows and columns.
    """
    mask = find_tissue(slide, progress=progress)
    # The gaps between close cores pass for lumens. Stain alone parts those, but breaks up others.
    masks = ndimage.binary_fill_holes(mask.tissue), mask.cells == STAINED
    if not (layouts := [(layout, each) for each in masks if (layout := _layout(each))]):
        raise InputError(f"{slide.name}: is no microarray, as it shows no grid of cores.")
    (turn, centres, lines, diameter), tissue = max(layouts, key=lambda pair: len(pair[0][1]))
    pieces, count = ndimage.label(tissue, np.ones((3, 3)))
    cells = np.argwhere(pieces)
    piece, places = pieces[pieces > 0], cells @ turn
    # A fragment goes whole to the nearest position; only cores that touch are parted.
    sizes = np.bincount(piece, minlength=count + 1).clip(1)
    usual = math.pi * diameter**2 / 4
    middles = np.stack([np.bincount(piece, places[:, axis]) / sizes for axis in (0, 1)], axis=1)
    distance, centre = KDTree(centres).query(places)
    places = np.where((distance < 0.7 * diameter)[:, None], centres[centre], places)
    places = np.where((sizes[piece] < 1.3 * usual)[:, None], middles[piece], places)
    nearest = [KDTree(each[:, None]).query(places[:, [a]]) for a, each in enumerate(lines)]
    on_grid = np.maximum(nearest[0][0], nearest[1][0]) < 0.7 * diameter
    numbers = np.zeros(pieces.shape, np.int32)
    numbers[pieces > 0] = (nearest[0][1] * len(lines[1]) + nearest[1][1] + 1) * on_grid
    areas, step, cores = np.bincount(numbers.ravel()), mask.grid.step, []
    for index, found in enumerate(ndimage.find_objects(numbers)):
        if found and areas[index + 1] >= _SMALLEST_CORE * usual:
            box = _box(found, math.ceil(_MARGIN * diameter), step, slide)
            part = tuple(
                slice(s.start // step, -(-s.stop // step)) for s in (box.rows, box.columns)
            )
            own, near = numbers[part] == index + 1, numbers[part] > 0
            others = ndimage.binary_dilation(near & ~own, iterations=2) & ~own
            position = divmod(index, len(lines[1]))
            cores.append(Core(position, box, neighbours=others if others.any() else None))
    rows, columns = len(lines[0]), len(lines[1])
    notes = [f"{len(cores):,} cores in {rows} rows and {columns} columns; A1 is at the top left."]
    if empty := sorted({*np.ndindex(rows, columns)} - {core.position for core in cores}):
        notes.append(f"No tissue, or only a trace, at {', '.join(map(core_name, empty))}.")
    if stray := np.count_nonzero(np.bincount(piece, ~on_grid) >= _SMALLEST_CORE * usual):
        notes.append(f"Left out, as they lie off the grid: {stray} piece(s) of tissue.")
    if crowded := [core.name for core in cores if core.neighbours is not None]:
        notes.append(f"Parts of other cores are blanked out of the images of {len(crowded)} cores.")
    # Glass close to the tissue, for the far corners of a slide may not have been scanned.
    clearance = ndimage.distance_transform_cdt(~mask.tissue)
    glass = mask.grid.cell(int(np.abs(clearance - 4).argmin()))
    return Microarray(tuple(cores), tuple(notes), step, glass)


def _layout(tissue: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[np.ndarray], float] | None:
    """A grid's `_straightening`, then straightened its centres and `_lines`, and the diameter."""
    centres, diameter = _core_centres(tissue)
    if len(centres) < _FEWEST_CORES:
        return None
    turn = _straightening(centres)
    rows, columns = (_lines(values, diameter) for values in (centres @ turn).T)
    if rows is None or columns is None or len(centres) < _EMPTIEST * len(rows) * len(columns):
        return None
    return turn, centres @ turn, [rows, columns], diameter


def _core_centres(tissue: np.ndarray) -> tuple[np.ndarray, float]:
    """The `(core, 2)` centres of the cores that are nearly whole, and their diameter, in cells."""
    solid = ndimage.binary_closing(np.pad(tissue, 3))
    pieces, count = ndimage.label(solid)
    sizes = np.bincount(pieces.ravel())
    if not count:
        return np.zeros((0, 2)), 0
    depth = ndimage.distance_transform_edt(solid)
    radii = ndimage.maximum(depth, pieces, np.arange(1, count + 1))
    order = np.argsort(radii)
    weights = np.cumsum(sizes[1:][order])
    radius = radii[order][np.searchsorted(weights, weights[-1] / 2)]
    kernels, count = ndimage.label(depth > 0.6 * radius)
    centres = ndimage.center_of_mass(kernels > 0, kernels, np.arange(1, count + 1))
    return np.reshape(centres, (-1, 2)) - 3, 2 * float(radius)


def _straightening(centres: np.ndarray) -> np.ndarray:
    """The matrix that turns (y, x) rows so that the grid's rows are level."""
    distances, neighbours = KDTree(centres).query(centres, k=min(5, len(centres)))
    steps = (centres[neighbours] - centres[:, None])[:, 1:]
    steps = steps[distances[:, 1:] < 1.2 * np.median(distances[:, 1])]
    # The four directions of a grid coincide when their angles are multiplied by four.
    angle = np.angle(np.exp(4j * np.arctan2(*steps.T)).sum()) / 4
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def _lines(values: np.ndarray, diameter: float) -> np.ndarray | None:
    """Where the rows or columns lie, empty ones between them too; None if there are no such."""
    ordered = np.sort(values)
    groups = np.split(ordered, np.flatnonzero(np.diff(ordered) > diameter / 2) + 1)
    middles = np.array([np.median(group) for group in groups])
    gaps = np.diff(middles)
    pitch = np.median(gaps[gaps < 1.5 * gaps.min()]) if len(gaps) else diameter
    scatter = max(
        np.abs(group - middle).max() for group, middle in zip(groups, middles, strict=True)
    )
    if scatter > _WIDEST_SCATTER * pitch or pitch < 0.8 * diameter:
        return None
    # The aisle between two blocks of cores is no lost row, unless a whole one fits in it.
    numbers = np.r_[0, np.cumsum(np.floor(gaps / pitch + 0.25).clip(1))]
    return np.interp(np.arange(numbers[-1] + 1), numbers, middles)


def _box(cells: tuple[slice, slice], margin: int, step: int, slide: Cube) -> Box:
    top, left = (max(0, (each.start - margin) * step) for each in cells)
    bottom = min(slide.height, (cells[0].stop + margin) * step)
    return Box(top, left, bottom - top, min(slide.width, (cells[1].stop + margin) * step) - left)


def read_core_map(path: Path) -> dict[Position, MapEntry]:
    """Read a table with the columns `case`, `core` (or `row` and `column`) and perhaps `label`.

    Raises
    ------
    InputError
        If a position makes no sense or is listed twice.
    """
    entries: dict[Position, MapEntry] = {}
    for row in read_table(path, ["case"], ["core", "position", "row", "column", "label"]):
        text = row["core"] or row["position"] or f"{row['row']} {row['column']}".strip()
        if match := _POSITION.fullmatch(text):
            letters = [ord(letter) - 64 for letter in match[1].upper().rjust(2, "@")]
            position = 26 * letters[0] + letters[1] - 1, int(match[2]) - 1
        elif match := re.fullmatch(r"0*([1-9][0-9]{0,2}) 0*([1-9][0-9]{0,2})", text):
            position = int(match[1]) - 1, int(match[2]) - 1
        else:
            raise InputError(
                f"{path}, line {row.line}: '{text}' is no position. Give a column 'core' with "
                "names such as B3, or the columns 'row' and 'column', counted from 1."
            )
        if position in entries:
            raise InputError(f"{path}, line {row.line}: {core_name(position)} is listed twice.")
        case = "" if row["case"].casefold() in _NO_PATIENT else row["case"]
        entries[position] = MapEntry(case, row["label"])
    if not entries:
        raise InputError(f"{path}: lists no core.")
    return entries


def mapped(
    array: Microarray, core_map: Mapping[Position, MapEntry] | None, case: str | None = None
) -> Microarray:
    """The cores with the cases and labels of a map, or else all with `case`.

    Raises
    ------
    InputError
        If the map and the slide differ in rows or columns, or the map fits the slide better turned
        or mirrored: each core could then get another patient's name.
    """
    if core_map is None:
        return replace(array, cores=tuple(core._replace(case=case or "") for core in array.cores))
    filled = [position for position, entry in core_map.items() if entry.case]
    if array.shape not in (shape := _shape(list(core_map)), _shape(filled or [(0, 0)])):
        raise InputError(
            "The map has {} rows and {} columns, but the slide shows {} and {}. ".format(
                *shape, *array.shape
            )
            + "If an outer row or column is lost, take it out of the map and renumber the rest."
        )
    planned, found = np.zeros((2, *array.shape), bool)
    planned[tuple(np.transpose(filled or np.zeros((0, 2), int)))] = True
    found[tuple(np.transpose([core.position for core in array.cores]))] = True
    turned = [np.rot90(each, turns) for each in (planned, planned.T) for turns in range(4)]
    fits = any(each.shape == found.shape and (each == found).all() for each in turned)
    if fits and (found & ~planned).any():
        raise InputError(
            "The gaps in the slide match the map only if it is turned or mirrored. "
            "Write the map as the slide shows on the screen, with A1 at the top left."
        )
    blank = MapEntry("", "")
    cores = tuple(c._replace(**core_map.get(c.position, blank)._asdict()) for c in array.cores)
    notes = list(array.notes)
    if unknown := [core.name for core in cores if not core.case]:
        notes.append(f"The map gives no case for {', '.join(unknown)}. Is it the right way round?")
    return replace(array, cores=cores, notes=tuple(notes))


class _CorePixels(LazyArray):
    """A core's part of a slide, with glass in place of its neighbours, who are other patients."""

    def __init__(self, slide: Cube, array: Microarray, core: Core) -> None:
        whole = slide.data
        super().__init__(core.name, (slide.bands, *core.box[2:]), whole.dtype, chunks_of(whole))
        self._whole, self._core, self._step = whole, core, array.step
        self._glass = np.median(slide.read(array.glass), axis=(1, 2)).astype(whole.dtype)

    def _read(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        y, x = self._core.box[:2]
        down = range(rows.start + y, rows.stop + y, rows.step)
        across = range(columns.start + x, columns.stop + x, columns.step)
        values = window(self._whole, bands, down, across)
        if self._core.neighbours is None:
            return values
        cells = np.ix_(np.array(rows) // self._step, np.array(columns) // self._step)
        return np.where(self._core.neighbours[cells], self._glass[list(bands), None, None], values)


def cut_cores(
    slide: ImageRef, array: Microarray, project_folder: Path, progress: Progress = no_progress
) -> Intake:
    """Copy each core, without loss, to a file in a project's folder, ready for `add_study`.

    Any thread may call it. A core that was cut before keeps its file, and so its labels.
    """
    cube, fingerprint = slide.open(), slide.fingerprint()
    stem = slide.path.stem.removesuffix(".ome")
    intake = Intake(notes=[*array.notes, *cube.assumptions], are_cores=True)
    for done, core in enumerate(array.cores):
        progress("Cutting out the cores", done, len(array.cores))
        content = fingerprint, slide.variable, slide.plane, tuple(core.box), cube.calibrated
        code = hashlib.sha256(repr(content).encode()).hexdigest()[:8]
        path = project_folder / OWN_CUBES / f"{stem[:100]}_{core.name}_{code}.ome.tif"
        if not path.exists():
            write_ome_tiff(path, replace(cube, data=_CorePixels(cube, array, core), levels=()))
        entry = ImageEntry.of(ImageRef(path), core.case or None)
        intake.images.append(NewImage(replace(entry, name=f"{stem} {core.name}"), core.label))
    return intake
