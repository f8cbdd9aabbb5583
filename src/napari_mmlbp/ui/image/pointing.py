"""The pixel under the mouse, for as long as a part of the panel can be seen."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from qtpy.QtCore import QEvent, QObject

from napari_mmlbp.ui.controls import CLICK_REACH
from napari_mmlbp.ui.part import PanelWidget

AtPixel = Callable[[int, int], object]


class Pointer(QObject):
    """Calls `clicked(y, x)` and `hovered(y, x)` with pixels of the current cube."""

    def __init__(self, part: PanelWidget, clicked: AtPixel, hovered: AtPixel | None = None) -> None:
        super().__init__(part)
        self._session, self._clicked, self._hovered = part.session, clicked, hovered
        hooks = [
            (part.viewer.mouse_drag_callbacks, self._on_press),
            (part.viewer.mouse_move_callbacks, self._on_move),
        ]

        def listen(on: bool) -> None:
            for callbacks, hook in hooks:
                callbacks[:] = [each for each in callbacks if each != hook] + [hook] * on

        self._listen = listen
        part.installEventFilter(self)
        part.destroyed.connect(lambda: listen(False))

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event and event.type() in (QEvent.Type.Show, QEvent.Type.Hide):
            self._listen(event.type() == QEvent.Type.Show)
        return False

    def _tell(self, call: AtPixel, position: Any) -> None:
        cube, view = self._session.review.cube, self._session.cubes
        if cube is not None and view.anchor is not None:
            y, x = (math.floor(value + 0.5) for value in view.to_cube(position))
            if 0 <= y < cube.height and 0 <= x < cube.width:
                call(y, x)

    def _on_move(self, _viewer: object, event: Any) -> None:
        if self._hovered and not event.is_dragging:
            self._tell(self._hovered, event.position)

    def _on_press(self, _viewer: object, event: Any) -> Iterator[None]:
        start, position, button = np.array(event.pos), event.position, event.button
        while event.type != "mouse_release":
            yield
            if np.hypot(*(event.pos - start)) >= CLICK_REACH:
                return
        if button == 1:
            self._tell(self._clicked, position)
