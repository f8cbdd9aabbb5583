import re

import pytest
from batches import rows_of, small_model, write_cube
from formats import writers
from reviewing import two_textures

from napari_mmlbp.cli import main


@pytest.fixture
def predict(tmp_path, capsys):
    small_model().save(tmp_path / "model.mmlbp")

    def run(*arguments):
        start = ["predict", tmp_path / "model.mmlbp", "--out", tmp_path / "out"]
        return main(list(map(str, [*start, *arguments]))), capsys.readouterr().err.splitlines()

    return run


def test_the_table_has_the_fixed_columns(predict, tmp_path):
    assert predict(write_cube(tmp_path / "a.hdr")) == (0, [])
    header = "source,y,x,height,width,grade,confidence,status,p_BH,p_Ca,candidates,doubt"
    assert ",".join(rows_of(tmp_path / "out" / "grades.csv")[0]) == header


def test_one_cube_that_does_not_fit_is_refused_and_the_last_table_stays(predict, tmp_path):
    predict(write_cube(tmp_path / "a.hdr"))
    status, (message,) = predict(writers.envi(tmp_path / "b.hdr", two_textures()[:2]))
    assert status == 2 and "b.hdr: lacks the wavelengths 520 nm, 530 nm" in message
    assert (tmp_path / "out" / "grades.csv").exists()


def test_failures_among_many_are_listed(predict, tmp_path):
    write_cube(tmp_path / "in" / "a.hdr")
    (tmp_path / "in" / "b.tif").touch()
    status, (summary, failure) = predict(tmp_path / "in")
    assert status == 1 and "1 image(s) failed" in summary and "b.tif: the file is empty" in failure


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--overlap", "0"], "from 1 to 8"), (["--scheduler", ""], "empty"), ([], "holds no images")],
)
def test_bad_requests_are_refused(predict, tmp_path, arguments, cause):
    status, (message,) = predict(tmp_path, *arguments)
    assert status == 2 and (cause in message or "needs Dask" in message)


def test_a_log_shows_progress_and_the_time_left(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("napari_mmlbp.cli.output._FIRST_LOG_SECONDS", 0)
    small_model().save(model := tmp_path / "model.mmlbp")
    main(["predict", str(model), str(write_cube(tmp_path / "a.hdr")), "--out", str(tmp_path / "o")])
    assert re.search(r"Grading: \d+ %, about \d:\d\d:\d\d left", capsys.readouterr().out)
