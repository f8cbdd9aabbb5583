import json

import numpy as np
import pytest
import shapely
import tifffile
from export_projects import WAVELENGTHS, make_project, pixels, read_rows
from formats.writers import envi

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
    cases = read_rows(tmp_path / "cases.csv")
    assert [(r["case"], r["images"], r["grade"], r["status"]) for r in cases] == [
        ("a", "2", "Ca", "ok"),
        ("b", "1", "BH", "ok"),
        ("c", "1", "BH", "uncertain"),
    ]
    images = read_rows(tmp_path / "images.csv")
    assert [row["grade"] for row in images] == ["BH", "Ca", "BH", "BH"]
    assert all(row["grade"] in row["candidates"] for row in read_rows(tmp_path / "grades.csv"))


def test_the_table_of_areas_says_which_case_lost_an_image(study, tmp_path):
    assert predict(study, study / "scans", tmp_path, "--case-from", "folder:1", "--maps") == 1
    cases = read_rows(tmp_path / "cases.csv")
    assert [(r["case"], r["status"], "incomplete" in r["warnings"]) for r in cases] == [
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
    assert [(r["case"], r["images"]) for r in read_rows(tmp_path / "cases.csv")] == [("X", "2")]
    assert predict(study, study / "scans/a", tmp_path) == 0
    assert [r["case"] for r in read_rows(tmp_path / "cases.csv")] == ["", ""]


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
    assert ours.relative_to(tmp_path / "out") == theirs.relative_to(tmp_path / "results")
    for name in "images.csv", "cases.csv", "legend.csv":
        made, expected = (read_rows(tmp_path / each / name) for each in ("out", "results"))
        for row in (*made, *expected):
            row.pop("warnings", None)  # a project also warns of its model
        assert made == expected
    assert not (tmp_path / "out/earlier").exists()
    assert (ours.parent / "regions.geojson").read_text() == (
        theirs.parent / "regions.geojson"
    ).read_text()


def test_without_maps_the_areas_go_by_tile_and_earlier_maps_step_aside(study, tmp_path):
    image = study / "scans/a/2.ome.tif"
    assert predict(study, image, tmp_path, "--maps") == predict(study, image, tmp_path) == 0
    (row,) = read_rows(tmp_path / "images.csv")
    cells = [each for each in read_rows(tmp_path / "grades.csv") if each["status"] == "ok"]
    pixels = sum(
        int(each["height"]) * int(each["width"]) for each in cells if each["grade"] == "Ca"
    )
    assert (row["areas_from"], int(row["px_Ca"])) == ("tiles", pixels) and pixels
    assert float(row["mm2_Ca"]) == pytest.approx(pixels * 0.5**2 / 1e6)
    assert not (tmp_path / "images").exists()
    assert (tmp_path / "earlier/1/images/2/grades.ome.tif").exists()


def test_a_case_without_a_readable_image_is_listed(study, tmp_path):
    (table := study / "lost.csv").write_text("path,case\nscans/a/1.ome.tif,X\nscans/c/2.ome.tif,Y")
    assert predict(study, table, tmp_path) == 1
    cases = read_rows(tmp_path / "cases.csv")
    assert [(r["case"], r["grade"], r["status"]) for r in cases] == [
        ("X", "BH", "ok"),
        ("Y", "Not graded", "failed"),
    ]


@pytest.mark.parametrize("name", ["cases.csv", "images.csv", "images/notes.txt"])
def test_the_users_own_files_are_not_taken_for_results(study, tmp_path, capsys, name):
    (own := tmp_path / name).parent.mkdir(exist_ok=True)
    own.write_text("case,age\nX,71\n")
    assert predict(study, study / "scans/a", tmp_path, "--maps") == 2
    assert "in the way" in capsys.readouterr().err and own.read_text() == "case,age\nX,71\n"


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


def test_a_case_keeps_its_images_however_the_table_writes_them(study, tmp_path):
    (capture := tmp_path / "camera/capture").mkdir(parents=True)
    bands = f"wavelength = {{{', '.join(map(str, WAVELENGTHS))}}}"
    envi(capture / "scan.hdr", pixels(21)[:, :128, :192], extra=bands)
    rows = f"{study}/scans/a/1.ome.tif,P 1", f"{study}/scans/b/1,p  1", "camera,p 1"
    (table := tmp_path / "list.csv").write_text("\n".join(["path,case", *rows]))
    assert predict(study, table, tmp_path / "out") == 0
    cases = read_rows(tmp_path / "out/cases.csv")
    assert [(r["case"], r["images"], r["grade"]) for r in cases] == [("P 1", "3", "Ca")]
