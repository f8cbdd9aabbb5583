"""Reduced views of a large cube that has no pyramid, filled in off the interface thread.

Seeing all of such a cube means decoding all of it, which can take a minute. These views give what
is ready at once, and grey for the rest. They are for the screen only.
"""

import math
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from psygnal import Signal

from napari_mmlbp.core.cube import Pixels
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.lazy import BlockCache, LazyArray, chunks_of, pieces, window

SMALLEST_SIDE = 1024
SCREEN_CHUNKS = 1, 256, 256
"""For any level that napari is given, since it widens the part in sight to whole chunks."""
_SHARED_SIDE = 4096
"""Levels smaller than this are cut from one of about this size, and decode nothing themselves."""
_PART_PIXELS = 2**21
_CACHE_BYTES = 256 * 2**20
_CACHE = BlockCache()
_WORKER = ThreadPoolExecutor(1, thread_name_prefix="mmlbp overview")


class _Part(NamedTuple):
    """A block of the view that takes every `step`-th pixel."""

    overview: "Overview"
    step: int
    bands: tuple[int, ...]
    rows: range
    columns: range


class Overview:
    """`levels` of `pixels`, each half the size of the one before."""

    advanced = Signal()
    """More is ready. Emitted on the worker's thread."""
    failed = Signal(str)

    def __init__(self, pixels: Pixels, blank: float) -> None:
        self.pixels, self.blank = pixels, blank
        self._wanted: dict[int, deque[_Part]] = {}
        self._broken: set[_Part] = set()
        self._lock = threading.Lock()
        self._working = False
        longest = max(pixels.shape[1:])
        shared = 2 ** max(1, math.ceil(math.log2(longest / _SHARED_SIDE)))
        steps = [2**n for n in range(1, math.ceil(math.log2(longest / SMALLEST_SIDE)) + 1)]
        self.levels = [_Level(self, step, min(step, shared)) for step in steps]

    def want(self, level: int, parts: list[_Part]) -> None:
        """Fetch these parts, in place of what was last wanted at this level."""
        with self._lock:
            self._wanted[level] = deque(part for part in parts if part not in self._broken)
            if self._wanted[level] and not self._working:
                self._working = True
                _WORKER.submit(self._work)

    def stop(self) -> None:
        with self._lock:
            self._wanted.clear()

    def _next(self) -> _Part | None:
        with self._lock:
            queues = [self._wanted[level] for level in sorted(self._wanted) if self._wanted[level]]
            self._working = bool(queues) and threading.main_thread().is_alive()
            return queues[0].popleft() if self._working else None

    def _work(self) -> None:
        """Fetch one part, then queue again behind the other overviews."""
        if part := self._next():
            try:
                _CACHE.get(part, lambda: self._fetch(part), _CACHE_BYTES)
                self.advanced.emit()
            except InputError as error:
                self._broken.add(part)
                self.failed.emit(str(error))
            finally:
                _WORKER.submit(self._work)

    def _fetch(self, part: _Part) -> np.ndarray:
        step = part.step
        full = (range(s.start * step, s.stop * step, step) for s in (part.rows, part.columns))
        return window(self.pixels, part.bands, *full)


class _Level(LazyArray):
    def __init__(self, overview: Overview, step: int, stored_step: int) -> None:
        pixels = overview.pixels
        bands, height, width = pixels.shape
        shape = bands, -(-height // step), -(-width // step)
        super().__init__("overview", shape, pixels.dtype, SCREEN_CHUNKS)
        self._overview, self._step, self._stored_step = overview, step, stored_step
        _, tall, wide = chunks_of(pixels)
        wide *= max(1, math.isqrt(_PART_PIXELS) // wide)
        tall *= max(1, _PART_PIXELS // wide // tall)
        self._part_shape = -(-tall // stored_step), -(-wide // stored_step)

    def _read(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        overview, ratio = self._overview, self._step // self._stored_step
        out = np.full((len(bands), len(rows), len(columns)), self.dtype.type(overview.blank))
        down, across = (
            list(pieces(range(s.start * ratio, s[-1] * ratio + 1, s.step * ratio), side, length))
            for s, side, length in zip(
                (rows, columns), self._part_shape, self._stored(), strict=True
            )
        )
        missing = []
        for part_rows, from_rows, to_rows in down:
            for part_columns, from_columns, to_columns in across:
                part = _Part(overview, self._stored_step, tuple(bands), part_rows, part_columns)
                if (values := _CACHE.peek(part)) is None:
                    missing.append(part)
                else:
                    out[:, to_rows, to_columns] = values[:, from_rows, from_columns]
        overview.want(self._step, missing)
        return out

    def _stored(self) -> list[int]:
        return [-(-side // self._stored_step) for side in self._overview.pixels.shape[1:]]
