"""An open cube that can be sent to another machine."""

import threading
from functools import lru_cache
from typing import Any

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.image_ref import ImageRef

CHANGED = "changed during the run (or a worker sees another file there). Run again."
_OPENING = threading.Lock()


class Handle:
    """Threads share its cube. It is pickled without pixels, so a worker reads the file itself."""

    def __init__(self, image: ImageRef | Cube) -> None:
        self._image = image
        self._cube: Cube | None = image if isinstance(image, Cube) else image.open()
        self.key = self._cube.key

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cube": None}

    def open(self) -> Cube:
        if self._cube is None:
            with _OPENING:
                image = self._image
                self._cube = image if isinstance(image, Cube) else _reopened(image, self.key)
        return self._cube


def open_unchanged(source: ImageRef, key: str) -> Cube:
    """The cube of `source`, provided that its files are still those that gave `key`."""
    cube = source.open()
    if cube.key != key:
        raise InputError(f"{source.path}: {CHANGED}")
    return cube


_reopened = lru_cache(maxsize=2)(open_unchanged)
"""Kept between a worker's tasks, since some formats can only be decoded whole."""
