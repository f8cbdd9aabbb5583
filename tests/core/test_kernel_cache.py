import runpy

import pytest

from napari_mmlbp.core import kernel_cache
from napari_mmlbp.core.jobs import kernel


@pytest.fixture
def compiled(tmp_path):
    """Makes a kernel anew, as a new process would. `OTHER` stands for a name from another file."""

    def make(expression, other=0):
        (file := tmp_path / "source.py").write_text(f"def f(x):\n    return {expression}\n")
        return kernel(runpy.run_path(str(file), {"OTHER": other}, __name__)["f"])

    return make


def test_a_release_renews_a_kernel_whose_own_file_is_unchanged(compiled, monkeypatch):
    assert compiled("x + OTHER", other=1)(10) == 11
    assert compiled("x + OTHER", other=2)(10) == 11  # from the cache
    monkeypatch.setattr(kernel_cache, "_VERSION", "next")
    assert compiled("x + OTHER", other=2)(10) == 12


def test_a_process_stopped_while_saving_does_not_bring_back_older_code(compiled, monkeypatch):
    assert compiled("x + 1")(10) == 11
    with monkeypatch.context() as stopped:
        stopped.setattr(kernel_cache.IndexDataCacheFile, "_save_data", lambda *_: None)
        assert compiled("x + 200")(10) == 210
    assert compiled("x + 200")(10) == 210
