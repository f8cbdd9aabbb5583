"""`mmlbp add` on the layouts that studies come in."""

import json
import shutil

import numpy as np
import pytest
import shapely
from PIL import Image
from reviewing import two_textures

from napari_mmlbp.cli import main
from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.project.project import Project
from napari_mmlbp.study.labelling import images_of_case, label_images


def write(root, *names):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = two_textures(seed, 64, 64)[:3] // 16
        Image.fromarray(np.moveaxis(pixels, 0, -1).astype(np.uint8)).save(root / name)
    return root


def outline(path, name):
    square = json.loads(shapely.to_geojson(shapely.box(0, 0, 32, 32)))
    properties = {"objectType": "annotation", "classification": {"name": name}}
    path.write_text(json.dumps({"type": "Feature", "geometry": square, "properties": properties}))


@pytest.fixture
def add(tmp_path):
    def run(*arguments, status=0):
        assert main(["add", str(tmp_path / "p"), *map(str, arguments)]) == status
        if status == 2:
            return None
        with Project(tmp_path / "p", read_only=True) as project:
            return {
                e.name: (e.case, *(a.label for a in project.labels.annotations(e.id)))
                for e in project.cubes
            }

    return run


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["P1/a.png", "P2/b.png"], [("P1",), ("P2",)]),
        (["scans/P1/images/a.png", "scans/P2/images/b.png"], [("P1",), ("P2",)]),
        (["BH/P1/a.png", "carcinoma/P2/b.png"], [("P1", "BH"), ("P2", "Ca")]),
        (["P1/BH/a.png", "P2/Ca/b.png"], [("P1", "BH"), ("P2", "Ca")]),
        (["train/P1/a.png", "test/P2/b.png"], [("P1",), ("P2",)]),
        (["scans/a.png", "scans/b.png"], [(None,), (None,)]),
        (["P16/a.png", "P16/b.png"], [("P16",), ("P16",)]),
        (["a.png", "b.png", "masks/a.png"], [(None,), (None,)]),
    ],
)
def test_folders_give_cases_and_labels(tmp_path, add, names, expected):
    assert add(write(tmp_path / "in", *names)) == dict(
        zip(["a.png", "b.png"], expected, strict=True)
    )


def test_a_test_folder_is_added_but_never_learned_from(tmp_path, add):
    names = "train/x/a.png", "train/y/b.png", "test/x/c.png", "test/y/d.png"
    assert add(write(tmp_path / "in", *names))["d.png"] == (None, "y")
    with Project(tmp_path / "p") as project:
        assert (project.labels.names, project.tile_size) == (("x", "y"), 64)
        assert {tile.entry.name for tile in project.usable_tiles()} == {"a.png", "b.png"}
        tiles = project.tiles()
        assert {each.image.path.name for each in (*tiles.tiles, *tiles.marked)} == {
            "a.png",
            "b.png",
        }


def test_the_table_in_a_folder_is_found_and_may_give_bare_names(tmp_path, add, capsys):
    root = write(tmp_path / "in", "x/a.png", "y/b.png", "y/c.png")
    (root / "list.csv").write_text(
        "File name;Patient ID;Diagnosis;Age\na;007;Tumor;61\nb.png;8;;50"
    )
    expected = {"a.png": ("007", "Ca"), "b.png": ("8",), "c.png": (None,)}
    assert add(root, "--map", "Tumor=Ca") == expected
    said = capsys.readouterr().out
    assert "no row for 1 image(s) (c.png)" in said and "Not used: the column 'Age'" in said


def test_a_table_without_cases_takes_them_from_its_images_folders(tmp_path, add):
    root = write(tmp_path / "in", "P1/a.png", "P2/b.png")
    (root / "t.csv").write_text("path,label\nP1/a.png,BH\nb,Ca")
    assert add(root / "t.csv") == {"a.png": ("P1", "BH"), "b.png": ("P2", "Ca")}


def test_a_models_answers_are_never_taken_for_labels(tmp_path, add):
    root = write(tmp_path / "in", "a.png")
    (root / "images.csv").write_text("image,grade,confidence,status\na.png,Ca,0.9,ok")
    assert add(root) == {"a.png": (None,)}


def test_annotation_files_come_from_a_column_or_from_beside_the_image(tmp_path, add):
    root = write(tmp_path / "in", "a.png", "b.png")
    outline(root / "drawn.geojson", "Tumor")
    outline(root / "b.geojson", "IN")
    (root / "t.csv").write_text("path,case,label,annotations\na.png,1,BH,drawn.geojson\nb.png,2,,")
    found = add(root / "t.csv", "--map", "Tumor=Ca", "--reader", "Ann", "--tile", 32)
    assert found == {"a.png": ("1", "BH", "Ca"), "b.png": ("2", "IN")}
    with Project(tmp_path / "p") as project:
        assert project.tile_counts() == {"BH": 3, "Ca": 1, "IN": 1}
        assert project.readers == ("Ann",)


def test_a_part_of_the_name_is_the_case_only_when_asked(tmp_path, add, capsys):
    root = write(tmp_path / "in", "H-21_1.png", "H-22_1.png")
    assert main(["add", str(tmp_path / "p"), str(root), "--preview"]) == 0
    assert "name:1-2        H-21, H-22" in capsys.readouterr().out
    assert not (tmp_path / "p").exists()
    assert set(add(root).values()) == {(None,)}
    assert list(add(root, "--case-from", "name:1-2").values()) == [("H-21",), ("H-22",)]


def test_adding_again_keeps_later_work(tmp_path, add):
    add(root := write(tmp_path / "in", "BH/P1/a.png", "Ca/P1/b.png"))
    with Project(tmp_path / "p") as project:
        label_images(project, [1], "IN")
    assert add(root) == {"a.png": ("P1", "IN"), "b.png": ("P1", "Ca")}


def test_a_bad_image_is_named_and_the_others_are_added(tmp_path, add, capsys):
    root = write(tmp_path / "in", "a.png")
    (root / "b.png").write_bytes(b"not a picture")
    assert list(add(root, status=1)) == ["a.png"]
    assert "b.png" in capsys.readouterr().err


@pytest.mark.parametrize(
    "more",
    [["--tile", 1], ["--map", "X=Ca"], ["--case-from", "folder:3"], ["--reader", " "], ["no"]],
)
def test_a_refusal_makes_no_project(tmp_path, add, more):
    add(write(tmp_path / "in", "a.png"), *more, status=2)
    assert not (tmp_path / "p").exists()


def test_a_table_that_contradicts_itself_is_refused(tmp_path, add, capsys):
    root = write(tmp_path / "in", "a.png")
    (root / "t.csv").write_text("path,label\na.png,BH\na.png,Ca")
    add(root / "t.csv", status=2)
    assert "line 3" in capsys.readouterr().err


def test_a_case_is_labelled_in_one_step_that_spares_a_focus(project):
    project.cubes.set_cases({1: "P 1", 2: "p  1"})
    project.labels.annotate(2, [Annotation(shapely.box(0, 0, 32, 32), "Ca", "tile")])
    (kept,) = label_images(project, images_of_case(project, "p 1"), "BH")
    assert (kept.label, project.tile_counts()) == ("Ca", {"BH": 2 * 7 * 9 - 1, "Ca": 1})
    project.labels.undo()
    assert project.tile_counts() == {"Ca": 1}


def test_relinking_one_image_finds_the_others_under_its_root(tmp_path, add):
    add(write(tmp_path / "in", "P1/a.png", "P2/deep/b.png", "P3/c.png"))
    (tmp_path / "disk").mkdir()
    root = (tmp_path / "in").rename(tmp_path / "disk" / "moved")
    shutil.copyfile(root / "P1/a.png", root / "P3/c.png")
    with Project(tmp_path / "p") as project:
        project.cubes.relink(1, root / "P1/a.png")
    with Project(tmp_path / "p") as project:
        assert [project.cubes.is_missing(each) for each in (1, 2, 3)] == [False, False, True]


def test_a_table_may_leave_out_endings_and_spell_a_case_in_two_ways(add, tmp_path):
    root = write(tmp_path / "study", "one/a.png", "two/b.png")
    (table := root / "list.csv").write_text("path,case\none/a,P 1\ntwo/b,p  1\none/a.png,p  1\n")
    first, second = add(table).values()
    assert first == second and first[0].casefold() == "p 1"
