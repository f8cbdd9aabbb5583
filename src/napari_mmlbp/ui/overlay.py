"""The layers above the cube: grades, the user's labels, and what is selected or being drawn.

They are meshes of coloured triangles. Unlike an image with one pixel per tile, triangles end
exactly where a cut-short tile ends, and their number does not depend on the cube's pixels.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import shapely
from napari.layers import Surface
from numpy.typing import ArrayLike
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.core.annotations import CONFLICT, Annotation
from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.grade_map import PINK, GradeMap, Look, Marks, piece_colours, pieces_at, rgb
from napari_mmlbp.core.grid import Box, Grid
from napari_mmlbp.core.predictions import Status
from napari_mmlbp.core.tissue_mask import TissueMask
from napari_mmlbp.review.controller import ReviewController
from napari_mmlbp.review.state import ReviewState
from napari_mmlbp.ui.cube_view import OVERLAY, CubeView
from napari_mmlbp.ui.napari_internals import remove_layers, replace_mesh

if TYPE_CHECKING:
    pass

NAMES = {"grades": "Grades", "labels": "Your labels", "pointer": "Selection"}
_WHITE, _BLACK = (1, 1, 1, 1), (0, 0, 0, 1)
_EDGE = np.array([0.65, 0.65, 0.65, 1])  # darkens a colour, so that a line shows on its fill
_LINE = 0.03  # of a tile's side


class Mesh(NamedTuple):
    """Coloured triangles. `faces` is `(triangle, 3)` indices into `vertices`."""

    vertices: np.ndarray
    """`(vertex, 2)` as (x, y), where pixel (0, 0) is the square from 0 to 1."""
    faces: np.ndarray
    colours: np.ndarray
    """`(vertex, 4)`."""


def join(meshes: Iterable[Mesh]) -> Mesh:
    """One mesh, in which later parts cover earlier ones."""
    parts = [convex(np.zeros((0, 3, 2)), (0, 0, 0, 0)), *meshes]
    starts = np.cumsum([0] + [len(part.vertices) for part in parts[:-1]])
    return Mesh(
        np.concatenate([part.vertices for part in parts]),
        np.concatenate([part.faces + start for part, start in zip(parts, starts, strict=True)]),
        np.concatenate([part.colours for part in parts]),
    )


def convex(corners: np.ndarray, colours: ArrayLike) -> Mesh:
    """Fill `(shape, corner, 2)` convex shapes, in one RGBA colour or one for each."""
    count, sides = corners.shape[:2]
    fan = np.array([(0, corner, corner + 1) for corner in range(1, sides - 1)])
    return Mesh(
        corners.reshape(-1, 2).astype(np.float32),
        (np.arange(count)[:, None, None] * sides + fan).reshape(-1, 3),
        np.repeat(np.broadcast_to(np.asarray(colours, np.float32), (count, 4)), sides, axis=0),
    )


def cell_corners(grid: Grid, cells: np.ndarray) -> np.ndarray:
    """`(cell, 4, 2)`: each cell's corners, clockwise from the top left."""
    return box_corners(grid.cells(cells))


def box_corners(boxes: np.ndarray) -> np.ndarray:
    """`(box, 4, 2)`: the corners of (y, x, height, width) rows, clockwise from the top left."""
    unit = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], float)
    return boxes[:, None, 1::-1] + unit * boxes[:, None, :1:-1]


def frames(corners: np.ndarray, outer: float, inner: float, colours: ArrayLike) -> Mesh:
    """A band inside each rectangle, from `outer` to `inner` pixels in from its edge."""
    inward = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)])
    room = (corners[:, 2] - corners[:, 0])[:, None] / 2
    out, within = (corners + inward * np.minimum(depth, room) for depth in (outer, inner))
    sides = np.stack([out, np.roll(out, -1, 1), np.roll(within, -1, 1), within], axis=2)
    each = np.broadcast_to(np.asarray(colours), (len(corners), 4))
    return convex(sides.reshape(-1, 4, 2), np.repeat(each, 4, axis=0))


def lines(starts: np.ndarray, ends: np.ndarray, width: float, colour: ArrayLike) -> Mesh:
    """Straight lines between `(line, 2)` points, `width` pixels wide."""
    along = ends - starts
    across = along[:, ::-1] * (-1, 1) * width / 2 / np.maximum(np.hypot(*along.T), 1e-9)[:, None]
    corners = [starts + across, ends + across, ends - across, starts - across]
    return convex(np.stack(corners, axis=1), colour)


def outline(geometry: BaseGeometry, width: float, colour: ArrayLike) -> Mesh:
    """A line along each of an area's edges, those of its holes too."""
    rings = shapely.get_rings(shapely.get_parts(geometry))
    points, ring = shapely.get_coordinates(rings, return_index=True)
    joined = ring[:-1] == ring[1:]
    return lines(points[:-1][joined], points[1:][joined], width, colour)


def filled(geometry: BaseGeometry, colour: ArrayLike) -> Mesh:
    """An area in one RGBA colour."""
    triangles = shapely.constrained_delaunay_triangles(geometry)
    return convex(shapely.get_coordinates(triangles).reshape(-1, 4, 2)[:, :3], colour)


class Overlay:
    """Draws the state in three layers. A layer that the user deletes comes back when needed."""

    def __init__(self, controller: ReviewController, cubes: CubeView) -> None:
        self._viewer, self._controller, self._cubes = cubes.viewer, controller, cubes
        self.layers: dict[str, Surface] = {}
        self._drawn: WeakKeyDictionary[Annotation, tuple[object, Mesh]] = WeakKeyDictionary()
        self._drawn_from: dict[str, object] = {}  # by layer, the values that its mesh shows
        self._wishes: dict[int, bool] = {}
        controller.changed.connect(self._on_changed)
        cubes.placed.connect(self._place)
        cubes.covered.connect(self._raise)

    @property
    def _look(self) -> Look:
        return self._controller.state.look

    def _on_changed(self, topics: frozenset[str]) -> None:
        if "look" in topics:
            self._show_layers()
            if (layer := self.layers.get("grades")) and layer.opacity != self._look.opacity:
                layer.opacity = self._look.opacity
        if topics & {"grade_map", "look", "point", "region", "offer"}:
            self.redraw()

    def wish(self, section: int, grades: bool | None) -> None:
        """Note whether a section wants the grades shown; None once it is out of sight.

        The grades are hidden while sections are on show and none of them wants them.
        """
        self._wishes.pop(section, None)
        if grades is not None:
            self._wishes[section] = grades
        self._show_layers()

    def _is_visible(self, kind: str) -> bool:
        wanted = kind != "grades" or any(self._wishes.values()) or not self._wishes
        return kind == "pointer" or (self._look.visible and wanted)

    def _show_layers(self) -> None:
        for kind, layer in self.layers.items():
            if layer.visible != self._is_visible(kind):
                layer.visible = self._is_visible(kind)

    def _on_eye(self, _event: object) -> None:
        """The eye in napari's layer list overrules both the panel's tick and its tab."""
        if (visible := self.layers["grades"].visible) != self._is_visible("grades"):
            self._wishes = dict.fromkeys(self._wishes, True)
            self._controller.set_look(visible=visible)

    def redraw(self) -> None:
        """Draw each layer that is missing, or whose content has changed since it was drawn."""
        state = self._controller.state
        grade_map, entry = state.grade_map, state.entry
        if grade_map is None or entry is None or self._cubes.layer is None:
            return
        bare = state.tile if state.is_at_offer else None  # left untinted for the user to judge
        annotations, grid = state.project.labels.annotations(entry.id), grade_map.grid
        if self._is_stale("grades", grade_map, replace(state.look, opacity=1, visible=True), bare):
            self._draw("grades", _grades(grade_map, state.look, bare))
        if self._is_stale("labels", annotations, grade_map.tissue, grade_map.classes, grid):
            regions = self._regions(grade_map, annotations)
            self._draw("labels", join([*regions, _marks(grade_map)]))
        if self._is_stale("pointer", state.region, state.point, grid):
            self._draw("pointer", _selection(state, grade_map))
        self.layers["grades"].metadata.update(
            grade_map=grade_map,
            source=entry.source.path,
            pixel_size=state.need_cube()[1].pixel_size,
            model=state.graded_by if grade_map.grades else None,
        )
        self.layers["labels"].metadata.update(annotations=annotations, classes=grade_map.classes)

    def draw_sketch(self, area: BaseGeometry, colour: str) -> None:
        """Show what a drag has drawn so far, until `end_sketch`."""
        edge = outline(area, _LINE * self._controller.state.project.tile_size, _BLACK)
        self._draw("pointer", join([filled(area, (*rgb(colour), 0.6)), edge]))

    def end_sketch(self) -> None:
        """Have the next `redraw` show the selection in place of the sketch."""
        self._drawn_from.pop("pointer", None)

    def _is_stale(self, kind: str, *content: object) -> bool:
        """Whether a layer must be drawn to show `content`, which is noted as drawn."""
        before, self._drawn_from[kind] = self._drawn_from.get(kind), content
        return before != content or self.layers.get(kind) not in self._viewer.layers

    def _regions(self, grade_map: GradeMap, annotations: tuple[Annotation, ...]) -> list[Mesh]:
        colours, line = (
            {each.name: each.colour for each in (*grade_map.classes, IGNORE)},
            _LINE * grade_map.grid.size,
        )
        regions = [each for each in annotations if not each.is_tile]
        for each in regions:
            style = colours[each.label], line
            if each not in self._drawn or self._drawn[each][0] != style:
                colour, shape = rgb(colours[each.label]), each.geometry.simplify(line / 4)
                parts = [filled(shape, (*colour, 0.45))] if each.kind == "brush" else []
                parts += [outline(shape, line, np.append(colour, 1) * _EDGE)]
                self._drawn[each] = style, join(parts)
        return [self._drawn[each][1] for each in regions]

    def _draw(self, kind: str, mesh: Mesh) -> None:
        # With the cube's corners in every mesh, no layer's extent ever changes.
        entry = self._controller.state.need_cube()[0]
        size = np.array([entry.width, entry.height], np.float32)
        mesh = join([convex(np.array([[(0, 0), (0, 0), size]]), (0, 0, 0, 0)), mesh])
        data = np.clip(mesh.vertices, 0, size)[:, ::-1] - 0.5, mesh.faces
        layer = self.layers.get(kind)
        if layer is None or layer not in self._viewer.layers:
            self._add(kind, data, mesh.colours)
        elif not all(
            map(np.array_equal, (layer.vertices, layer.vertex_colors), (data[0], mesh.colours))
        ):
            resized = not np.array_equal(layer.vertices[2], data[0][2])
            replace_mesh(layer, data, mesh.colours, resized=resized)

    def _add(self, kind: str, data: tuple[np.ndarray, np.ndarray], colours: np.ndarray) -> None:
        layer = self.layers[kind] = Surface(
            data,
            vertex_colors=colours,
            name=NAMES[kind],
            shading="none",
            blending="translucent_no_depth",
            opacity=self._look.opacity if kind == "grades" else 1.0,
            visible=self._is_visible(kind),
            metadata={OVERLAY: kind},
            **self._cubes.placement(),
        )
        if kind == "grades":
            layer.events.opacity.connect(lambda _: self._controller.set_look(opacity=layer.opacity))
            layer.events.visible.connect(self._on_eye)
        selected = self._viewer.layers.selection.active
        self._viewer.layers.append(layer)
        self._viewer.layers.selection.active = selected or self._cubes.anchor
        self._raise()

    def _present(self) -> list[Surface]:
        return [self.layers[kind] for kind in NAMES if self.layers.get(kind) in self._viewer.layers]

    def _place(self) -> None:
        placement = self._cubes.placement()
        if self._cubes.anchor is None:
            remove_layers(self._viewer.layers, self._present())
        for layer in self._present():
            if (
                not np.array_equal(layer.affine.affine_matrix, placement["affine"])
                or layer.units != placement["units"]
            ):
                layer.affine, layer.units = placement["affine"], placement["units"]
        self._drawn_from.clear()
        self.redraw()
        self._raise()

    def _raise(self) -> None:
        layers, mine = self._viewer.layers, self._present()
        if mine and list(layers)[-len(mine) :] != mine:
            selected = layers.selection.active
            layers.move_multiple([layers.index(each) for each in mine], len(layers))
            layers.selection.active = selected


def _selection(state: ReviewState, grade_map: GradeMap) -> Mesh:
    """A white line edged in black around the inspected region, or the inspected tile and cell."""
    line, parts = _LINE * grade_map.grid.size, []
    if state.region is not None:
        parts = [outline(state.region, 3 * line, _BLACK)]
        parts += [outline(state.region, 1.5 * line, _WHITE)]
    elif state.point and state.cell is not None:
        for grid in {grade_map.tiles, grade_map.grid}:
            corners = cell_corners(grid, np.array([grid.at(*state.point)]))
            width = _LINE * grid.step
            parts += [frames(corners, 0, 3 * width, _BLACK)]
            parts += [frames(corners, 0.7 * width, 2.3 * width, _WHITE)]
    return join(parts)


def _grades(grade_map: GradeMap, look: Look, bare: Box | None) -> Mesh:
    colours, cells = piece_colours(grade_map, look), len(grade_map.grid)
    if bare:
        colours[grade_map.grid.touching(bare)] = 0
    if grade_map.tissue is None:
        return join([])
    corners, pieces = _pieces(grade_map.tissue, grade_map.grid, grade_map.marks)
    tinted = colours[pieces, 3] > 0
    strange = (colours[:cells, 3] > 0) & (grade_map.status == Status.UNFAMILIAR)
    crossed = cell_corners(grade_map.grid, np.flatnonzero(strange & (look.mode != "tissue")))
    slashes = lines(crossed[:, 3], crossed[:, 1], 2 * _LINE * grade_map.grid.step, _WHITE)
    return join([convex(corners[tinted], colours[pieces[tinted]]), slashes])


@lru_cache(maxsize=1)
def _pieces(tissue: TissueMask, grid: Grid, marks: Marks) -> tuple[np.ndarray, np.ndarray]:
    """Rectangles that cover the tissue, as corners, and the piece that each belongs to."""
    top, left = (
        np.union1d(np.arange(0, side, tissue.grid.step), np.arange(0, side, grid.step))
        for side in (grid.height, grid.width)
    )
    bottom, right = np.r_[top[1:], grid.height], np.r_[left[1:], grid.width]
    pieces = pieces_at(grid, tissue, marks, (top + bottom) // 2, (left + right) // 2)
    # A rectangle is a run along a row, stretched down over the rows that repeat it.
    starts = np.diff(pieces, axis=1, prepend=-2) != 0
    row, first = np.nonzero(starts)
    last = np.nonzero(np.roll(starts, -1, axis=1))[1]
    order = np.lexsort((row, last, first, pieces[row, first]))
    row, first, last = row[order], first[order], last[order]
    runs = np.c_[row - np.arange(len(row)), first, last, pieces[row, first]]
    heads = np.flatnonzero(np.diff(runs, axis=0, prepend=-2).any(axis=1))
    y, x, tails = top[row[heads]], left[first[heads]], np.r_[heads[1:], len(row)] - 1
    boxes = np.c_[y, x, bottom[row[tails]] - y, right[last[heads]] - x]
    return box_corners(boxes), runs[heads, 3]


def _marks(grade_map: GradeMap) -> Mesh:
    """A frame with a folded corner on each labelled tile, and a cross on each conflict."""
    tiles, line = grade_map.tiles, _LINE * grade_map.grid.size
    cells = np.flatnonzero(grade_map.tile_labels >= 0)
    palette = np.array([(*rgb(each.colour), 1) for each in grade_map.classes]).reshape(-1, 4)
    corners, colours = cell_corners(tiles, cells), palette[grade_map.tile_labels[cells]]
    folds = corners[:, :1] + (corners[:, [0, 1, 3]] - corners[:, :1]) / 4
    crossed = cell_corners(tiles, np.flatnonzero(grade_map.tile_labels == CONFLICT))
    return join(
        [
            convex(folds, _WHITE),
            lines(folds[:, 1], folds[:, 2], line, colours * _EDGE),
            frames(corners, 0, line, colours * _EDGE),
            lines(crossed[:, 0], crossed[:, 2], 2 * line, (*rgb(PINK), 1)),
            lines(crossed[:, 1], crossed[:, 3], 2 * line, (*rgb(PINK), 1)),
        ]
    )
