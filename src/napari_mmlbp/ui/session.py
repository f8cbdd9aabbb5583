"""One review per viewer, kept outside the widgets so that closing a dock loses nothing."""

import atexit
import gc
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from qtpy.QtCore import QObject, Qt, Signal
from qtpy.QtWidgets import QMainWindow, QWidget

from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.review.job_runner import Jobs
from napari_mmlbp.review.loop import Loop
from napari_mmlbp.review.state import Review
from napari_mmlbp.ui.controls import Controls
from napari_mmlbp.ui.cube_view import CubeView
from napari_mmlbp.ui.image.asking import open_asking
from napari_mmlbp.ui.image.browsing import follow_cubes
from napari_mmlbp.ui.overlay import Overlay

if TYPE_CHECKING:
    from napari.components import ViewerModel

PLUGIN = "napari-mmlbp"

_USUAL_TURN, _SHORT_TURN = sys.getswitchinterval(), 0.0001  # seconds
_SESSIONS: dict[int, "Session"] = {}


def session_of(viewer: "ViewerModel") -> "Session":
    viewer = getattr(viewer, "__wrapped__", viewer)  # napari may hand a widget a proxy
    if id(viewer) not in _SESSIONS:
        _SESSIONS[id(viewer)] = Session(viewer)
        gc.freeze()  # or every full collection halts the window to walk through all of napari
    return _SESSIONS[id(viewer)]


@atexit.register  # before Qt takes its objects apart
def close_sessions() -> None:
    for session in list(_SESSIONS.values()):
        session.close()


def _import_ahead(progress: Progress) -> None:
    """What the first layers and the first plot would otherwise halt the window to import."""
    for done, name in enumerate(names := ("scipy.ndimage", "pandas", "napari_mmlbp.ui.plot")):
        progress(name, done, len(names))
        import_module(name)


def _share_the_interpreter() -> None:
    """One frame is hundreds of OpenGL calls, and each waits a whole turn for a busy job thread."""
    busy = any(not each.review.jobs.idle for each in _SESSIONS.values())
    sys.setswitchinterval(_SHORT_TURN if busy else _USUAL_TURN)


class _Courier(QObject):
    """Brings what jobs post onto Qt's thread."""

    woken = Signal()

    def __init__(self, jobs: Jobs) -> None:
        super().__init__()
        self._jobs, self._retired = jobs, False
        self.woken.connect(self._deliver, Qt.ConnectionType.QueuedConnection)  # type: ignore[call-arg]
        jobs.wake = lambda: self.woken.emit()  # a bare `emit` would not keep this object alive
        jobs.changed.connect(_share_the_interpreter)

    def retire(self) -> None:
        """Drop what the cancelled jobs still send: there is no window left to show it in."""
        self._retired = True
        self._jobs.wake = lambda: None

    def _deliver(self) -> None:
        if not self._retired:
            self._jobs.deliver()


class Session:
    def __init__(self, viewer: "ViewerModel") -> None:
        self.viewer = viewer
        self.review = Review()
        self._courier = _Courier(self.review.jobs)
        self._watching = False
        follow_cubes(viewer)
        self.loop = Loop(self.review)
        self.loop.browser.ask = open_asking
        self.cubes = CubeView(viewer, self.loop)
        self.overlay = Overlay(viewer, self.loop, self.cubes)
        self.controls = Controls(viewer, self.loop, self.cubes, self.overlay)
        self.cubes.settle()
        self.review.jobs.start("Getting ready", _import_ahead, quiet=True)

    def end_with_window_of(self, widget: QWidget) -> None:
        """Let go of the project when the main window that holds `widget` closes."""
        parent = widget.parentWidget()
        while parent is not None and not isinstance(parent, QMainWindow):
            parent = parent.parentWidget()
        if parent is not None and not self._watching:
            self._watching = True
            parent.destroyed.connect(lambda: self.close())

    def close(self) -> None:
        if _SESSIONS.get(id(self.viewer)) is self:
            del _SESSIONS[id(self.viewer)]
            self._courier.retire()
            self.controls.close()
            self.cubes.close()
            self.review.close()
            gc.unfreeze()
            _share_the_interpreter()
