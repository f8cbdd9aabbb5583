import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_mmlbp.core.files import guard_cell, replacing, unguard_cell


@given(st.text("'=+-@\ta1", max_size=5))
def test_guarded_text_is_no_formula_and_comes_back(text):
    assert not guard_cell(text).startswith(("=", "+", "-", "@", "\t"))
    assert unguard_cell(guard_cell(text)) == text


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(path) as scratch:
        scratch.write_text("new")
        raise OSError("full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot sync folders")
def test_a_file_is_synced_before_it_gets_its_name_and_its_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "new" / "a.txt", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    with replacing(path) as scratch:
        scratch.write_text("new")
    order = [(tmp_path, False), (path, False), (path.parent, True)]
    assert synced == [(each.stat().st_ino, named) for each, named in order]
