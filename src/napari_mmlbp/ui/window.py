"""A napari window with the panel in it."""

from pathlib import Path

import napari
import numpy as np

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.project.project import Project, is_project
from napari_mmlbp.ui.session import PLUGIN, close_sessions, session_of


def open_window(path: Path | str | None = None) -> napari.Viewer:
    """Open a project, a cube or a folder of cubes, or nothing, and return without waiting."""
    if path is not None and not Path(path).exists():
        raise InputError(f"{path}: there is no such file or folder.")
    project = Project(path) if path is not None and is_project(path) else None
    # The first layer loads pint's units and SciPy: better now than in a window that looks ready.
    napari.layers.Image(np.zeros((2, 2)), units=("um", "um"))
    viewer = napari.Viewer(title="MMLBP biopsy grading")
    session = session_of(viewer)
    if project:
        session.review.use_project(project)
    elif path is not None:
        session.loop.browser.add([Path(path)])
    dock, _ = viewer.window.add_plugin_dock_widget(PLUGIN, "Review")
    window = dock.window()
    window.setGeometry(window.screen().availableGeometry())  # for want of a window manager
    window.showMaximized()
    return viewer


def show(path: Path | str | None = None) -> None:
    """`open_window`, and wait until the user closes it."""
    open_window(path)
    try:
        napari.run()
    finally:
        close_sessions()
