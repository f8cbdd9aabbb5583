"""The system's file dialogs. Each returns None if the user cancels."""

from pathlib import Path

from napari.utils.history import get_open_history, update_open_history
from qtpy.QtWidgets import QFileDialog, QWidget


def open_file(parent: QWidget, title: str, kinds: str = "") -> Path | None:
    return _chosen(QFileDialog.getOpenFileName(parent, title, _start(), kinds)[0])


def open_files(parent: QWidget, title: str) -> list[Path]:
    names = QFileDialog.getOpenFileNames(parent, title, _start())[0]
    return [path for name in names if (path := _chosen(name))]


def open_folder(parent: QWidget, title: str) -> Path | None:
    return _chosen(QFileDialog.getExistingDirectory(parent, title, _start()))


def save_file(parent: QWidget, title: str, name: str, kinds: str = "") -> Path | None:
    """Ask where to write. A name typed without `name`'s ending gets it, unless that exists."""
    path = _chosen(QFileDialog.getSaveFileName(parent, title, str(Path(_start(), name)), kinds)[0])
    if path is None or path.suffix == Path(name).suffix:
        return path
    ended = path.with_name(path.name + Path(name).suffix)
    return path if ended.exists() else ended


def _start() -> str:
    return str(get_open_history()[0])


def _chosen(name: str) -> Path | None:
    if not name:
        return None
    update_open_history(name)
    return Path(name)
