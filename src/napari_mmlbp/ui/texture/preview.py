"""One plane of a lazy array as a layer that never makes the viewer wait.

napari slices layers on the interface thread. These give it the blocks that are ready and NaN,
which is transparent, for the rest. A job then computes what was missing, starting with what is in
sight, and has the layer redrawn as it goes.
"""

import math
import threading
import time
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from napari.layers import Image

from napari_mmlbp.cube import Cube
from napari_mmlbp.formats.blocks import BlockCache, pieces
from napari_mmlbp.formats.lazy import full_key
from napari_mmlbp.jobs import Progress, parallel_map, thread_count
from napari_mmlbp.spectra.calibration import as_float
from napari_mmlbp.ui.cube_view import DERIVED

if TYPE_CHECKING:
    from napari_mmlbp.ui.session import Session

_COARSEST_SIDE = 1024
_CACHE_BYTES = 256 * 2**20
_REDRAW_EVERY = 0.2  # seconds


class _Block(NamedTuple):
    """Part of the level that takes every `step`-th cell."""

    step: int
    rows: range
    columns: range


class Preview:
    """`layer` shows `plane` of `image`, each cell over `stride` pixels of the current cube."""

    def __init__(
        self,
        session: "Session",
        image: Cube,
        plane: int,
        stride: int = 1,
        block: int = 256,
        **look: Any,
    ) -> None:
        self.image, self.plane = image, plane
        self._session, self._stride, self._block = session, stride, block
        self._jobs, self._job = session.review.jobs, f"Preview {id(self)}"
        self._cache, self._lock = BlockCache(), threading.Lock()
        self._wanted: dict[int, list[_Block]] = {}
        self._live = False
        halvings = math.ceil(math.log2(max(image.height, image.width) / _COARSEST_SIDE))
        levels = [_Level(self, 2**n) for n in range(max(halvings, 0) + 1)]
        self.layer = Image(
            levels if len(levels) > 1 else levels[0],
            multiscale=len(levels) > 1,
            rgb=False,
            scale=(stride, stride),
            translate=((stride - 1) / 2,) * 2,
            metadata={DERIVED: True},
            **session.cubes.placement(),
            **look,
        )

    def show(self) -> None:
        """Add the layer, leaving the user's selected layer selected."""
        layers = self._session.viewer.layers
        selected, self._live = layers.selection.active, True
        layers.events.removed.connect(self._on_removed)
        self._session.cubes.placed.connect(self._follow_cube)
        layers.append(self.layer)
        layers.selection.active = selected or self.layer
        self._start()

    @property
    def is_shown(self) -> bool:
        return self.layer in self._session.viewer.layers

    def remove(self) -> None:
        if self.is_shown:
            self._session.viewer.layers.remove(self.layer)

    def ready(self, step: int, rows: range, columns: range) -> np.ndarray:
        """What is known of these cells of a level. The rest is asked for."""
        out = np.full((len(rows), len(columns)), np.nan, np.float32)
        side, missing = max(self._block // (step * self._stride), 32), []
        down, across = (
            list(pieces(wanted, side, -(-length // step))) if wanted else []
            for wanted, length in ((rows, self.image.height), (columns, self.image.width))
        )
        for (ys, from_ys, to_ys), (xs, from_xs, to_xs) in product(down, across):
            if (values := self._cache.peek(block := _Block(step, ys, xs))) is None:
                missing.append(block)
            else:
                out[to_ys, to_xs] = values[from_ys, from_xs]
        with self._lock:
            self._wanted[step] = sorted(missing, key=self._urgency, reverse=True)
        if missing:
            self._jobs.post(self._start)
        return out

    def compute(self, step: int, rows: range, columns: range) -> np.ndarray:
        down, across = (slice(s.start * step, s.stop * step, step) for s in (rows, columns))
        return as_float(self.image, np.asarray(self.image.data[self.plane, down, across]))

    def _urgency(self, block: _Block) -> float:
        """How far a block is from the middle of the view."""
        sight, size = self._session.loop.grader.in_sight, block.step * self._stride
        y, x = ((s.start + s.stop) / 2 * size for s in (block.rows, block.columns))
        if sight is None:
            return y
        return math.hypot(y - sight.y - sight.height / 2, x - sight.x - sight.width / 2)

    def _next(self) -> list[_Block]:
        """Finer levels first: napari also asks for the whole coarsest one, for its thumbnail."""
        with self._lock:
            queue = next((q for _, q in sorted(self._wanted.items()) if q), [])
            return [queue.pop() for _ in range(min(len(queue), thread_count()))]

    def _start(self) -> None:
        if self._live and not self._jobs.is_running(self._job):
            self._jobs.start(self._job, self._work, self._redraw, failed=self._fail, quiet=True)

    def _work(self, progress: Progress) -> None:
        def fetch(block: _Block) -> None:
            self._cache.get(block, lambda: self.compute(*block), _CACHE_BYTES)

        drawn = 0.0
        while blocks := self._next():
            progress(self._job, 0, 0)
            list(parallel_map(fetch, blocks))
            if time.monotonic() - drawn > _REDRAW_EVERY:
                drawn = time.monotonic()
                self._jobs.post(self._redraw)

    def _redraw(self, _result: object = None) -> None:
        if self._live:
            self.layer.refresh(extent=False)

    def _fail(self, message: str) -> None:
        self._live = False
        self._session.review.complain(message)

    def _follow_cube(self) -> None:
        self.layer.affine = self._session.cubes.placement()["affine"]

    def _on_removed(self, event: Any) -> None:
        if event.value is self.layer:
            self._live = False
            self._jobs.cancel(self._job)
            self._session.viewer.layers.events.removed.disconnect(self._on_removed)
            self._session.cubes.placed.disconnect(self._follow_cube)


class _Level:
    """Slicing gives what is ready; `np.asarray`, as used to save or process a layer, waits."""

    ndim = 2
    dtype = np.dtype(np.float32)

    def __init__(self, preview: Preview, step: int) -> None:
        self._preview, self._step = preview, step
        self.shape = -(-preview.image.height // step), -(-preview.image.width // step)
        self.size = math.prod(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        parts = full_key(key, 2)
        if not all(isinstance(part, slice) and (part.step or 1) > 0 for part in parts):
            return np.asarray(self)[key]
        spans = (range(length)[part] for part, length in zip(parts, self.shape, strict=True))
        return self._preview.ready(self._step, *spans)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self._preview.compute(self._step, *map(range, self.shape)), dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Level":
        return self
