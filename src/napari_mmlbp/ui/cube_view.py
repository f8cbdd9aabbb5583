"""Keeps the viewer's image layers and the review's current cube in step, both ways."""

from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Layer
from psygnal import Signal
from qtpy.QtCore import QTimer
from vispy.gloo.context import get_current_canvas

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.project.unnamed import has_work
from napari_mmlbp.review.loop import Loop
from napari_mmlbp.ui import swapping
from napari_mmlbp.ui.cube_layers import CLASSES, CUBE, cube_of
from napari_mmlbp.ui.image.browsing import display_of

if TYPE_CHECKING:
    from napari.components import ViewerModel

DERIVED = "mmlbp_derived"
"""The metadata key of a layer that was made from the current cube, and goes when that does."""

_SHOWING = "Showing the image"
_MOVES = ("scale", "translate", "rotate", "shear", "affine", "units")
_TILES_IN_SIGHT = 5


class CubeView:
    """Opening an image makes it the current cube; choosing another cube replaces the layers."""

    placed = Signal()
    """`anchor` is another layer, or has moved."""
    covered = Signal()
    """A layer was added, perhaps above the overlays."""

    def __init__(self, viewer: "ViewerModel", loop: Loop) -> None:
        self._viewer, self._loop, self._review = viewer, loop, loop.review
        self.anchor: Image | None = None
        """The layer whose pixels are the current cube's."""
        self._layers: list[Image] = []
        self._on_show: Cube | None = None
        self._foreign: dict[Cube, Image] = {}
        self._arrived: list[Layer] = list(viewer.layers)
        self._wanted: Box | None = None
        self._matrix = np.eye(3)
        self._settling = QTimer()
        self._settling.setSingleShot(True)
        self._settling.timeout.connect(self.settle)
        self._fitted = np.zeros(3)
        self._refitting = QTimer()
        self._refitting.setSingleShot(True)
        self._refitting.timeout.connect(self._fit)
        self._review.cube_changed.connect(self._show_current)
        loop.inspector.travelled.connect(self.bring_into_sight)
        self._connections = [
            (viewer.layers.events.inserted, self._on_inserted),
            (viewer.layers.events.removed, self._settle_soon),
            (viewer.canvas.events.size, self._on_resized),
            (viewer.scene.camera.events.center, self._note_sight),
            (viewer.scene.camera.events.zoom, self._note_sight),
        ]
        for event, slot in self._connections:
            event.connect(slot)
        for event in (viewer.layers.events.removed, viewer.layers.events.end_batch):
            event.connect(_enter_canvas_context, position="first")

    @property
    def layer(self) -> Image | None:
        """The current cube's band stack, if it is in the viewer."""
        return self.anchor if self.anchor in self._viewer.layers else None

    def close(self) -> None:
        self._settling.stop()
        self._refitting.stop()
        for event, slot in self._connections:
            event.disconnect(slot)

    def placement(self) -> dict[str, Any]:
        """The arguments that lay a 2-D layer in the cube's pixels exactly over the cube."""
        units = self.anchor.units[-2:] if self.anchor else None
        return {"affine": self._matrix.copy(), "units": units}

    def to_cube(self, world: Any) -> tuple[float, float]:
        """(y, x) in the cube's pixels of a position in the viewer."""
        y, x, _ = np.linalg.solve(self._matrix, (*world[-2:], 1))
        return float(y), float(x)

    def to_world(self, y: float, x: float) -> np.ndarray:
        return (self._matrix @ (y, x, 1))[:2]

    @property
    def pixel_width(self) -> float:
        """The side of a pixel in the viewer's units."""
        return float(np.sqrt(abs(np.linalg.det(self._matrix))))

    def adopt(self, layer: Layer | None) -> None:
        """Make any image layer the current cube."""
        if not isinstance(layer, Image) or layer.metadata.get(DERIVED):
            raise InputError("Select an image in the layer list first.")
        if layer not in self._layers:
            cube, source = cube_of(layer)
            if _cube_in(layer) is None:
                self._foreign[cube] = layer
            if CLASSES in layer.metadata and not has_work(self._review.project):
                self._review.project.labels.start_with(layer.metadata[CLASSES])
            self._review.visit(cube, source, layer.name)

    def settle(self) -> None:
        """Act on the layers that came and went. Several often do at once, so this waits for all."""
        present = [layer for layer in self._arrived if layer in self._viewer.layers]
        images = [layer for layer in present if _is_specimen(layer) and layer not in self._layers]
        ours = [layer for layer in images if _cube_in(layer)]
        self._arrived = []
        remaining = [layer for layer in self._layers if layer in self._viewer.layers]
        try:
            if self._layers and not remaining:
                self._review.leave_cube()
            elif remaining != self._layers:
                self._set_layers(remaining)
            files = [layer for layer in images if layer.source.path or not self._review.cube]
            self._adopt_all(ours or files[-1:])
        except InputError as error:
            self._review.complain(str(error))
        if present:
            self.covered.emit()

    def bring_into_sight(self, box: Box) -> None:
        """Centre a tile, near enough to judge it by."""
        self._wanted = (
            box if self.anchor is None or self._on_show is not self._review.cube else None
        )
        if self._wanted:
            return
        self._refitting.stop()
        camera = self._viewer.scene.camera
        near = min(self._viewer.canvas.size) / (_TILES_IN_SIGHT * box.height * self.pixel_width)
        camera.zoom = max(camera.zoom, near)
        camera.center = tuple(self.to_world(box.y + box.height / 2, box.x + box.width / 2))

    def _adopt_all(self, layers: list[Image]) -> None:
        distinct = {_cube_in(layer) or layer: layer for layer in reversed(layers)}
        for layer in reversed(distinct.values()):
            self.adopt(layer)

    def _on_inserted(self, event: Any) -> None:
        if "mmlbp_overlay" not in event.value.metadata:
            self._arrived.append(event.value)
            self._settle_soon()

    def _settle_soon(self, _event: object = None) -> None:
        self._settling.start(0)

    def _show_current(self) -> None:
        review, cube, source = self._review, self._review.cube, self._review.source
        review.jobs.cancel(_SHOWING)
        there = [each for each in self._viewer.layers if cube and _cube_in(each) is cube]
        if cube in self._foreign and self._foreign[cube] in self._viewer.layers:
            there = [self._foreign[cube]]
        if cube is None or there:
            self._replace(cube, there)
            return
        name = review.entry.name if review.entry and source is None else None
        self._set_anchor(None, announce=False)  # nothing is drawn or clicked on the old pixels
        review.jobs.start(
            _SHOWING,
            lambda _: swapping.prepared(cube, source, name),
            lambda data: self._replace(cube, self._layers_for(data)),
            quiet=True,
        )

    def _layers_for(self, data: swapping.LayerData) -> list[Any]:
        old = [each for each in self._layers if each in self._viewer.layers]
        return swapping.layers_for(data, old, band=self._viewer.dims.current_step[0])

    def _replace(self, cube: Cube | None, new: list[Any]) -> None:
        layers, before = self._viewer.layers, self._on_show
        leaving = [each for each in layers if each.metadata.get(DERIVED) and before]
        leaving += [
            each
            for each in layers
            if _cube_in(each) not in (None, cube) and each not in self._arrived
        ]
        names = [layer.name for layer in new]
        for layer in new:
            if layer not in layers:
                layers.insert(
                    len([each for each in layers if "mmlbp_overlay" not in each.metadata]), layer
                )
        swapping.remove(layers, list(dict.fromkeys(leaving)))
        for layer, name in zip(new, names, strict=True):
            layer.name = name  # napari numbered it if the one that left had that name
        for other, layer in self._foreign.items():  # not ours to close
            if cube is not None and layer.visible != (other is cube):
                layer.visible = other is cube
        self._on_show = cube
        self._set_layers(new)
        if self.anchor is not None:
            layers.selection.active = self.anchor
            self._fit()
            if self._wanted:
                self.bring_into_sight(self._wanted)

    def _view(self) -> np.ndarray:
        camera = self._viewer.scene.camera
        return np.array([camera.zoom, *camera.center[-2:]])

    def _fit(self) -> None:
        self._viewer.fit_to_view()
        self._fitted = self._view()

    def _on_resized(self, _event: object) -> None:
        """An image that the user has not moved goes on filling the canvas."""
        if self.layer is not None and np.allclose(self._view(), self._fitted, rtol=1e-3):
            self._refitting.start(0)

    def _set_layers(self, layers: list[Image]) -> None:
        self._layers = layers
        self._set_anchor(max(layers, key=lambda each: each.ndim, default=None))

    def _set_anchor(self, anchor: Image | None, announce: bool = True) -> None:
        for name in _MOVES:
            if self.anchor is not None:
                getattr(self.anchor.events, name).disconnect(self._on_moved)
            if anchor is not None:
                getattr(anchor.events, name).connect(self._on_moved)
        self.anchor = anchor
        if announce:
            self._on_moved()

    def _on_moved(self, _event: object = None) -> None:
        if (anchor := self.anchor) is not None:
            bands = (0,) * (anchor.ndim - 2)
            origin, down, right = (
                np.array(anchor.data_to_world(bands + corner)[-2:])
                for corner in ((0, 0), (1, 0), (0, 1))
            )
            self._matrix = np.vstack([np.c_[down - origin, right - origin, origin], (0, 0, 1)])
            self._note_sight()
        self.placed.emit()

    def _note_sight(self, _event: object = None) -> None:
        camera = self._viewer.scene.camera
        reach = np.array(self._viewer.canvas.size) / 2 / camera.zoom
        signs = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])
        corners = np.array([self.to_cube(each) for each in camera.center[-2:] + signs * reach])
        low, high = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
        self._loop.grader.in_sight = Box(*map(int, (*low, *(high - low))))


def _enter_canvas_context(_event: object) -> None:
    """napari frees a layer's OpenGL objects in whichever context is current.

    After a menu has been drawn that is one of Qt's own, and a later frame crashes the process.
    """
    if (canvas := get_current_canvas()) is not None:
        canvas.set_current()


def _cube_in(layer: Layer) -> Cube | None:
    """The cube that one of our own layers shows."""
    if (display := display_of(layer)) is None:
        return None
    finest = layer.data[0] if layer.multiscale else layer.data
    return layer.metadata[CUBE] if display.pixels is finest else None


def _is_specimen(layer: Layer) -> bool:
    return isinstance(layer, Image) and not layer.metadata.get(DERIVED)
