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

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.jobs import Progress, parallel_map, thread_count
from napari_mmlbp.io.lazy import BlockCache, full_key, pieces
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
        replacing: "Preview | None" = None,
        **look: Any,
    ) -> None:
        self.image, self.plane = image, plane
        self._session, self._stride, self._block = session, stride, block
        self._jobs, self._job = session.review.jobs, f"Preview {id(self)}"
        self._cache, self._lock = BlockCache(), threading.Lock()
        self._wanted: list[_Block] = []
        self._live = self._at_coarsest = False
        halvings = math.ceil(math.log2(max(image.height, image.width) / _COARSEST_SIDE))
        levels = [_Level(self, 2**n) for n in range(max(halvings, 0) + 1)]
        # napari converts a pyramid's last level to an array just once, so it is filled in place.
        self._coarsest = (levels[-1], np.full(levels[-1].shape, np.nan, np.float32))
        data = [*levels[:-1], self._coarsest[1]] if len(levels) > 1 else levels[0]
        look |= {"scale": (stride, stride), "translate": ((stride - 1) / 2,) * 2}
        if replacing and replacing.is_shown and replacing._can_hand_over(levels):
            replacing._stop()
            self.layer: Image = replacing.layer
            self.layer.data = data
            self.layer.contrast_limits_range = look["contrast_limits"]
            for name, value in look.items():
                setattr(self.layer, name, value)
            return
        if replacing:
            replacing.remove()
        place = session.cubes.placement()
        self.layer = Image(
            data, multiscale=len(levels) > 1, rgb=False, metadata={DERIVED: True}, **place, **look
        )

    def show(self) -> None:
        """Add the layer below the overlays, leaving the user's selected layer selected."""
        layers = self._session.viewer.layers
        self._live = True
        layers.events.removed.connect(self._on_removed)
        self._session.cubes.placed.connect(self._follow_cube)
        self.layer.events.set_data.connect(self._on_sliced)
        if not self.is_shown:
            selected = layers.selection.active
            below = (at + 1 for at, each in enumerate(layers) if isinstance(each, Image))
            layers.insert(max(below, default=0), self.layer)
            layers.selection.active = selected or self.layer
        self._redraw()
        self._start()

    @property
    def is_shown(self) -> bool:
        return self.layer in self._session.viewer.layers

    def remove(self) -> None:
        if self.is_shown:
            self._session.viewer.layers.remove(self.layer)

    def ready(self, step: int, rows: range, columns: range) -> np.ndarray:
        """What is known of these cells of a level. The rest is computed next."""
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
            self._wanted = sorted(missing, key=self._urgency, reverse=True)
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
        with self._lock:
            return [self._wanted.pop() for _ in range(min(len(self._wanted), thread_count()))]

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
            if self._shows_coarsest():
                level, shown = self._coarsest
                shown[:] = level[:]
            self.layer.refresh(extent=False)

    def _shows_coarsest(self) -> bool:
        return self.layer.multiscale and self.layer.data_level == len(self.layer.data) - 1

    def _on_sliced(self, _event: object) -> None:
        """Zooming out to the coarsest level asks nothing of us, so it is watched for."""
        was, self._at_coarsest = self._at_coarsest, self._shows_coarsest()
        if self._at_coarsest and not was:
            self._start()

    def _fail(self, message: str) -> None:
        self._live = False
        self._session.review.complain(message)

    def _follow_cube(self) -> None:
        self.layer.affine = self._session.cubes.placement()["affine"]

    def _can_hand_over(self, levels: list["_Level"]) -> bool:
        """Adding a layer stalls napari for a moment, but its pyramid cannot change its shape."""
        if self.layer.multiscale:
            return self.layer.data.shape == levels[0].shape
        return len(levels) == 1

    def _on_removed(self, event: Any) -> None:
        if event.value is self.layer:
            self._stop()

    def _stop(self) -> None:
        self._live = False
        self._jobs.cancel(self._job)
        self._session.viewer.layers.events.removed.disconnect(self._on_removed)
        self._session.cubes.placed.disconnect(self._follow_cube)
        self.layer.events.set_data.disconnect(self._on_sliced)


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
