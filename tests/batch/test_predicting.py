import json
import os

import numpy as np
import pytest
from batches import cube_of, rows_of, shares_of, small_model, tiles_of, write_cube, write_large
from filelock import FileLock
from formats import writers
from PIL import Image
from reviewing import BORDER, TILE, two_textures

from napari_mmlbp.batch.predicting import predict_files
from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Cancelled
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.model.training import train


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def study(tmp_path):
    """Small and large cubes in turn."""
    for number in range(4):
        (write_large if number % 2 else write_cube)(tmp_path / "study" / f"{number}.hdr", number)
    return tmp_path / "study"


@pytest.mark.parametrize("overlap", [1, 2])
def test_the_table_is_what_the_model_says_of_each_cube_in_order(study, out, overlap):
    run = predict_files(small_model(), study, out, overlap=overlap)
    rows, paths = rows_of(run.table), sorted(study.glob("*.hdr"))
    grades = [small_model().predict(read_cube(path), overlap=overlap) for path in paths]
    assert [row["source"] for row in rows] == [
        str(path) for path, each in zip(paths, grades, strict=True) for _ in range(len(each))
    ]
    expected = np.concatenate([each.probabilities for each in grades])
    np.testing.assert_allclose(shares_of(rows), expected, atol=1e-6)
    clear = [row for row in rows if abs(int(row["x"]) - BORDER) > TILE]
    right = [row["grade"] == ("BH" if int(row["x"]) < BORDER else "Ca") for row in clear]
    assert np.mean(right) > 0.98
    assert sum(run.tiles.values()) == len(rows)
    assert json.loads((out / "run.json").read_text())["model"] == small_model().id


def test_many_tile_files_get_the_grades_of_the_same_tiles_in_one_cube(tmp_path, out):
    values = two_textures(5, 10 * TILE, 8 * TILE)
    whole = small_model().predict(cube_of(values))
    for cell in range(len(whole)):
        box = whole.grid.window(cell)
        writers.envi(tmp_path / f"t{cell}.hdr", values[:, box.rows, box.columns])
    (tmp_path / "t7 copy.tif").touch()
    run = predict_files(small_model(), tmp_path, out)
    np.testing.assert_allclose(shares_of(rows_of(run.table)), whole.probabilities, atol=1e-6)
    assert [path.name for path, _ in run.failures] == ["t7 copy.tif"]


def test_the_number_of_threads_changes_nothing(study, tmp_path, monkeypatch):
    tables = set()
    for threads in "13":
        monkeypatch.setenv("MMLBP_THREADS", threads)
        run = predict_files(small_model(recipe="mmlbp"), study, tmp_path / threads)
        tables.add(run.table.read_bytes())
    assert len(tables) == 1


def test_glass_has_no_grade(tmp_path, out):
    path = writers.envi(tmp_path / "glass.hdr", np.full((4, 64, 64), 3000, np.uint16))
    rows = rows_of(predict_files(small_model(), path, out).table)
    assert [(row["grade"], row["status"]) for row in rows] == [("", "background")] * 4


def test_it_goes_on_past_bad_files_and_keeps_only_their_sound_tiles(study, out):
    (study / "empty.tif").touch()
    writers.envi(study / "two-bands.hdr", two_textures()[:2])
    torn = writers.ome_tiff(
        study / "0-torn", two_textures(0, 900, 900), tile=(64, 64), compression="zlib"
    )
    with torn.open("r+b") as file:
        file.seek(torn.stat().st_size * 9 // 10)
        file.write(bytes(20_000))
    run = predict_files(small_model(), [study, study / "absent.hdr"], out)
    bad = {"empty.tif", "two-bands.hdr", torn.name, "absent.hdr"}
    assert {path.name for path, _ in run.failures} == bad
    assert all(problem.startswith(str(path)) for path, problem in run.failures)
    assert [row["path"] for row in rows_of(out / "failed.csv")] == [str(p) for p, _ in run.failures]
    assert {row["source"] for row in rows_of(run.table)} == {
        str(torn),
        *(f"{study / str(n)}.hdr" for n in range(4)),
    }

    for name in bad - {"absent.hdr"}:
        (study / name).unlink()
    (study / "two-bands.raw").unlink()
    assert predict_files(small_model(), study, out).reused == 4
    assert not (out / "failed.csv").exists()


def test_a_run_that_grades_nothing_is_refused_and_leaves_no_table(tmp_path, out):
    for name in "ab":
        writers.envi(tmp_path / f"{name}.hdr", two_textures()[:2])
    with pytest.raises(InputError, match="None of the 2 images"):
        predict_files(small_model(), tmp_path, out)
    assert not (out / "grades.csv").exists()


def stop_halfway(task, done, total):
    if task == "Grading" and 2 * done > total * 1.1:
        raise Cancelled


def test_an_interrupted_run_leaves_no_table_and_goes_on_where_it_stopped(study, out, tmp_path):
    old = predict_files(small_model(1), study, out).table.read_bytes()
    with pytest.raises(Cancelled):
        predict_files(small_model(), study, out, progress=stop_halfway)
    assert not (out / "grades.csv").exists() and not (out / "run.json").exists()
    assert (out / "earlier" / "1" / "grades.csv").read_bytes() == old

    resumed = predict_files(small_model(), study, out)
    assert 0 < resumed.reused < 4
    fresh = predict_files(small_model(), study, tmp_path / "fresh")
    assert resumed.table.read_bytes() == fresh.table.read_bytes()


def test_a_finished_run_is_not_done_again(study, out):
    table = predict_files(small_model(), study, out).table.read_bytes()
    tasks = []
    run = predict_files(
        small_model(), study, out, mapper=lambda _, items: iter(tasks.extend(items) or [])
    )
    assert (run.reused, tasks, run.table.read_bytes()) == (4, [], table)
    assert not (out / "earlier").exists()


def rewrite_in_disguise(study):
    before = (study / "1.raw").stat()
    np.fromfile(study / "3.raw", np.uint8).tofile(study / "1.raw")
    os.utime(study / "1.raw", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps no time of the last change")
def test_a_file_rewritten_with_its_size_and_date_is_graded_again(study, out):
    predict_files(small_model(), study, out)
    rewrite_in_disguise(study)
    run = predict_files(small_model(), study, out)
    one, three = (
        shares_of([row for row in rows_of(run.table) if row["source"].endswith(name)])
        for name in ("1.hdr", "3.hdr")
    )
    assert run.reused == 3
    np.testing.assert_array_equal(one, three)


def test_nothing_is_reused_from_another_model_or_overlap(tmp_path, out):
    path = write_cube(tmp_path / "a.hdr")
    predict_files(small_model(), path, out)
    assert predict_files(small_model(1), path, out).reused == 0
    assert predict_files(small_model(), path, out, overlap=2).reused == 0
    assert len(list(out.glob("earlier/*/grades.csv"))) == 2


def test_a_cube_that_changes_while_it_is_graded_fails(study, out):
    def meddle(task, done, total):
        if task == "Grading" and done:
            os.utime(study / "1.raw", (1, done))

    with pytest.raises(InputError, match="changed during the run"):
        predict_files(small_model(), study / "1.hdr", out, progress=meddle)


def test_two_runs_cannot_share_a_folder(study, out):
    (out / ".resume").mkdir(parents=True)
    with FileLock(out / ".resume" / "lock"), pytest.raises(InputError, match="another run"):
        predict_files(small_model(), study, out)


def test_a_table_lists_cubes_and_each_is_graded_once(study, out):
    (study / "list.csv").write_text("Path;note\n2.hdr;x\n.\\0.hdr;\n2.hdr;again\n")
    rows = rows_of(predict_files(small_model(), [study / "list.csv", study / "0.hdr"], out).table)
    assert list(dict.fromkeys(row["source"] for row in rows)) == [
        str(study / "2.hdr"),
        str(study / "0.hdr"),
    ]


def test_a_folder_of_grey_pictures_is_many_cubes_for_a_model_of_one_band(tmp_path, out):
    grey = [(two_textures(seed)[0] // 16).astype(np.uint8) for seed in range(3)]
    for number, picture in enumerate(grey):
        Image.fromarray(picture).save(tmp_path / f"{number}.png")
    model = train(tiles_of(Cube(grey[0][None])), "lbp")
    assert predict_files(model, tmp_path, out).graded == 3
