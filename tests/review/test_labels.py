import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from reviewing import label_tile, label_top, labels_of, make_project

from napari_mmlbp.classes import CLASS_SETS
from napari_mmlbp.errors import InputError
from napari_mmlbp.review.annotations import Annotation
from napari_mmlbp.review.project import Project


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
