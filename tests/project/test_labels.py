import random
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from reviewing import label_tile, label_top, labels_of, make_project

from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.core.classes import CLASS_SETS, IGNORE
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.project.label_tables import apply_patch, make_patch
from napari_mmlbp.project.project import Project


def test_a_tile_label_overrules_what_lies_under_it_until_undone(project):
    label_top(project)
    label_tile(project, 1, 1, "IN")
    assert [labels_of(project)[cell] for cell in (0, 1, 2)] == ["BH", "IN", "BH"]
    assert project.labels.undo().what == "tile label"
    assert labels_of(project)[1] == "BH"
    project.labels.redo()
    assert labels_of(project)[1] == "IN"


def test_overlapping_regions_of_one_import_conflict_and_a_click_settles_it(project):
    both = [Annotation(shapely.box(0, 0, 32, 32), name, "imported") for name in ("BH", "Ca")]
    project.labels.annotate(1, both)
    assert (labels_of(project), project.cell_labels(1).conflicts.tolist()) == ({}, [0])
    label_tile(project, 1, 0, "Ca")
    assert (labels_of(project), project.cell_labels(1).conflicts.tolist()) == ({0: "Ca"}, [])


def test_the_eraser_takes_a_whole_tile_label_and_spares_its_neighbour(project):
    label_tile(project, 1, 0, "BH")
    label_tile(project, 1, 1, "BH")
    project.labels.erase(1, shapely.box(28, 5, 32, 9))
    assert labels_of(project) == {1: "BH"}


def test_renaming_and_merging_reach_every_cube_and_can_be_undone(project):
    label_top(project, 1)
    label_top(project, 2)
    project.labels.rename("BH", " Lésion  1/2 ")
    assert project.tile_counts() == {"Lésion 1/2": 24, "Ca": 24}
    project.labels.rename("Lésion 1/2", "ca")
    assert (project.tile_counts(), project.labels.names) == ({"Ca": 48}, ("IN", "Ca"))
    project.labels.undo()
    project.labels.undo()
    assert project.tile_counts() == {"BH": 24, "Ca": 24}


def test_another_class_set_keeps_the_classes_in_use(project):
    label_tile(project, 1, 0, "BH")
    project.labels.set_classes(CLASS_SETS["Prostate"])
    assert project.labels.names == ("Str", "BPH", "PIN", "PCa", "BH")
    assert len({each.colour for each in project.labels.classes}) == 5


def test_new_classes_get_free_colours_and_known_ones_their_spelling(project):
    label_tile(project, 1, 0, "stroma")
    label_tile(project, 1, 1, "CA")
    assert labels_of(project) == {0: "stroma", 1: "Ca"}
    assert len({each.colour for each in project.labels.classes}) == 4


def test_nameless_and_twin_classes_are_refused(project):
    first = project.labels.classes[0]
    with pytest.raises(InputError, match="needs a name"):
        project.labels.rename("BH", "  ")
    with pytest.raises(InputError, match="same name"):
        project.labels.set_classes([first, replace(first, name="bh")])
    assert project.labels.undoable is None


EDITS = st.tuples(st.sampled_from(["BH", "Ca", "erase", "undo", "redo"]), st.integers(0, 3))


@settings(max_examples=25)
@given(st.lists(EDITS, max_size=14))
def test_the_history_acts_like_a_list_of_states_and_survives_reopening(edits):
    with tempfile.TemporaryDirectory() as folder:
        project, states, head = make_project(Path(folder)), [{}], 0
        for edit, cell in edits:
            now = states[head]
            if edit in ("undo", "redo"):
                getattr(project.labels, edit)()
                head = min(max(head + (1 if edit == "redo" else -1), 0), len(states) - 1)
                project.close()
                project = Project(project.folder)
            elif edit != "erase":
                label_tile(project, 1, cell, edit)
                states[head + 1 :], head = [now | {cell: edit}], head + 1
            else:
                project.labels.erase(1, shapely.Point(32 * cell + 16, 16).buffer(3))
                if cell in now:
                    rest = {other: name for other, name in now.items() if other != cell}
                    states[head + 1 :], head = [rest], head + 1
            assert labels_of(project) == states[head]
        project.close()


def test_ignore_cannot_be_renamed_merged_deleted_or_listed(project):
    labels = project.labels
    for old, new in (("Ignore", "ink"), ("ignore", "BH"), ("BH", "IGNORE")):
        with pytest.raises(InputError, match="built in"):
            labels.rename(old, new)
    with pytest.raises(InputError, match="built in"):
        labels.delete_class("Ignore")
    labels.add_classes(["ignore"])
    labels.set_classes([*labels.classes, IGNORE])
    assert (labels.names, labels.undoable) == (("BH", "IN", "Ca"), None)


def test_a_models_class_is_found_by_capitals_and_through_renamings_and_merges(project):
    labels = project.labels
    labels.add_classes(["tumour"])
    assert (labels.class_for("Tumour").name, labels.class_for("fat")) == ("tumour", None)
    labels.rename("Ca", "cancer")
    labels.rename("cancer", "Tumour")
    project.close()
    with Project(project.folder) as again:
        labels = again.labels
        assert (labels.class_for("CA").name, labels.class_for("CA").severity) == ("tumour", 3)
        labels.annotate(1, [Annotation(shapely.box(0, 0, 32, 32), "Ca", "accepted")])
        assert labels_of(again) == {0: "tumour"}
        labels.undo()
        labels.undo()
        assert labels.class_for("Ca").name == "cancer"


def test_a_former_name_leads_to_the_class_that_had_it_last(project):
    project.labels.rename("BH", "first")
    project.labels.rename("IN", "BH")
    project.labels.rename("BH", "second")
    assert project.labels.class_for("BH").name == "second"


def test_a_renamed_class_keeps_its_severity_or_takes_that_of_its_built_in_name(project):
    project.labels.add_classes(["mine"])
    for old, new in (("Ca", "tumour"), ("IN", "HP"), ("mine", "PCa")):
        project.labels.rename(old, new)
    found = {each.name: each.severity for each in project.labels.classes}
    assert found == {"BH": 1, "HP": 2, "tumour": 3, "PCa": 3}


def test_marks_keep_their_ids_and_untouched_ones_their_objects(project):
    labels = project.labels
    label_top(project)
    label_tile(project, 2, 0, "Ca")
    before, elsewhere = labels.marks(1), labels.annotations(2)
    labels.rename("BH", "benign")
    assert labels.annotations(1)[0].geometry is before[0].annotation.geometry
    labels.erase(1, shapely.box(1, 1, 5, 5))
    labels.undo()
    assert [(m.id, m.class_id) for m in labels.marks(1)] == [(m.id, m.class_id) for m in before]
    assert labels.annotations(1)[1] is before[1].annotation
    assert labels.annotations(2) is elsewhere


def test_one_reader_never_changes_anothers_marks(project):
    labels = project.labels
    labels.annotate(1, [Annotation(shapely.box(0, 0, 64, 64), "Ca", reader="Ann")])
    (first,) = labels.marks(1)
    labels.annotate(1, [Annotation(shapely.box(0, 0, 64, 64), "BH", "brush", reader="Bo")])
    with labels.on_behalf_of("Bo"):
        labels.erase(1, shapely.box(0, 0, 32, 64))
    labels.erase(1, shapely.box(0, 0, 64, 64))
    assert labels.undoable == ("erasing", 1, "Bo")
    with labels.on_behalf_of("Ann"):
        labels.set_comment(1, first.id, "sure")
    with Project(project.folder, read_only=True) as again:
        found = [(a.reader, a.geometry.area, a.comment) for a in again.labels.annotations(1)]
    assert found == [("Ann", 4096, "sure"), ("Bo", 2048, "")]


def test_strokes_inside_a_long_outline_store_only_what_they_change(project):
    labels, chance = project.labels, random.Random(0)
    labels.annotate(1, [Annotation(shapely.Point(0, 0).buffer(900, 1250), "BH")])
    shapes = [labels.annotations(1)[0].geometry.wkb]
    for _ in range(60):
        dot = shapely.Point(chance.uniform(-900, 900), chance.uniform(-900, 900)).buffer(60, 6)
        labels.annotate(1, [Annotation(dot, "Ca", "brush")])
        shapes.append(labels.annotations(1)[0].geometry.wkb)
    project.close()
    assert (project.folder / "project.sqlite").stat().st_size < sum(map(len, shapes)) / 10
    with Project(project.folder) as again:
        for shape in reversed(shapes):
            assert again.labels.annotations(1)[0].geometry.wkb == shape
            again.labels.undo()


PIECES = st.lists(st.sampled_from([b"", b"a", bytes(50), bytes(range(70)), bytes(range(200, 240))]))


@given(PIECES, PIECES)
def test_a_patch_gives_the_new_bytes_back(old, new):
    old, new = b"".join(old), b"".join(new)
    assert apply_patch(old, make_patch(old, new)) == new
