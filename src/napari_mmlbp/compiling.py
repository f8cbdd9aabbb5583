"""Compiling the kernels ahead of their use, which numba does on one core per process.

`python -m napari_mmlbp.compiling` compiles what grading needs; `run.py` does so after installing.
This module imports nothing slow, because the command loads it first.
"""

from contextlib import AbstractContextManager

from napari_mmlbp.core.compile_helper import helper_on_call

_HELPER = "from napari_mmlbp.compiling import compile_structure_maps as run; run()"


def on_two_cores() -> AbstractContextManager[None]:
    """Let a second process help, should a kernel need compiling. Only for a program's `main`."""
    return helper_on_call(_HELPER)


def compile_structure_maps() -> None:
    """Compile the kernels of the structure maps and of their summary: the later half of grading."""
    import gc

    gc.disable()
    import numpy as np

    from napari_mmlbp.texture.structure import structure_maps
    from napari_mmlbp.texture.summary import summarise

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
    with on_two_cores():
        compile_grading()
