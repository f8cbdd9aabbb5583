"""Exports that are killed, fail or meet each other."""

import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from export_projects import read_rows

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.export import destination as staging
from napari_mmlbp.export.destination import CONTENTS, INCOMPLETE, new_folder
from napari_mmlbp.export.tiles import TileOptions, export_tiles

OLD = {"BH/smith": "old", "Ca/jones": "old", "manifest.csv": "old"}
NEW = {"Ca/smith": "new", "IN/jones": "new", "manifest.csv": "new"}
CODED = {"Ca/image-1": "coded", "manifest.csv": "coded"}
MINE = {"Ca/notes.txt": "mine"}
ANONYMISE = TileOptions(anonymise=True)

KILLED_AT_STEP = f"""
import os, signal, sys
from pathlib import Path
from napari_mmlbp.export.destination import new_folder

steps = int(sys.argv[2])
def step(event, _):
    global steps
    if event in ("os.rename", "shutil.rmtree") and (steps := steps - 1) < 0:
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))

with new_folder(Path(sys.argv[1]), overwrite=True) as stage:
    for name, text in {NEW}.items():
        (stage / name).parent.mkdir(exist_ok=True)
        (stage / name).write_text(text)
    sys.addaudithook(step)
"""


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def export(folder, files, overwrite=True, **options):
    with new_folder(folder, overwrite, **options) as stage:
        fill(stage, files)


def contents(folder):
    """Every file, hidden ones too, but for the export's own list."""
    files = (each for each in folder.rglob("*") if each.is_file() and each.name != CONTENTS)
    return {each.relative_to(folder).as_posix(): each.read_text() for each in files}


def kill_export(folder, step=0):
    """False if the export had fewer steps, and so ran to its end."""
    command = [sys.executable, "-c", KILLED_AT_STEP, folder, str(step)]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert not ended.stderr
    return ended.returncode != 0


def fail_moves(monkeypatch, fails):
    def replace(source, target):
        if fails(Path(source), Path(target)):
            raise PermissionError(13, "The file is in use", str(source))
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(Path, "replace", replace)


@pytest.mark.parametrize(("earlier", "mine"), [({}, {}), (OLD, {}), (OLD, MINE)])
def test_a_kill_at_any_step_mixes_nothing_and_the_next_export_clears_up(tmp_path, earlier, mine):
    for step in count():
        out = tmp_path / str(step) / "out"
        if earlier:
            export(out, earlier)
        fill(out, mine)
        if not kill_export(out, step):
            break
        left = contents(out)
        assert not {"old", "new"} <= set(left.values())
        assert left in (earlier | mine, NEW | mine, {}) or (mine and INCOMPLETE in left)
        export(out, CODED, anonymous=not mine)
        assert contents(out) == CODED | mine
        assert list(out.parent.iterdir()) == [out]
    assert step >= 2
    assert contents(out) == NEW | mine


@pytest.mark.parametrize("mine", [{}, MINE, {"Ca/smith": "mine"}])
def test_a_failure_at_any_step_leaves_the_earlier_export_whole(tmp_path, monkeypatch, mine):
    export(out := tmp_path / "out", OLD)
    fill(out, mine)
    for step in count():
        calls = count()
        fail_moves(monkeypatch, lambda *_, calls=calls, step=step: next(calls) == step)
        try:
            export(out, NEW)
            break
        except InputError:
            assert contents(out) == OLD | mine
            assert list(tmp_path.iterdir()) == [out]
    assert step >= 2
    assert contents(out) == mine | NEW


@pytest.mark.parametrize("mine", [{}, MINE])
def test_a_manifest_that_is_open_in_excel_changes_nothing(tmp_path, monkeypatch, mine):
    export(out := tmp_path / "out", OLD)
    fill(out, mine)
    locked = out / "manifest.csv"  # Windows moves neither an open file nor a folder above it
    fail_moves(monkeypatch, lambda *paths: any(map(locked.is_relative_to, paths)))
    with pytest.raises(InputError, match="open in another program"):
        export(out, NEW)
    assert contents(out) == OLD | mine


@pytest.mark.parametrize("killed", ["out", "out/inner", "sibling"])
def test_no_name_from_a_killed_export_is_shipped(project, tmp_path, killed):
    (out := tmp_path / "share" / "out").mkdir(parents=True)
    assert kill_export(out.parent / killed)
    fill(out, {".0123abcd.unfinished/Ca/smith": "from version 0.1", ".DS_Store": "smith"})
    assert len(list(out.parent.rglob("smith"))) == 2
    export_tiles(project, out, ANONYMISE)
    assert not list(out.parent.rglob("*smith*"))
    assert [each.name for each in out.parent.rglob(".*")] == [CONTENTS]


@pytest.mark.parametrize("killed", [".", "inner"])
def test_a_killed_export_leaves_nothing_in_a_finished_one(tmp_path, killed):
    export(out := tmp_path / "out", CODED, anonymous=True)
    assert kill_export(out / killed)
    assert contents(out) == CODED


def test_a_drive_of_its_own_is_staged_inside_and_cleared(tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "_can_move", lambda *_: False)
    export(out := tmp_path / "drive", OLD)
    with new_folder(out, True, anonymous=True) as stage:
        assert stage.is_relative_to(out)
        fill(stage, CODED)
    assert contents(out) == CODED


def test_the_current_folder_is_not_swapped_away(tmp_path, monkeypatch):
    export(out := tmp_path / "out", OLD)
    monkeypatch.chdir(out)
    export(Path(), NEW)
    assert contents(Path()) == NEW


@pytest.mark.parametrize("name", ["smith.txt", "Ca/smith.tif", ".0123456789ab.unfinished"])
def test_an_anonymised_export_refuses_to_lie_among_other_files(project, tmp_path, name):
    export(out := tmp_path / "out", OLD)
    fill(out, {name: "mine"})
    with pytest.raises(InputError, match=f"{Path(name).name}, which is no part of an export"):
        export_tiles(project, out, ANONYMISE, overwrite=True)
    assert contents(out) == OLD | {name: "mine"}
    assert not list(tmp_path.glob("*key*"))


@pytest.mark.parametrize("running", ["out", "out/inner"])
def test_a_running_export_is_neither_cleared_nor_shipped(tmp_path, running):
    with new_folder(tmp_path / running) as stage:
        fill(stage, NEW)
        with pytest.raises(InputError, match="Another export is writing"):
            export(tmp_path / "out", CODED, anonymous=True)
        export(tmp_path / "sibling", CODED)
    assert contents(tmp_path / running) == NEW


def decodes(key, out):
    codes = {row["source_code"] for row in read_rows(key)}
    return codes == {row["source"] for row in read_rows(out / "manifest.csv")}


@pytest.mark.parametrize("moment", ["Writing tiles", "before"])
def test_of_two_anonymised_exports_at_once_the_survivor_keeps_its_key(
    project, tmp_path, monkeypatch, moment
):
    from napari_mmlbp.export import tiles

    out, done, refused, calls = tmp_path / "out", [], [], count()

    def attempt(**options):
        try:
            done.append(export_tiles(project, out, ANONYMISE, **options))
        except InputError as error:
            refused.append(error)

    def rival(*_):
        if next(calls) == 0:
            attempt()
        return ()

    if moment == "before":  # after the first has found the folder and the key's name free
        monkeypatch.setattr(tiles, "project_inputs", rival)
    attempt(progress=rival)
    assert (len(done), len(refused)) == (1, 1)
    assert list(tmp_path.glob("*key*")) == [done[0].key]
    assert decodes(done[0].key, out)


def test_a_key_is_kept_exactly_if_its_export_appeared(project, tmp_path, monkeypatch):
    first = export_tiles(project, out := tmp_path / "out", ANONYMISE)
    kept = first.key.read_bytes()
    with monkeypatch.context() as patch:
        fail_moves(patch, lambda source, _: source == out)
        with pytest.raises(InputError, match="Nothing was changed"):
            export_tiles(project, out, ANONYMISE, overwrite=True)
    assert list(tmp_path.glob("*key*")) == [first.key]
    assert decodes(first.key, out)
    assert decodes(export_tiles(project, out, ANONYMISE, overwrite=True).key, out)
    assert first.key.read_bytes() == kept


def test_two_exports_cannot_share_a_key(project, tmp_path):
    options = TileOptions(anonymise=True, key=tmp_path / "key.csv")

    def rival(*_):
        if not options.key.exists():
            export_tiles(project, tmp_path / "second", options)

    with pytest.raises(InputError, match="never replaced"):
        export_tiles(project, tmp_path / "first", options, progress=rival)
    assert decodes(options.key, tmp_path / "second")
    assert not (tmp_path / "first").exists()
