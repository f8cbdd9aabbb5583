"""Uncompressed pixels, mapped into memory."""

import math
import mmap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_mmlbp.formats.axes import Layout
from napari_mmlbp.formats.lazy import LazyArray, window
from napari_mmlbp.formats.limits import check_length, check_shape

SMALL_FILE_BYTES = 2 * 2**20
"""Smaller files are closed between reads, so that any number of tiles can be open."""
RESIDENT_BYTES = 256 * 2**20
"""A mapping is renewed after this much was read through it, which gives its pages back."""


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
        self._mapped: tuple[np.ndarray, np.ndarray] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_mapped": None}

    def _map(self) -> np.ndarray:
        with self._path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), self._end, access=mmap.ACCESS_READ)
        stored = np.ndarray(self._stored_shape, self._stored_type, memory, self._offset)
        return self._layout.view(stored)

    def _read(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        # Touching a mapped page past the end of a file that has shrunk would kill the process.
        check_length(self._path, self._end)
        pixels, seen = self._mapped or (self._map(), np.zeros(self.shape[1], bool))
        seen[rows.start : rows.stop : rows.step] = True
        resident = self._end * np.count_nonzero(seen) // len(seen)
        keep = self._end > SMALL_FILE_BYTES and resident <= RESIDENT_BYTES
        self._mapped = (pixels, seen) if keep else None
        return np.array(window(pixels, bands, rows, columns), self.dtype, order="K")
