"""Two readers in one project, and in a packed copy of it."""

import json
import random
import shutil

import numpy as np
import pytest
import shapely
from formats import writers
from reviewing import label_tile, label_top, labels_of, two_textures

from napari_mmlbp.cli import main
from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.export.results import export_annotations
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.model.training import train
from napari_mmlbp.project.caveats import model_warnings
from napari_mmlbp.project.importing import import_annotations
from napari_mmlbp.project.project import Project
from napari_mmlbp.study.agreement import measure_agreement, settle
from napari_mmlbp.study.labelling import comment_on, label_images
from napari_mmlbp.study.merging import merge_labels
from napari_mmlbp.study.packing import pack_project


def read(project, reader, names, cube=1):
    project.configure(reader=reader)
    for cell, name in enumerate(names.split()):
        label_tile(project, cube, cell, name)


def work_of(project, reader, cube=1):
    marks = project.labels.made_by(reader, cube)
    return sorted((each.label, each.geometry.wkb, each.comment) for each in marks)


def test_agreement_and_kappa_match_a_calculation_by_hand(project, capsys):
    read(project, "Ann", "BH BH BH Ca Ca Ca Ca Ca IN")
    read(project, "Bo", "BH BH Ca BH Ca Ca Ca Ca")
    assert main(["agreement", str(project.folder), "--json"]) == 0
    (pair,) = json.loads(capsys.readouterr().out)["pairs"]
    chance = (3 * 3 + 5 * 5) / 64
    kappa = pytest.approx((0.75 - chance) / (1 - chance))
    assert pair == {"readers": ["Ann", "Bo"], "tiles": 8, "agreement": 0.75, "kappa": kappa}


def test_the_consensus_settles_a_tile_and_changes_no_readers_marks(project):
    read(project, "Ann", "Ca BH")
    project.configure(reader="Bo")
    label_images(project, [1], "BH")
    before = work_of(project, "Ann"), work_of(project, "Bo")
    assert 0 not in labels_of(project)
    assert "Ann, Bo. It leaves out 1 tile" in project.tiles().notes[0]
    counted = {m.label: m.geometry.area for m in project.grade_map(1).marks.on_tissue}
    assert counted == {"Ca": 32 * 32, "BH": 202 * 276 - 32 * 32}
    (open_one,) = measure_agreement(project).disagreements
    assert open_one.labels == {"Ann": "Ca", "Bo": "BH"}
    settle(project, [open_one], "IN")
    assert (labels_of(project)[0], measure_agreement(project).disagreements) == ("IN", [])
    assert (work_of(project, "Ann"), work_of(project, "Bo")) == before
    project.labels.undo()
    assert 0 not in labels_of(project)


def test_a_thin_stroke_is_not_outvoted_by_another_readers_outline(project):
    project.labels.annotate(1, [Annotation(shapely.box(0, 0, 32, 5), "Ca", "brush", reader="Ann")])
    label_images(project, [1], "BH")
    assert project.cell_labels(1).conflicts.tolist() == [0]


def test_no_edit_reaches_another_readers_work(project):
    read(project, "Ann", "Ca BH")
    project.configure(reader="Bo")
    labels, before = project.labels, work_of(project, "Ann")
    for attempt in (
        labels.undo,
        lambda: labels.delete_class("Ca"),
        lambda: labels.rename("Ca", "BH"),
        lambda: labels.set_comment(1, labels.marks(1)[0].id, "wrong"),
        lambda: project.rename_reader("ann"),
    ):
        with pytest.raises(InputError, match=r"[Aa]nn"):
            attempt()
    labels.erase(1, shapely.box(0, 0, 99, 99))
    label_images(project, [1], "IN")
    assert work_of(project, "Ann") == before


def test_a_blind_reader_has_neither_the_model_nor_the_others_labels(project):
    label_top(project)
    model = train(project.tiles())
    version = project.use_model(model)
    project.rename_reader("Ann")
    project.configure(reader="Bo", view="blind")
    label_tile(project, 1, 0, "Ca")
    label_tile(project, 2, 1, "BH")
    seen = project.snapshot()
    assert (labels_of(seen), len(seen.labels.marks(1)), seen.version) == ({0: "Ca"}, 1, None)
    with pytest.raises(InputError, match="blind"):
        project.configure(model=version.number)
    with Project(project.folder, read_only=True) as whole:
        assert (len(labels_of(whole)), whole.version) == (23, version)
        pairs = {p.readers: p[1:3] for p in measure_agreement(whole, model).pairs}
    assert pairs == {("Ann", "Bo"): (1, 0), ("Ann", "model"): (24, 1), ("Bo", "model"): (2, 0.5)}
    project.configure(view="everyone")
    assert (project.version, project.settings.live) == (version, True)
    project.use_model(model := train(project.tiles()))
    assert any("labels of Ann, Bo" in each for each in model_warnings(project, model))


def test_a_comment_stays_on_its_place_when_that_is_labelled_again(project):
    label_images(project, [1], "BH")
    comment_on(project, 1, shapely.box(0, 0, 32, 32), "tangential")
    label_tile(project, 1, 0, "IN")
    found = [(a.label, a.comment, a.geometry.area) for a in project.labels.annotations(1)]
    assert found == [("BH", "", 202 * 276 - 1024), ("IN", "tangential", 1024)]


@pytest.mark.parametrize("anonymise", [False, True])
def test_work_in_a_packed_copy_merges_back_round_after_round(project, tmp_path, anonymise):
    read(project, None, "BH BH")
    pack_project(project, tmp_path / "pack", reader="Bo", anonymise=anonymise)
    folder, chance = (tmp_path / "pack").rename(tmp_path / "abroad"), random.Random(1)
    with Project(folder) as copy:
        pixels = np.asarray(project.cubes.open(1).data)
        (image,) = [e.id for e in copy.cubes if np.array_equal(copy.cubes.open(e.id).data, pixels)]
        assert copy.cubes[image].source.path.is_relative_to(folder) and not labels_of(copy, image)
        for _ in range(6):
            for side, cube in ((copy, image), (copy, image), (project, 1)):
                spot = shapely.Point(chance.uniform(0, 60), chance.uniform(0, 60)).buffer(20)
                name = chance.choice(["BH", "Ca", "Odd"])
                side.labels.annotate(cube, [Annotation(spot, name, "brush")])
                comment_on(side, cube, spot.centroid.buffer(3), "look")
            own = work_of(project, None)
            merge_labels(project, copy)
            assert (work_of(project, None), work_of(project, "Bo")) == (
                own,
                work_of(copy, "Bo", image),
            )
            assert not merge_labels(project, copy).marks
    assert set(project.labels.readers) == {None, "Bo"}


def test_a_colleague_who_worked_under_my_name_overwrites_nothing(project, tmp_path):
    read(project, "Ann", "BH BH")
    project.copy_to(tmp_path / "copy")
    with Project(tmp_path / "copy") as copy:
        label_tile(copy, 1, 0, "Ca")
        copy.cubes.add(ImageRef(writers.envi(tmp_path / "new", two_textures(5))))
        label_tile(copy, 3, 0, "Ca")
        before = work_of(project, "Ann")
        merged = merge_labels(project, copy)
        assert (merged.marks, len(merged.unmatched)) == ({"Ann (copy)": 1}, 1)
        assert not merge_labels(project, copy).marks
    assert work_of(project, "Ann") == before
    project.labels.undo()
    assert project.labels.readers == ("Ann",)


def test_an_anonymised_copy_holds_no_name(project, tmp_path):
    secret = shutil.copyfile(project.cubes[1].source.path, tmp_path / "Smithson.ome.tif")
    entry = project.cubes.add(ImageRef(secret), "Smithson")
    project.labels.annotate(
        entry.id, [Annotation(shapely.box(0, 0, 9, 9), "Ca", comment="Smithson")]
    )
    out = tmp_path / "Smithson's" / "pack"
    assert main(["pack", str(project.folder), "--out", str(out), "--anonymise"]) == 0
    for file in filter(lambda path: path.is_file(), out.rglob("*")):
        assert b"Smithson" not in file.read_bytes() + file.name.encode()
    assert "Smithson" in out.with_name("pack-key.csv").read_text()
    assert main(["pack", str(project.folder), "--out", str(out)]) == 2


def test_a_packed_image_keeps_its_calibration(project, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    values = two_textures()
    writers.envi(raw / "WHITEREF_scan", np.full_like(values, 4000))
    entry = project.cubes.add(ImageRef(writers.envi(raw / "scan", values)))
    pack_project(project, tmp_path / "pack")
    shutil.rmtree(raw)
    with Project(tmp_path / "pack") as copy:
        np.testing.assert_allclose(copy.cubes.open(entry.id).data, values / 4000, rtol=1e-5)


@pytest.mark.parametrize("anonymise", [False, True])
def test_readers_who_change_their_names_are_not_merged_in_twice(project, tmp_path, anonymise):
    project.cubes.remove(2)
    read(project, None, "BH BH")
    pack_project(project, tmp_path / "pack", anonymise=anonymise)
    project.rename_reader("Ann")
    with Project(tmp_path / "pack") as copy:
        label_tile(copy, 1, 0, "Ca")
        assert merge_labels(project, copy).marks == {"Second reader": 1}
        copy.rename_reader("Bo")
        label_tile(copy, 1, 1, "Ca")
        merged = merge_labels(project, copy)
        assert merged.marks == {"Second reader": 1}
        assert merged.notes == ["The copy's reader Bo is Second reader here."]
        assert work_of(project, "Second reader") == work_of(copy, "Bo")
    assert project.labels.readers == ("Ann", "Second reader")


@pytest.mark.parametrize(("reader", "stored_as"), [("Bo", "Bo"), ("Ann", "Ann (pack)")])
def test_erasing_back_to_an_earlier_state_withdraws_the_marks(project, tmp_path, reader, stored_as):
    read(project, "Ann", "BH")
    pack_project(project, tmp_path / "pack", reader=reader)
    with Project(tmp_path / "pack") as copy:
        for cell in 1, 2:
            copy.copy_to(tmp_path / f"before {cell}" / "pack")
            label_tile(copy, 1, cell, "Ca")
            merge_labels(project, copy)
        with Project(tmp_path / "before 2" / "pack") as older:
            assert merge_labels(project, older).withdrawn == 0
        for cell in 2, 1:
            copy.labels.erase(1, shapely.Point(32 * cell + 16, 16).buffer(3))
            assert merge_labels(project, copy).withdrawn == 1
            assert len(work_of(project, stored_as)) == cell - 1
    assert labels_of(project) == {0: "BH"}


def test_marks_erased_here_since_a_merge_do_not_come_back(project, tmp_path):
    pack_project(project, tmp_path / "pack", reader="Bo")
    with Project(tmp_path / "pack") as copy:
        label_tile(copy, 1, 0, "Ca")
        merge_labels(project, copy)
        with project.labels.on_behalf_of("Bo"):
            project.labels.erase(1, shapely.box(0, 0, 9, 9))
        assert not merge_labels(project, copy).marks
    assert not labels_of(project)


def test_two_readers_exported_marks_count_once_when_one_reader_imports_them(project, tmp_path):
    for reader, top in ("Ann", 40), ("Bo", 50):
        read(project, reader, "Ca")
        project.labels.annotate(1, [Annotation(shapely.box(0, top, 50, top + 20), "Ca", "brush")])
    label_tile(project, 1, 1, "BH")
    (file,) = export_annotations(project, tmp_path / "out")
    import_annotations(project, file, project.cubes[2])
    assert project.grade_map(2).marks.areas() == {"Ca": 32 * 32 + 50 * 30, "BH": 32 * 32}
    assert project.labels.annotations(2)[-1].kind == "tile"


def test_marks_on_a_removed_image_do_not_move_to_its_twin(project, tmp_path):
    file = shutil.copyfile(project.cubes[1].source.path, tmp_path / "twin.ome.tif")
    twin = project.cubes.add(ImageRef(file), "another patient")
    pack_project(project, tmp_path / "pack", reader="Bo")
    project.cubes.remove(twin.id)
    with Project(tmp_path / "pack") as copy:
        label_tile(copy, twin.id, 0, "Ca")
        assert merge_labels(project, copy).unmatched == ["twin.ome.tif"]
    assert not labels_of(project)
