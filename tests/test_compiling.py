import os
import subprocess
import sys

from napari_mmlbp import compiling
from napari_mmlbp.core import compile_helper

HALVE = """
import sys, numpy as np
from napari_mmlbp.texture.filters import halved
print(halved(np.arange(4, dtype="f4").reshape(1, 2, 2)).item(), "scipy.linalg" in sys.modules)
"""
HELPED = f"""
from napari_mmlbp import compiling
from napari_mmlbp.core import compile_helper
with compiling.on_two_cores():
    exec({HALVE!r})
    print([helper.wait() for helper in compile_helper._helpers])
"""
COMPILED_HERE = """
from numba.core import event
from napari_mmlbp import compiling
with event.install_recorder("numba:compile") as recorder:
    compiling.compile_structure_maps()
print(len(recorder.buffer))
"""


def run(script, cache, threads=2):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "MMLBP_THREADS": str(threads)}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


def test_a_second_process_compiles_what_comes_later_and_only_when_needed(tmp_path):
    assert run(HELPED, tmp_path).splitlines()[1] == "[0]"
    assert run(COMPILED_HERE, tmp_path).strip() == "0"
    assert run(HELPED, tmp_path).splitlines() == ["1.5 False", "[]"]


def test_one_thread_means_one_process(tmp_path):
    assert run(HELPED, tmp_path, threads=1).splitlines()[1] == "[]"


def test_only_a_command_starts_a_helper_and_it_ends_with_the_command(monkeypatch):
    monkeypatch.setenv("MMLBP_THREADS", "2")
    monkeypatch.setattr(compiling, "_HELPER", "import time; time.sleep(600)")
    compile_helper.start_helper()
    assert not compile_helper._helpers
    with compiling.on_two_cores():
        compile_helper.start_helper()
        compile_helper.start_helper()
        (helper,) = compile_helper._helpers
    assert helper.poll() is not None


def test_after_the_set_up_grading_a_picture_compiles_nothing(tmp_path):
    script = f"""
import numpy as np, PIL.Image
from numba.core import event
from napari_mmlbp import cli, compiling
compiling.compile_grading()
pixels = np.random.default_rng(1).integers(0, 256, (224, 224, 3), np.uint8)
PIL.Image.fromarray(pixels).save(picture := {str(tmp_path / "tile.png")!r})
with event.install_recorder("numba:compile") as recorder:
    status = cli.main(["predict", "colorectal-he", picture, "--out", {str(tmp_path / "out")!r}])
print(status, len(recorder.buffer))
"""
    assert run(script, tmp_path / "cache").splitlines()[-1] == "0 0"
    assert run(COMPILED_HERE, tmp_path / "cache").strip() == "0"
