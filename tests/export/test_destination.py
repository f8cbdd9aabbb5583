import pytest
from hypothesis import given
from hypothesis import strategies as st
from pathvalidate import is_valid_filename

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Cancelled
from napari_mmlbp.export.destination import (
    class_folders,
    distinct_names,
    new_file,
    new_folder,
    safe_name,
)


def contents(folder):
    files = (each for each in folder.rglob("*") if each.is_file() and each.name != ".mmlbp-export")
    return {each.relative_to(folder).as_posix(): each.read_text() for each in files}


def export(folder, files, overwrite=False):
    with new_folder(folder, overwrite) as stage:
        for name, text in files.items():
            (stage / name).parent.mkdir(exist_ok=True)
            (stage / name).write_text(text)


@pytest.mark.parametrize(
    ("text", "name"),
    [("../x", "_x"), ("<b>", "_b_"), ("CON", "CON_"), ("Lésion 1/2", "Lésion 1_2"), ("..", "_")],
)
def test_awkward_names_become_plain_ones(text, name):
    assert safe_name(text) == name


@given(st.lists(st.text() | st.sampled_from(["a", "A", "a (2)", ".con", "nul.txt", "é" * 300])))
def test_names_are_valid_everywhere_and_distinct(texts):
    names = distinct_names(texts)
    assert len({name.casefold() for name in names}) == len(texts)
    assert all(is_valid_filename(name) and not name.startswith(".") for name in names)


def test_classes_that_would_share_a_folder_are_refused():
    with pytest.raises(InputError, match="'a/b' and 'A:B'"):
        class_folders(["a/b", "A:B"])


def test_a_folder_with_files_is_refused(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        export(tmp_path, {"a": "1"})
    assert contents(tmp_path) == {"mine.txt": "mine"}


def test_overwriting_removes_the_earlier_export_and_nothing_else(tmp_path):
    export(tmp_path, {"A/old": "1", "B/old": "1", "manifest.csv": "1"})
    (tmp_path / "A" / "mine.txt").write_text("mine")
    export(tmp_path, {"A/new": "2", "manifest.csv": "2"}, overwrite=True)
    assert contents(tmp_path) == {"A/new": "2", "A/mine.txt": "mine", "manifest.csv": "2"}
    assert not (tmp_path / "B").exists()


@pytest.mark.parametrize("earlier", [False, True])
def test_a_cancelled_export_changes_nothing(tmp_path, earlier):
    if earlier:
        export(tmp_path / "out", {"manifest.csv": "1"})
    before = sorted(tmp_path.rglob("*")), contents(tmp_path)
    with pytest.raises(Cancelled), new_folder(tmp_path / "out", overwrite=True) as stage:
        (stage / "manifest.csv").write_text("2")
        raise Cancelled
    assert (sorted(tmp_path.rglob("*")), contents(tmp_path)) == before


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(InputError, match="already exists"), new_file(tmp_path / "a") as scratch:
        scratch.write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert contents(tmp_path) == {"a": "theirs"}
