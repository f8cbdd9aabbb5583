"""Drives a real napari window with the mouse and key events that a user's hands would send."""

import time

import numpy as np
from qtpy.QtCore import QEvent, QPointF, Qt
from qtpy.QtGui import QMouseEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

from napari_mmlbp.ui.panel import PLUGIN
from napari_mmlbp.ui.session import session_of

LEFT, NONE = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton
PLAIN = Qt.KeyboardModifier.NoModifier


def pause(seconds=0.0):
    """Run the event loop. Unlike `QTest.qWait`, this lets other Python threads work."""
    end = time.monotonic() + seconds
    QApplication.processEvents()
    while time.monotonic() < end:
        time.sleep(0.002)
        QApplication.processEvents()


def settle(controller, limit=300):
    """Wait until no job is left."""
    end = time.monotonic() + limit
    pause(0.01)
    while not controller.jobs.idle:
        assert time.monotonic() < end, "the jobs did not end"
        pause(0.005)
    pause()


def review_in(viewer):
    """The controller and the view of a viewer's session, as a section takes them."""
    session = session_of(viewer)
    return session.controller, session.view


class User:
    def __init__(self, viewer):
        self.viewer, (self.controller, self.view) = viewer, review_in(viewer)
        self.canvas = viewer.window._qt_viewer.canvas.native
        self.open_panel()
        viewer.window._qt_window.setGeometry(0, 0, 1366, 768)
        pause(0.1)

    @property
    def state(self):
        return self.controller.state

    def open_panel(self):
        self.dock, widget = self.viewer.window.add_plugin_dock_widget(PLUGIN, "Review")
        self.panel, self.grade = widget.content, widget.content.open("Grade")

    def wait(self):
        settle(self.controller)

    def on_screen(self, y, x):
        """Where a pixel of the cube is on the canvas, by napari's own transform."""
        layer, camera = self.view.cubes.anchor, self.viewer.scene.camera
        world = layer.data_to_world((0, y, x)[-layer.ndim :])[-2:]
        middle = np.array([self.canvas.height(), self.canvas.width()]) / 2
        return middle + (np.array(world) - camera.center[-2:]) * camera.zoom

    def mouse(self, kind, at, button, buttons):
        point = QPointF(at[1], at[0])
        event = QMouseEvent(kind, point, self.canvas.mapToGlobal(point), button, buttons, PLAIN)
        QApplication.sendEvent(self.canvas, event)

    def drag(self, *pixels):
        self.hold(*pixels)()

    def hold(self, *pixels):
        """Drag, and return a function that lets the button go."""
        first, *rest = path = [self.on_screen(*pixel) for pixel in pixels]
        self.mouse(QEvent.Type.MouseButtonPress, first, LEFT, LEFT)
        for at in rest:
            pause(0.015)  # vispy and napari drop moves that come faster
            self.mouse(QEvent.Type.MouseMove, at, NONE, LEFT)
            pause(0.015)
        return lambda: self.mouse(QEvent.Type.MouseButtonRelease, path[-1], LEFT, NONE)

    def click(self, y, x):
        self.drag((y, x))

    def double_click(self, y, x):
        self.click(y, x)
        self.mouse(QEvent.Type.MouseButtonDblClick, at := self.on_screen(y, x), LEFT, LEFT)
        self.mouse(QEvent.Type.MouseButtonRelease, at, LEFT, NONE)

    def hover(self, y, x):
        pause(0.02)
        self.mouse(QEvent.Type.MouseMove, self.on_screen(y, x), NONE, NONE)
        pause(0.03)

    def key(self, name, modifiers=PLAIN):
        QTest.keyClick(self.canvas, getattr(Qt.Key, f"Key_{name}"), modifiers)

    def press(self, button):
        QTest.mouseClick(button, LEFT)

    def choose(self, button, start):
        """Open a button's menu, and click the item whose text begins with `start`."""
        self.press(button)
        menu = QApplication.activePopupWidget()
        (item,) = [each for each in menu.actions() if each.text().startswith(start)]
        QTest.mouseClick(menu, LEFT, pos=menu.actionGeometry(item).center())

    def colours_at(self, *pixels):
        """The RGB that the screen shows at some pixels of the cube."""
        picture = self.viewer.screenshot(flash=False)
        ratio = picture.shape[0] / self.canvas.height()
        places = [tuple((self.on_screen(*pixel) * ratio).astype(int)) for pixel in pixels]
        return [tuple(picture[place][:3].tolist()) for place in places]
