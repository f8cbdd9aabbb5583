"""The controller's actions for the user's hand: the tools, the marks, undo and the look."""

from abc import abstractmethod
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from napari_mmlbp.core.annotations import Annotation, Kind
from napari_mmlbp.core.classes import IGNORE
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.geometry import area_of, rectangle
from napari_mmlbp.core.grade_map import Look
from napari_mmlbp.core.grid import Box
from napari_mmlbp.project.labels import Step
from napari_mmlbp.review.actions import Actions, action
from napari_mmlbp.review.state import PointerPath, Tool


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
    def set_brush(self, share: float) -> None:
        """Set the brush's width as a share of a tile's."""
        self._set(brush_share=min(max(share, 0.05), 2))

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
            if state.is_at_offer or (inspecting and not state.tool.labels):
                self.label_selection(name)
            else:
                self.pick_class(name)

    @action
    def click(self, y: float, x: float) -> None:
        """Use the tool in hand at one position."""
        tool = self._state.tool
        if tool.paints:
            self.drag([(y, x)])
        elif tool == Tool.OUTLINE:
            self.say("Hold the mouse button down, and draw around the region.")
        else:
            self.inspect(y, x)
            if tool == Tool.TILE and (tile := self._state.tile):
                self._annotate(Annotation(rectangle(tile), self._need_label(), "tile"))

    @action
    def drag(self, path: PointerPath) -> None:
        """Use the tool in hand along a path."""
        state, entry = self._state, self._state.need_cube()[0]
        area = area_of(state.area_drawn(path) & rectangle(Box(0, 0, entry.height, entry.width)))
        if area.is_empty:
            return
        if state.tool == Tool.REGION:
            self._set(point=None, region=area)
        elif state.tool == Tool.ERASE:
            self._project.labels.erase(entry.id, area)
        else:
            kind: Kind = "brush" if state.tool == Tool.BRUSH else "outline"
            self._annotate(Annotation(area, self._need_label(), kind))

    @action
    def label_selection(self, name: str) -> None:
        """Give the inspected tile or region a class."""
        if self._state.region is not None:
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
        name, confidence = grades.classes[grades.grade[cell]], float(grades.confidence[cell])
        self._answer(Annotation(tile, name, "accepted", state.graded_by, confidence))

    @action
    def undo(self) -> None:
        """Take back the last edit of labels or classes."""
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
            self.say("That counts with its area, but is too small for the model to learn from.")
