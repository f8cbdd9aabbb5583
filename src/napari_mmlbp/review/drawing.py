"""The controller's actions for the user's hand: the tools, the marks, undo and the look."""

import math
import uuid
from abc import abstractmethod
from dataclasses import asdict, replace
from typing import Any

import shapely
from pydantic import TypeAdapter, ValidationError
from shapely.geometry.base import BaseGeometry

from napari_mmlbp.core.annotations import Annotation, Kind
from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.geometry import area_of, bounding_box, rectangle
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.look import Look
from napari_mmlbp.project.label_list import Step
from napari_mmlbp.project.label_tables import Mark
from napari_mmlbp.project.readers import reader_name
from napari_mmlbp.review.actions import Actions, action
from napari_mmlbp.review.state import PointerPath, Tool

BRUSH_SIZES = 8, 160
"""The narrowest and the widest brush, in pixels of the screen."""
_SAME_CORNER = 6  # screen pixels; a click this near to a polygon's first or last corner closes it


class Drawing(Actions):
    """The part of `ReviewController` that turns clicks, drags and keys into marks."""

    @abstractmethod
    def inspect(self, y: float, x: float) -> None:
        """Select the tile at a position."""

    @abstractmethod
    def next_doubt(self) -> None:
        """Go to the next doubtful tile."""

    @action
    def set_tool(self, tool: Tool) -> None:
        """Take a tool in hand."""
        self._set(tool=tool)

    @action
    def set_brush(self, size: float) -> None:
        """Set the brush's width in pixels of the screen."""
        self._set(brush_size=round(min(max(size, BRUSH_SIZES[0]), BRUSH_SIZES[1])))

    @action
    def set_look(self, **changes: Any) -> None:
        """Change fields of the overlay's `Look`, which is saved with the project."""
        if (look := replace(self._state.look, **changes)) != self._state.look:
            self._set(look=look)
            self._project.configure(overlay=asdict(look))

    def _restore_look(self) -> None:
        try:
            self._set(look=TypeAdapter(Look).validate_python(dict(self._project.settings.overlay)))
        except ValidationError:
            self._set(look=Look())
            self.say("The overlay's saved look cannot be read, so it has the usual one.")

    @action
    def set_label(self, name: str) -> None:
        """Choose the class that the tools give."""
        self._set(chosen_class=name)

    @action
    def pick_class(self, name: str) -> None:
        """Get ready to draw in a class."""
        tool = self._state.tool
        self._set(chosen_class=name, tool=tool if tool.labels else Tool.BRUSH)

    def press_class(self, position: int) -> None:
        """A class's key: it labels what is being inspected, or else picks the class to draw in."""
        state = self._state
        inspecting = state.cell is not None or state.region is not None
        for name in state.project.labels.names[position : position + 1]:
            if inspecting and not state.tool.labels:
                self.label_selection(name)
            else:
                self.pick_class(name)

    @action
    def click(self, y: float, x: float, zoom: float = 1) -> None:
        """Use the tool in hand at one position, at `zoom` screen pixels to the cube's pixel."""
        tool, corners = self._state.tool, self._state.corners
        if tool.paints:
            self.drag([(y, x)], zoom)
        elif tool == Tool.OUTLINE:
            self.say("Hold the mouse button down, and draw around the region.")
        elif tool == Tool.POLYGON:
            ends = *corners[:1], *corners[-1:]
            if all(math.dist(end, (y, x)) * zoom > _SAME_CORNER for end in ends):
                self._set(corners=(*corners, (y, x)))
            elif len(corners) >= 3:
                self.close_polygon()
        else:
            self.inspect(y, x)
            if tool == Tool.TILE and (tile := self._state.tile):
                self._annotate(Annotation(rectangle(tile), self._need_label(), "tile"))

    @action
    def drag(self, path: PointerPath, zoom: float = 1) -> None:
        """Use the tool in hand along a path, at `zoom` screen pixels to the cube's pixel."""
        state, entry = self._state, self._state.need_cube()[0]
        image = rectangle(Box(0, 0, entry.height, entry.width))
        if (area := area_of(state.area_drawn(path, zoom) & image)).is_empty:
            return
        if state.tool == Tool.REGION:
            self._set(point=None, region=area)
        elif state.tool == Tool.ERASE:
            self._project.labels.erase(entry.id, area)
        elif state.tool == Tool.WAND:
            self._spread(area, state.brush_size / zoom)
        else:
            kind: Kind = "brush" if state.tool == Tool.BRUSH else "outline"
            self._annotate(Annotation(area, self._need_label(), kind))

    def _spread(self, touched: BaseGeometry, width: float) -> None:
        """Mark the tissue that is like what the wand touched, but for other classes' marks."""
        (entry, cube), tissue = self._state.need_cube(), self._state.tissue
        label = self._need_label()

        def work(_progress: object) -> BaseGeometry:
            from napari_mmlbp.review.wand import similar_area

            return similar_area(cube, tissue, touched, width)

        def done(area: BaseGeometry) -> None:
            labels = self._project.labels
            if (own := labels.class_for(label)) is None:
                return  # the class has been removed meanwhile, and its marks with it
            near = labels.annotations(entry.id).around(area.bounds)
            others = [each.geometry for each in near if each.label != own.name]
            area = area_of(area - shapely.union_all(others))
            if area.is_empty:
                self.say("The wand found no tissue there that is free of other classes' marks.")
            else:
                labels.annotate(entry.id, [Annotation(area, own.name, "outline")], "wand's mark")

        self.jobs.add("Following the tissue", work, done)

    @action
    def close_polygon(self) -> None:
        """Make a mark of the corners that were clicked, if there are any."""
        if len(corners := self._state.corners) >= 3:
            self.drag(corners)
            self._set(corners=())
        elif corners:
            self.say("A polygon needs three corners or more.")

    @action
    def delete_last(self) -> None:
        """Take back the polygon's last corner, or else delete the selected mark, if any."""
        if self._state.corners:
            self._set(corners=self._state.corners[:-1])
        elif self._state.mark:
            self.delete_mark()

    @action
    def select_mark(self, mark_id: str) -> None:
        """Inspect one of the current image's marks, and bring it into sight."""
        shape = {each.id: each.annotation.geometry for each in self._state.marks}[mark_id]
        self.set_tool(Tool.INSPECT)
        self._set(point=None, region=shape)
        self._arrival = bounding_box(shape)

    @action
    def reclass_mark(self, name: str) -> None:
        """Give the selected mark another class. Its shape and comment stay."""
        old, classes = self._need_own_mark(), self._project.labels.class_list
        if (chosen := classes[name]).id == old.class_id:
            return
        drawn = replace(old.annotation, label=chosen.tissue.name, model=None, confidence=None)
        drawn = replace(drawn, kind="tile") if drawn.is_tile else drawn
        new = old._replace(id=uuid.uuid4().hex, class_id=chosen.id, annotation=drawn)
        image = self._state.need_cube()[0].id
        self._project.labels.put_marks({image: [new]}, [old], classes, "change of a mark's class")
        self.say(f"The mark's class is changed from {old.annotation.label} to {drawn.label}.")

    @action
    def delete_mark(self) -> None:
        """Delete the selected mark."""
        labels = self._project.labels
        labels.put_marks({}, [self._need_own_mark()], labels.class_list, "deletion of a mark")
        self._set(region=None)
        self.say("The mark is deleted. Undo brings it back.")

    def _need_own_mark(self) -> Mark:
        if (mark := self._state.mark) is None:
            raise InputError("Click a mark in the list first.")
        if (owner := mark.annotation.reader) != self._project.labels.reader:
            raise InputError(f"Only {reader_name(owner)} can change that mark.")
        return mark

    @action
    def label_selection(self, name: str) -> None:
        """Give the inspected tile, region or mark a class."""
        if self._state.mark:
            self.reclass_mark(name)
        elif self._state.region is not None:
            self._annotate(Annotation(self._state.region, name, "outline"))
        else:
            self._answer(Annotation(rectangle(self._state.need_tile()), name, "tile"))

    @action
    def accept(self) -> None:
        """Make the model's grade of the inspected tile a label."""
        state, tile = self._state, rectangle(self._state.need_tile())
        grades, cell = state.grade_map.grades if state.grade_map else None, state.cell
        if grades is None or cell is None or not grades.graded[cell]:
            raise InputError("This tile has no grade to accept. Press a class's key to label it.")
        shares = grades.probabilities[cell]
        name, confidence = grades.classes[shares.argmax()], float(shares.max())
        self._answer(Annotation(tile, name, "accepted", state.graded_by, confidence))

    @action
    def undo(self) -> None:
        """Take back the last edit of labels or classes, or an unfinished polygon's corner."""
        if self._state.corners:
            self.delete_last()
            return
        self._tell_step("Undone", self._project.labels.undo(), "There is nothing to undo.")

    @action
    def redo(self) -> None:
        """Repeat the edit that was undone last."""
        self._tell_step("Redone", self._project.labels.redo(), "There is nothing to redo.")

    def _tell_step(self, verb: str, step: Step | None, otherwise: str) -> None:
        entry = self._project.cubes.get(step.cube) if step else None
        where = f" on {entry.name}" if entry and entry.id != self._state.image_id else ""
        self.say(f"{verb}: {step.what}{where}." if step else otherwise)

    def _need_label(self) -> str:
        if self._state.label is None:
            raise InputError("Add a class first, from the Classes menu.")
        return self._state.label

    def _answer(self, label: Annotation) -> None:
        was_offered = self._state.is_at_offer
        self._annotate(label)
        if was_offered:
            self.next_doubt()

    def _annotate(self, new: Annotation) -> None:
        entry, tissue = self._state.need_cube()[0], self._state.tissue
        what = {"brush": "brush stroke", "tile": "tile label", "accepted": "accepted grade"}
        if kept := self._project.labels.annotate(entry.id, [new], what.get(new.kind, new.kind)):
            names = ", ".join(dict.fromkeys(each.label for each in kept))
            self.say(f"Your {names} inside the outline stays. Paint over it to change it.")
        elif new.label == IGNORE.name:
            return
        elif tissue and tissue.clip(new.geometry).is_empty:
            self.say("That is saved, but no tissue was found there, so it counts for nothing.")
        elif not new.cover(self._project.grid(entry.id)).claims.any():
            self.say("That counts with its area and teaches the map, but is too small for a tile.")
