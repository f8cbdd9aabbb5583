import json

import numpy as np
import pytest
import shapely
import tifffile
from export_projects import WAVELENGTHS, make_project, pixels, read_rows

import napari_mmlbp as mm
from napari_mmlbp.cli import main
from napari_mmlbp.io.images.ome_writer import write_ome_tiff


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A model, and patients' folders with synthetic fields: BH alone, or all three classes."""
    folder = tmp_path_factory.mktemp("study")
    with make_project(folder) as project:
        mm.train(project.tiles()).save(folder / "m.mmlbp")
    for seed, (name, width) in enumerate({"a/1": 64, "a/2": 192, "b/1": 64, "c/1": 64}.items()):
        cube = mm.Cube(pixels(20 + seed)[:, :128, :width], WAVELENGTHS, 0.5)
        write_ome_tiff(folder / "scans" / f"{name}.ome.tif", cube)
    (folder / "scans/c/2.ome.tif").write_bytes(b"II*\0 cut short")
    return folder


def predict(study, given, out, *options):
    return main(["predict", str(study / "m.mmlbp"), str(given), "--out", str(out), *options])


def test_each_case_gets_its_worst_images_answer_and_a_lost_image_withholds_ok(study, tmp_path):
    assert predict(study, study / "scans", tmp_path, "--case-from", "folder:1") == 1
    cases = read_rows(tmp_path / "case_answers.csv")
    assert [(r["case"], r["images_failed"], r["answer"], r["answer_status"]) for r in cases] == [
        ("a", "0", "Ca", "ok"),
        ("b", "0", "BH", "ok"),
        ("c", "1", "BH", "uncertain"),
    ]
    images = read_rows(tmp_path / "image_answers.csv")
    assert [row["answer"] for row in images] == ["BH", "Ca", "BH", "BH"]
    assert all(row["grade"] in row["candidates"] for row in read_rows(tmp_path / "grades.csv"))


def test_the_table_of_areas_says_which_case_lost_an_image(study, tmp_path):
    assert predict(study, study / "scans", tmp_path, "--case-from", "folder:1", "--maps") == 1
    cases = read_rows(tmp_path / "maps" / "cases.csv")
    assert [(r["case"], r["answer_status"], "incomplete" in r["warnings"]) for r in cases] == [
        ("a", "ok", False),
        ("b", "ok", False),
        ("c", "uncertain", True),
    ]
    assert int(cases[0]["tissue_px"]) == 128 * (64 + 192)


def test_cases_come_from_a_table_and_are_never_guessed(study, tmp_path):
    (table := study / "list.csv").write_text(
        "file;Patient\nscans/a/1.ome.tif;X\nscans/b/1.ome.tif;X"
    )
    assert predict(study, table, tmp_path) == 0
    assert [(r["case"], r["images"]) for r in read_rows(tmp_path / "case_answers.csv")] == [
        ("X", "2")
    ]
    assert predict(study, study / "scans/a", tmp_path) == 0
    assert not (tmp_path / "case_answers.csv").exists()


def test_the_maps_of_a_batch_are_those_of_a_project(study, tmp_path):
    image = study / "scans/a/2.ome.tif"
    for _ in "first", "resumed":
        assert predict(study, image, tmp_path / "out", "--maps") == 0
    with mm.Project.create(tmp_path / "project") as project:
        project.cubes.add(mm.Source(image))
        mm.export_results(project, tmp_path / "results", model=mm.load_model(study / "m.mmlbp"))
    for name in "grades.ome.tif", "probabilities.ome.tif":
        ours, theirs = (next((tmp_path / each).rglob(name)) for each in ("out", "results"))
        np.testing.assert_array_equal(tifffile.imread(ours), tifffile.imread(theirs))
    assert (ours.parent / "regions.geojson").read_text() == (
        theirs.parent / "regions.geojson"
    ).read_text()


def test_outlines_on_oblong_pixels_come_and_go_in_the_files_coordinates(tmp_path):
    sizes = {"axes": "CYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 1.0}
    tifffile.imwrite(path := tmp_path / "a.ome.tif", pixels(0), metadata=sizes)
    box = shapely.box(10, 20, 50, 60)
    feature = {"type": "Feature", "geometry": shapely.geometry.mapping(box)}
    (tmp_path / "in.geojson").write_text(
        json.dumps(feature | {"properties": {"classification": "Ca"}})
    )
    with mm.Project.create(tmp_path / "project") as project:
        entry = project.cubes.add(mm.Source(path))
        mm.import_annotations(project, tmp_path / "in.geojson")
        (mark,) = project.labels.annotations(entry.id)
        down, across = entry.height / 140, entry.width / 192
        assert down == 2 * across
        assert mark.geometry.bounds == (10 * across, 20 * down, 50 * across, 60 * down)
        (file,) = mm.export_annotations(project, tmp_path / "out")
    assert shapely.geometry.shape(json.loads(file.read_text())["features"][0]["geometry"]).equals(
        box
    )
