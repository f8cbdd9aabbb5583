"""`mmlbp view`: the napari window with the panel."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from napari_mmlbp.errors import InputError


def add_to(commands: Any) -> None:
    parser = commands.add_parser("view", help="open napari with the review panel")
    parser.add_argument(
        "path", nargs="?", type=Path, metavar="PATH", help="a project, a cube or a folder of cubes"
    )
    parser.set_defaults(run=_run)


def window_obstacle() -> str | None:
    """Why no window can open here, if none can."""
    displays = "DISPLAY", "WAYLAND_DISPLAY"
    if sys.platform not in ("win32", "darwin") and not any(map(os.environ.get, displays)):
        return "there is no display"
    try:
        import qtpy.QtWidgets  # noqa: F401
    except ImportError as error:
        return f'Qt is missing ({error}); get it with pip install "napari-mmlbp[app]"'
    return None


def _run(options: argparse.Namespace) -> None:
    if obstacle := window_obstacle():
        raise InputError(f"No window can open: {obstacle}.")
    from napari_mmlbp.ui.window import show

    show(options.path)
