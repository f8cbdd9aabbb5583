"""The tools: what a click or a drag on the cube does."""

from collections.abc import Sequence
from enum import Enum

import shapely
from psygnal import Signal
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.core.annotations import Annotation, Kind
from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.geometry import area_of, rectangle, stroke
from napari_mmlbp.core.grid import Box
from napari_mmlbp.project.labels import Step
from napari_mmlbp.review.inspection import Inspector
from napari_mmlbp.review.state import Review

PointerPath = Sequence[tuple[float, float]]
"""(y, x) positions in the cube, where whole numbers are pixel centres."""


class Tool(Enum):
    INSPECT = "Inspect"
    REGION = "Region"
    TILE = "Tile"
    BRUSH = "Brush"
    OUTLINE = "Outline"
    ERASE = "Erase"

    @property
    def drags(self) -> bool:
        """A drag draws with this tool; with the others it pans."""
        return self not in (Tool.INSPECT, Tool.TILE)

    @property
    def paints(self) -> bool:
        return self in (Tool.BRUSH, Tool.ERASE)

    @property
    def labels(self) -> bool:
        return self in (Tool.TILE, Tool.BRUSH, Tool.OUTLINE)


class Annotator:
    changed = Signal()
    """The tool, the class or the brush changed."""

    def __init__(self, review: Review, inspector: Inspector) -> None:
        self._review, self._inspector = review, inspector
        self.tool = Tool.INSPECT
        self._label = ""
        self.brush_share = 0.4

    @property
    def label(self) -> str | None:
        """The class that the tools give."""
        names = self._review.project.labels.names
        return self._label if self._label in (*names, IGNORE.name) else next(iter(names), None)

    @property
    def brush_width(self) -> float:
        return self.brush_share * self._review.project.tile_size

    def set_tool(self, tool: Tool) -> None:
        self.tool = tool
        self.changed.emit()

    def set_label(self, name: str) -> None:
        self._label = name
        self.changed.emit()

    def set_brush(self, share: float) -> None:
        """Set the brush's width as a share of a tile's."""
        self.brush_share = min(max(share, 0.05), 2)
        self.changed.emit()

    def scale_brush(self, factor: float) -> None:
        self.set_brush(self.brush_share * factor)

    def click(self, y: float, x: float) -> None:
        if self.tool.paints:
            self.drag([(y, x)])
        elif self.tool == Tool.OUTLINE:
            self._review.say("Hold the mouse button down, and draw around the region.")
        else:
            self._inspector.inspect(y, x)
            if self.tool == Tool.TILE and self._inspector.cell is not None:
                self.label_inspected(self._need_label())

    def drag(self, path: PointerPath) -> None:
        entry, _ = self._review.need_cube()
        area = area_of(self.area_drawn(path) & rectangle(Box(0, 0, entry.height, entry.width)))
        if area.is_empty:
            return
        if self.tool == Tool.REGION:
            self._inspector.inspect_region(area)
        elif self.tool == Tool.ERASE:
            self._review.project.labels.erase(entry.id, area)
        else:
            kind: Kind = "brush" if self.tool == Tool.BRUSH else "outline"
            new = Annotation(area, self._need_label(), kind)
            self._add(new, "brush stroke" if kind == "brush" else "outline")

    def area_drawn(self, path: PointerPath) -> BaseGeometry:
        points = [(x + 0.5, y + 0.5) for y, x in path]
        if self.tool.paints:
            return stroke(points, self.brush_width)
        if len(points) < 3:
            return shapely.Polygon()
        # A hand that goes round more than once must not punch a hole.
        return area_of(shapely.make_valid(shapely.Polygon(points), method="structure"))

    def label_inspected(self, name: str) -> None:
        """Give the inspected tile or region a class."""
        if self._inspector.region is not None:
            self._add(Annotation(self._inspector.region, name, "outline"), "outline")
        else:
            self._add(Annotation(self._inspected_tile(), name, "tile"), "tile label")

    def accept(self) -> None:
        """Make the model's grade of the inspected tile a label."""
        review, tile, cell = self._review, self._inspected_tile(), self._inspector.cell
        grades = review.grade_map.grades if review.grade_map else None
        if grades is None or cell is None or not grades.graded[cell]:
            raise InputError("This tile has no grade to accept. Press a class's key to label it.")
        name, confidence = grades.classes[grades.grade[cell]], float(grades.confidence[cell])
        self._add(
            Annotation(tile, name, "accepted", review.graded_by, confidence), "accepted grade"
        )

    def undo(self) -> None:
        self._report("Undone", self._review.project.labels.undo(), "There is nothing to undo.")

    def redo(self) -> None:
        self._report("Redone", self._review.project.labels.redo(), "There is nothing to redo.")

    def _report(self, verb: str, step: Step | None, otherwise: str) -> None:
        entry = self._review.project.cubes.get(step.cube) if step else None
        where = f" on {entry.name}" if entry and entry != self._review.entry else ""
        self._review.say(f"{verb}: {step.what}{where}." if step else otherwise)

    def _need_label(self) -> str:
        if self.label is None:
            raise InputError("Add a class first, from the Classes menu.")
        return self.label

    def _inspected_tile(self) -> BaseGeometry:
        self._review.need_cube()
        grade_map, point = self._review.grade_map, self._inspector.point
        tile = grade_map.tiles.at(*point) if grade_map and point else None
        if grade_map is None or tile is None:
            raise InputError("Click a tile first.")
        return rectangle(grade_map.tiles.cell(tile))

    def _add(self, annotation: Annotation, what: str) -> None:
        review, entry = self._review, self._review.need_cube()[0]
        kept = review.project.labels.annotate(entry.id, [annotation], what)
        if kept:
            names = ", ".join(dict.fromkeys(each.label for each in kept))
            review.say(f"Your {names} inside the outline stays. Paint over it to change it.")
        elif annotation.label == IGNORE.name:
            return
        elif review.tissue and review.tissue.clip(annotation.geometry).is_empty:
            review.say("That is saved, but no tissue was found there, so it counts for nothing.")
        elif not annotation.cover(review.project.grid(entry.id)).claims.any():
            review.say("That counts with its area, but is too small for the model to learn from.")
