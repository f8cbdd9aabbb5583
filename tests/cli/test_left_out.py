"""Commands that take a folder name what they leave out, what fails and what they assume."""

import json

import numpy as np
import pytest
from batches import small_model, write_cube
from formats import writers
from reviewing import two_textures

from napari_mmlbp.batch.features import write_features
from napari_mmlbp.cli import main
from napari_mmlbp.core.errors import InputError

NOTE = "The wavelengths have no unit; nanometres are assumed"


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "in").mkdir()
    values = two_textures()
    listed = ", ".join(map(str, writers.wavelengths_for(values)))
    for name in ("a", "b"):
        writers.envi(folder / name, values, extra=f"wavelength = {{{listed}}}")
    (folder / "a.png").write_bytes(b"a preview")
    (folder / "c.vsi").write_bytes(b"II*\0")
    return folder


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_model().save(tmp_path / "m.mmlbp")
    return lambda command: (main(command.split()), *capsys.readouterr())


@pytest.mark.parametrize(
    "command",
    [
        "predict m.mmlbp in --out out",
        "features in --model m.mmlbp --out f.csv",
        "features in --recipe mmlbp-glcm --tile 32 --out f.csv",
        "bands in --count 2",
    ],
)
def test_every_file_is_accounted_for(folder, run, command):
    status, out, err = run(command)
    assert status == 1 and "c.vsi: is in the Olympus VSI format" in err
    assert "Left out, the preview of an ENVI cube (a.png)." in out
    assert f"Note: {NOTE} (a.hdr, b.hdr)." in out


def test_the_summary_has_it_all_also_when_resumed(folder, run, tmp_path):
    for _ in range(2):
        run("predict m.mmlbp in --out out")
        summary = json.loads((tmp_path / "out/run.json").read_text())
        assert [each["path"] for each in summary["left_out"]] == [str(folder / "a.png")]
        assert [each["path"] for each in summary["failed"]] == [str(folder / "c.vsi")]
        images = [str(folder / name) for name in ("a.hdr", "b.hdr")]
        assert {"note": f"{NOTE}.", "images": images} in summary["notes"]


def test_json_and_maps_carry_the_notes(folder, run):
    said = json.loads(run("bands in --count 2 --json")[1])
    assert [len(said[key]) for key in ("left_out", "failures", "notes")] == [1, 1, 2]
    assert NOTE in run("map in/a.hdr --out a.ome.tif")[1]


def test_a_reference_that_is_given_is_no_specimen(run, tmp_path):
    write_cube(tmp_path / "in/Smith.hdr")
    writers.envi(tmp_path / "in/White", np.full_like(two_textures(), 250))
    status, _, err = run("predict m.mmlbp in --out out")
    assert status == 1 and "--white" in err and "--no-calibration" in err
    status, out, _ = run("bands in --count 2 --white in/White.hdr")
    assert status == 0 and "given as the white reference (White.hdr)" in out


def test_python_without_an_account_is_not_silent(folder, tmp_path):
    with pytest.raises(InputError, match="VSI"):
        write_features(folder, tmp_path / "f.csv", model=small_model())
    (folder / "c.vsi").unlink()
    with pytest.warns(UserWarning, match=r"a\.png"):
        write_features(folder, tmp_path / "f.csv", model=small_model())
