"""Uncompressed pixels, mapped into memory."""

import math
import mmap
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from napari_mmlbp.formats.axes import Layout
from napari_mmlbp.formats.lazy import LazyArray, window
from napari_mmlbp.formats.limits import check_length, check_shape

MOST_OPEN_FILES = 64
RESIDENT_BYTES = 256 * 2**20


class _Mappings:
    """The mappings that stay between reads. Letting them all go now and then gives back their
    pages and file handles, so neither grows with the size or the number of the files."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: WeakKeyDictionary[Raw, tuple[np.ndarray, set[int]]] = WeakKeyDictionary()
        self._resident = 0

    def get(self, array: "Raw", rows: range) -> np.ndarray:
        with self._lock:
            is_full = array not in self._kept and len(self._kept) >= MOST_OPEN_FILES
            if is_full or self._resident > RESIDENT_BYTES:
                self._kept.clear()
                self._resident = 0
            if array not in self._kept:
                self._kept[array] = array.map(), set()
            pixels, seen = self._kept[array]
            before = len(seen)
            seen.update(rows)
            self._resident += (len(seen) - before) * pixels.nbytes // pixels.shape[1]
        return pixels


_MAPPINGS = _Mappings()


class Raw(LazyArray):
    """An array of `shape`, in C order from `offset` on, seen as `(band, y, x)` through `layout`."""

    def __init__(
        self, path: Path, offset: int, dtype: Any, shape: Sequence[int], layout: Layout
    ) -> None:
        arranged = layout.arrange(shape)
        check_shape(path, arranged)
        interleaved = layout.band is not None and layout.band > max(layout.y, layout.x)
        plane = (1, arranged[2]) if layout.y < layout.x else (arranged[1], 1)
        super().__init__(path, arranged, dtype, (arranged[0] if interleaved else 1, *plane))
        self._path, self._offset, self._layout = path.absolute(), offset, layout
        self._stored_type, self._stored_shape = np.dtype(dtype), tuple(shape)
        self._end = offset + math.prod(shape) * self.dtype.itemsize
        check_length(path, self._end)

    def map(self) -> np.ndarray:
        with self._path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), self._end, access=mmap.ACCESS_READ)
        stored = np.ndarray(self._stored_shape, self._stored_type, memory, self._offset)
        return self._layout.view(stored)

    def _read(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        # Touching a mapped page past the end of a file that has shrunk would kill the process.
        check_length(self._path, self._end)
        is_whole = (len(rows), len(columns)) == self.shape[1:]
        pixels = self.map() if is_whole else _MAPPINGS.get(self, rows)
        return np.array(window(pixels, bands, rows, columns), self.dtype, order="K")
