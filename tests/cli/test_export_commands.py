import pytest
from export_projects import make_project, read_rows

from napari_mmlbp.cli import main
from napari_mmlbp.model.training import train
from napari_mmlbp.project.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with make_project(tmp_path) as made:
        yield made


@pytest.mark.parametrize("command", ["export", "results", "report", "export-annotations"])
def test_an_export_runs_beside_a_window_and_replaces_only_if_told(project, capsys, command):
    project.use_model(train(project.tiles()))
    arguments = [command, "project", "--out", "out", *["--case", "007"] * (command == "report")]
    assert main(arguments) == 0
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "--overwrite" in line
    assert main([*arguments, "--overwrite"]) == 0


def test_options_reach_the_export(project, tmp_path):
    options = ["--png", "--split", "2", "1", "0", "--anonymise", "--key", "key.csv"]
    assert main(["export", "project", "--out", "out", *options]) == 0
    rows = read_rows(tmp_path / "out" / "manifest.csv")
    assert {(row["split"], row["path"][-4:]) for row in rows} == {
        ("train", ".png"),
        ("validation", ".png"),
    }
    assert len(read_rows(tmp_path / "key.csv")) == 4


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["export", "images"], "not a project"),
        (["results", "project"], "no model yet"),
        (["report", "project", "--case", "Nobody"], "Smith, Jones, 007"),
    ],
)
def test_refusals(project, tmp_path, capsys, arguments, words):
    assert main([*arguments, "--out", "out"]) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_annotations_go_out_and_come_in(project, capsys):
    project.close()
    assert main(["export-annotations", "project", "--out", "out", "--case", "Jones"]) == 0
    options = ["--image", "images/adams.ome.tif", "--map", "BH=Ca", "--map", "IN="]
    assert main(["import-annotations", "project", "out/jones.geojson", *options]) == 0
    assert "Skipped: 1 'IN'" in capsys.readouterr().out
    with Project("project") as again:
        assert again.tile_counts() == {"BH": 18, "IN": 24, "Ca": 30}
