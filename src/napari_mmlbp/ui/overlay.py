"""The layers above the cube: grades, the user's labels, and what is being pointed at or drawn."""

from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from napari.layers import Surface
from psygnal import Signal
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.core.annotations import CONFLICT, Annotation
from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.grade_map import PINK, GradeMap, Look, Marks, piece_colours, pieces_at, rgb
from napari_mmlbp.core.grid import Box, Grid
from napari_mmlbp.core.predictions import Status
from napari_mmlbp.core.tissue_mask import TissueMask
from napari_mmlbp.review.loop import Loop
from napari_mmlbp.ui import meshes, swapping
from napari_mmlbp.ui.cube_view import CubeView
from napari_mmlbp.ui.meshes import Mesh

if TYPE_CHECKING:
    from napari.components import ViewerModel

NAMES = {"grades": "Grades", "labels": "Your labels", "pointer": "Selection"}

_WHITE, _BLACK = (1, 1, 1, 1), (0, 0, 0, 1)
_EDGE = np.array([0.65, 0.65, 0.65, 1])  # darkens a colour, so that a line shows on its fill
_LINE = 0.03  # of a tile's side


class Overlay:
    """Views of the review. A layer that the user deletes comes back when it is next needed."""

    look_changed = Signal()

    def __init__(self, viewer: "ViewerModel", loop: Loop, cubes: CubeView) -> None:
        self._viewer, self._loop, self._review, self._cubes = viewer, loop, loop.review, cubes
        self.look = Look()
        self.layers: dict[str, Surface] = {}
        self._drawn: WeakKeyDictionary[Annotation, tuple[object, Mesh]] = WeakKeyDictionary()
        self._labels_drawn: object = None
        self._bare: Box | None = None
        self._wishes: dict[int, bool] = {}
        self._review.shown_changed.connect(self.redraw)
        loop.inspector.changed.connect(self._follow_inspector)
        cubes.placed.connect(self._place)
        cubes.covered.connect(self._raise)

    def set_look(self, **changes: Any) -> None:
        before, self.look = self.look, replace(self.look, **changes)
        if before == self.look:
            return
        self._show_layers()
        if "opacity" in changes and "grades" in self.layers:
            self.layers["grades"].opacity = self.look.opacity
        if changes.keys() != {"opacity"}:
            self.redraw()
        self.look_changed.emit()

    def wish(self, section: int, grades: bool | None) -> None:
        """Hide the grades while no section on show wants them. None: `section` is out of sight."""
        self._wishes.pop(section, None)
        if grades is not None:
            self._wishes[section] = grades
        self._show_layers()

    def _is_visible(self, kind: str) -> bool:
        wanted = kind != "grades" or any(self._wishes.values()) or not self._wishes
        return kind == "pointer" or (self.look.visible and wanted)

    def _show_layers(self) -> None:
        for kind, layer in self.layers.items():
            if layer.visible != self._is_visible(kind):
                layer.visible = self._is_visible(kind)

    def _on_eye(self, _event: object) -> None:
        """The eye in napari's layer list overrules both the panel's tick and its tab."""
        if (visible := self.layers["grades"].visible) != self._is_visible("grades"):
            self._wishes = dict.fromkeys(self._wishes, True)
            self.set_look(visible=visible)

    def redraw(self) -> None:
        grade_map, entry = self._review.grade_map, self._review.entry
        if grade_map is None or entry is None or self._cubes.layer is None:
            return
        self._bare = self._offered_tile()
        self._draw("grades", _grades(grade_map, self.look, self._bare))
        annotations = self._review.project.labels.annotations(entry.id)
        drawn = (
            annotations,
            grade_map.tissue,
            grade_map.classes,
            grade_map.grid,
            self._review.project.tile_size,
        )
        if drawn != self._labels_drawn or self.layers.get("labels") not in self._viewer.layers:
            self._labels_drawn = drawn
            self._draw(
                "labels", meshes.join([*self._regions(grade_map, annotations), _marks(grade_map)])
            )
            self.draw_pointer()
        self.layers["grades"].metadata.update(
            grade_map=grade_map,
            source=entry.source.path,
            pixel_size=self._review.need_cube()[1].pixel_size,
            model=self._review.graded_by if grade_map.grades else None,
        )
        self.layers["labels"].metadata.update(annotations=annotations, classes=grade_map.classes)

    def draw_pointer(self) -> None:
        grade_map, inspector = self._review.grade_map, self._loop.inspector
        if grade_map is None or self._cubes.layer is None:
            return
        line, parts = _LINE * grade_map.grid.size, []
        if inspector.region is not None:
            parts = [meshes.outline(inspector.region, 3 * line, _BLACK)]
            parts += [meshes.outline(inspector.region, 1.5 * line, _WHITE)]
        elif inspector.point and inspector.cell is not None:
            for grid in {grade_map.tiles, grade_map.grid}:
                corners = meshes.cell_corners(grid, np.array([grid.at(*inspector.point)]))
                width = _LINE * grid.step
                parts += [meshes.frames(corners, 0, 3 * width, _BLACK)]
                parts += [meshes.frames(corners, 0.7 * width, 2.3 * width, _WHITE)]
        self._draw("pointer", meshes.join(parts))

    def draw_sketch(self, area: BaseGeometry, colour: str) -> None:
        """Show what a drag has drawn so far, until the next `draw_pointer`."""
        edge = meshes.outline(area, _LINE * self._review.project.tile_size, _BLACK)
        self._draw("pointer", meshes.join([meshes.filled(area, (*rgb(colour), 0.6)), edge]))

    def _follow_inspector(self) -> None:
        self.draw_pointer()
        if self._bare != self._offered_tile():
            self.redraw()

    def _offered_tile(self) -> Box | None:
        """The queue's tile, which is left untinted for the user to judge."""
        grade_map, point = self._review.grade_map, self._loop.inspector.point
        tile = (
            grade_map.tiles.at(*point)
            if grade_map and point and self._loop.queue.is_at_offer
            else None
        )
        return grade_map.tiles.cell(tile) if grade_map and tile is not None else None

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
                parts = [meshes.filled(shape, (*colour, 0.45))] if each.kind == "brush" else []
                parts += [meshes.outline(shape, line, np.append(colour, 1) * _EDGE)]
                self._drawn[each] = style, meshes.join(parts)
        return [self._drawn[each][1] for each in regions]

    def _draw(self, kind: str, mesh: Mesh) -> None:
        # With the cube's corners in every mesh, no layer's extent ever changes.
        entry = self._review.need_cube()[0]
        size = np.array([entry.width, entry.height], np.float32)
        mesh = meshes.join([meshes.convex(np.array([[(0, 0), (0, 0), size]]), (0, 0, 0, 0)), mesh])
        data = np.clip(mesh.vertices, 0, size)[:, ::-1] - 0.5, mesh.faces
        layer = self.layers.get(kind)
        if layer is None or layer not in self._viewer.layers:
            self._add(kind, data, mesh.colours)
        elif not all(
            map(np.array_equal, (layer.vertices, layer.vertex_colors), (data[0], mesh.colours))
        ):
            # Only the canvas hears of it, and once: the viewer would lay out all layers anew.
            resized = not np.array_equal(layer.vertices[2], data[0][2])
            with layer.events.blocker_all():
                layer.vertex_colors = mesh.colours
                layer.data = data
            if resized:
                layer.data = data
            else:
                layer.events.set_data()

    def _add(self, kind: str, data: tuple[np.ndarray, np.ndarray], colours: np.ndarray) -> None:
        layer = self.layers[kind] = Surface(
            data,
            vertex_colors=colours,
            name=NAMES[kind],
            shading="none",
            blending="translucent_no_depth",
            opacity=self.look.opacity if kind == "grades" else 1.0,
            visible=self._is_visible(kind),
            metadata={"mmlbp_overlay": kind},
            **self._cubes.placement(),
        )
        if kind == "grades":
            layer.events.opacity.connect(lambda _: self.set_look(opacity=layer.opacity))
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
            swapping.remove(self._viewer.layers, self._present())
        for layer in self._present():
            if (
                not np.array_equal(layer.affine.affine_matrix, placement["affine"])
                or layer.units != placement["units"]
            ):
                layer.affine, layer.units = placement["affine"], placement["units"]
        self._labels_drawn = None
        self.redraw()
        self._raise()

    def _raise(self) -> None:
        layers, mine = self._viewer.layers, self._present()
        if mine and list(layers)[-len(mine) :] != mine:
            selected = layers.selection.active
            layers.move_multiple([layers.index(each) for each in mine], len(layers))
            layers.selection.active = selected


def _grades(grade_map: GradeMap, look: Look, bare: Box | None) -> Mesh:
    colours, cells = piece_colours(grade_map, look), len(grade_map.grid)
    if bare:
        colours[grade_map.grid.touching(bare)] = 0
    if grade_map.tissue is None:
        return meshes.join([])
    corners, pieces = _pieces(grade_map.tissue, grade_map.grid, grade_map.marks)
    tinted = colours[pieces, 3] > 0
    strange = (colours[:cells, 3] > 0) & (grade_map.status == Status.UNFAMILIAR)
    crossed = meshes.cell_corners(grade_map.grid, np.flatnonzero(strange & (look.mode != "tissue")))
    slashes = meshes.lines(crossed[:, 3], crossed[:, 1], 2 * _LINE * grade_map.grid.step, _WHITE)
    return meshes.join([meshes.convex(corners[tinted], colours[pieces[tinted]]), slashes])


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
    return meshes.box_corners(boxes), runs[heads, 3]


def _marks(grade_map: GradeMap) -> Mesh:
    """A frame with a folded corner on each labelled tile, and a cross on each conflict."""
    tiles, line = grade_map.tiles, _LINE * grade_map.grid.size
    cells = np.flatnonzero(grade_map.tile_labels >= 0)
    palette = np.array([(*rgb(each.colour), 1) for each in grade_map.classes]).reshape(-1, 4)
    corners, colours = meshes.cell_corners(tiles, cells), palette[grade_map.tile_labels[cells]]
    folds = corners[:, :1] + (corners[:, [0, 1, 3]] - corners[:, :1]) / 4
    crossed = meshes.cell_corners(tiles, np.flatnonzero(grade_map.tile_labels == CONFLICT))
    return meshes.join(
        [
            meshes.convex(folds, _WHITE),
            meshes.lines(folds[:, 1], folds[:, 2], line, colours * _EDGE),
            meshes.frames(corners, 0, line, colours * _EDGE),
            meshes.lines(crossed[:, 0], crossed[:, 2], 2 * line, (*rgb(PINK), 1)),
            meshes.lines(crossed[:, 1], crossed[:, 3], 2 * line, (*rgb(PINK), 1)),
        ]
    )
