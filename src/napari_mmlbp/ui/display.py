"""Whether a window can open. Importing this needs neither napari nor Qt."""

import os
import sys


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
