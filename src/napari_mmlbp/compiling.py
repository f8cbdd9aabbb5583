"""Compiling the kernels ahead of their use, which numba does on one core per process.

`python -m napari_mmlbp.compiling` compiles what grading needs; `run.py` does so after installing.
This module imports nothing slow, because the command loads it first.
"""

import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from napari_mmlbp.core.jobs import thread_count

_HELPER = "from napari_mmlbp.compiling import compile_structure_maps as run; run()"
_may_start = threading.Semaphore(0)
_helpers: list[subprocess.Popen[bytes]] = []


@contextmanager
def on_two_cores() -> Iterator[None]:
    """Let a second process help, should a kernel need compiling. Only for a program's `main`."""
    if thread_count() > 1:
        _may_start.release()
    try:
        yield
    finally:
        _may_start.acquire(blocking=False)
        while _helpers:  # numba writes each file of its cache whole or not at all
            (helper := _helpers.pop()).kill()
            helper.wait()


def ask_for_help() -> None:
    """Within `on_two_cores`, and only once, start a process that caches grading's later kernels.

    Nothing waits for it: whatever it has not cached in time is compiled here as usual.
    """
    if _may_start.acquire(blocking=False):
        command, quiet = [sys.executable, "-P", "-c", _HELPER], subprocess.DEVNULL
        _helpers.append(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))


def compile_structure_maps() -> None:
    """Compile the kernels of the structure maps and of their summary: the later half of grading."""
    import gc

    gc.disable()
    import numpy as np

    from napari_mmlbp.texture.structure import structure_maps, summarise

    summarise(structure_maps(np.zeros((2, 32, 32), np.float32)))


def compile_grading() -> None:
    """Compile what the default recipe needs, by grading some noise beside bare glass."""
    import numpy as np

    from napari_mmlbp.core.cube import Cube
    from napari_mmlbp.samples.starter import find_model

    model = find_model("colorectal-he")
    side = model.tile_size
    pixels = np.random.default_rng(0).integers(0, 200, (3, 2 * side, 3 * side), np.uint8)
    pixels[:, :, -side:] = 240
    model.predict(Cube(pixels, rgb=True, pixel_size=1.0))


if __name__ == "__main__":
    from napari_mmlbp import compiling  # the copy of this module that the kernels' cache calls

    with compiling.on_two_cores():
        compile_grading()
