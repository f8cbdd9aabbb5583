"""The review loop with no window: real training and grading on two small cubes."""

from dataclasses import replace

import numpy as np
import pytest
from reviewing import BORDER, TILE, label_tile, label_top, labels_of, two_textures, write_cube

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.predictions import Status
from napari_mmlbp.io.images.ome_writer import write_ome_tiff
from napari_mmlbp.project.project import Project
from napari_mmlbp.review.annotating import Tool
from napari_mmlbp.review.loop import Loop
from napari_mmlbp.review.state import Review
from napari_mmlbp.review.wording import model_state, tile_state


@pytest.fixture
def loop(project):
    loop = Loop(Review(project))
    loop.review.jobs.finish()
    yield loop
    loop.review.close()


@pytest.fixture
def trained(loop):
    label_top(loop.review.project)
    loop.review.jobs.finish()
    return loop


def test_labels_alone_lead_to_the_grades_that_python_gives(trained):
    review = trained.review
    assert review.notice.text == ""
    expected = review.model.predict(review.cube)
    np.testing.assert_allclose(review.grades.probabilities, expected.probabilities, atol=1e-6)
    truth = ["BH" if review.grades.grid.cell(i).x < BORDER else "Ca" for i in range(63)]
    assert np.mean(np.array(review.grades.labels) == truth) > 0.95


def test_a_correction_shows_at_once_retrains_and_can_be_gone_back_on(trained):
    review, first = trained.review, trained.review.model
    trained.annotator.click(4.5 * TILE, 10)
    trained.press_class(2)
    assert tile_state(review.grade_map, 36) == (
        "You labelled this tile Ca. The model says BH; your label stands."
    )
    before = review.grades.labels
    review.jobs.finish()
    assert review.model.id != first.id
    assert trained.grader.flipped == sum(map(str.__ne__, before, review.grades.labels))
    assert "(was" not in model_state(trained)[0]
    trained.trainer.restore(review.project.versions.get(1))
    review.jobs.finish()
    assert review.model.id == first.id
    assert "Out of date: the labels changed" in model_state(trained)[0]


def test_a_version_whose_file_was_thinned_out_comes_back_the_same(trained, monkeypatch):
    monkeypatch.setattr("napari_mmlbp.project.versions.RECENT_FILES", 1)
    review, versions, first = trained.review, trained.review.project.versions, trained.review.model
    review.project.labels.rename("BH", "Benign")
    review.jobs.finish()
    review.set_source(replace(review.source, glass=Box(0, 0, 8, 8)))
    review.jobs.finish()
    assert not versions.path(first.id).exists()
    trained.trainer.restore(versions.get(1))
    review.jobs.finish()
    assert (review.model.id, review.project.version.number) == (first.id, 1)
    assert versions.load(review.project.version).id == first.id


def test_labels_given_during_training_are_trained_on_afterwards(trained):
    for cell in (27, 28, 29):
        label_tile(trained.review.project, 1, cell, "BH")
    trained.review.jobs.finish()
    assert len(trained.review.model.held_out.truth) == 27
    assert trained.review.project.stale_parts() == []


def test_without_live_the_model_goes_stale_until_live_is_back(trained):
    review, project = trained.review, trained.review.project
    trained.trainer.set_live(False)
    project.configure(bands=(0, 1, 2))
    review.set_source(replace(review.source, pixel_size=2))
    review.jobs.finish()
    assert project.stale_parts() == ["bands", "calibration"]
    trained.trainer.set_live(True)
    review.jobs.finish()
    assert (project.stale_parts(), len(project.versions)) == ([], 2)


def test_a_class_with_too_few_tiles_is_left_out_with_a_warning(trained):
    label_tile(trained.review.project, 1, 40, "IN")
    trained.review.jobs.finish()
    assert trained.review.model.classes == ("BH", "Ca")
    assert "IN needs more tiles" in model_state(trained)[0]


def test_too_few_labels_are_an_error_only_when_training_was_asked_for(loop):
    label_tile(loop.review.project, 1, 0, "BH")
    loop.review.jobs.finish()
    assert not loop.review.notice.text
    assert "label at least" in model_state(loop)[0]
    loop.trainer.train()
    loop.review.jobs.finish()
    assert loop.review.notice.is_error


def test_live_leaves_a_loaded_model_alone(trained, tmp_path):
    review, model = trained.review, trained.review.model
    model.save(tmp_path / "theirs.mmlbp")
    trained.trainer.load(tmp_path / "theirs.mmlbp")
    review.jobs.finish()
    label_tile(review.project, 1, 40, "BH")
    review.jobs.finish()
    assert review.model.id == model.id
    assert "Train replaces it" in model_state(trained)[0]


def test_loading_a_model_that_does_not_fit_changes_nothing(trained):
    review = trained.review
    before = review.model, review.project.labels.names, len(review.project.versions)
    trained.trainer.load("colorectal-he")
    review.jobs.finish()
    assert "has 4 bands, but the model needs" in review.notice.text
    assert (review.model, review.project.labels.names, len(review.project.versions)) == before


def test_a_tile_folder_trains_and_corrections_add_to_it(loop, tmp_path):
    for name, x in (("soft", 0), ("hard", BORDER)):
        (tmp_path / "tiles" / name).mkdir(parents=True)
        for seed in range(8):
            tile = Cube(two_textures(seed)[:, :TILE, x : x + TILE])
            write_ome_tiff(tmp_path / "tiles" / name / f"{seed}.ome.tif", tile)
    review = loop.review
    loop.trainer.train_with_folder(tmp_path / "tiles")
    review.jobs.finish()
    assert set(review.project.labels.names) == {"soft", "hard"}
    assert (review.grades.labels[0], review.grades.labels[6]) == ("soft", "hard")
    label_tile(review.project, 1, 0, "soft")
    review.jobs.finish()
    assert len(review.model.held_out.truth) == 17


def test_the_queue_goes_to_the_most_instructive_tile_of_any_cube(trained):
    review, project, model = trained.review, trained.review.project, trained.review.model
    trained.trainer.set_live(False)
    margin_uncertainty = {
        (cube, cell): value
        for cube in (1, 2)
        for cell, value in enumerate(model.predict(project.cubes.open(cube)).margin_uncertainty)
        if cell not in labels_of(project, cube)
    }
    visited = []
    trained.next_doubt()
    for answer in (trained.accept, lambda: trained.press_class(1), trained.next_doubt):
        review.jobs.finish()
        visited.append((review.entry.id, trained.inspector.cell))
        answer()
    np.testing.assert_allclose(
        [margin_uncertainty[each] for each in visited],
        sorted(margin_uncertainty.values())[:-4:-1],
        atol=1e-5,
    )
    given = {(tile.entry.id, tile.cell): tile.annotation for tile in project.labelled_tiles()}
    assert (given[visited[0]].origin, given[visited[0]].model) == ("accepted", model.id)
    assert (given[visited[1]].origin, given[visited[1]].label) == ("drawn", "IN")
    assert visited[2] not in given


def test_the_queue_passes_over_reviewed_cubes(trained):
    for cube in (1, 2):
        trained.review.project.cubes.set_reviewed(cube, True)
    trained.next_doubt()
    trained.review.jobs.finish()
    assert "No image that still awaits review" in trained.review.notice.text


def test_the_cells_in_sight_are_graded_first(trained):
    review, batches = trained.review, []
    trained.grader.in_sight = Box(150, 200, 20, 20)
    review.shown_changed.connect(lambda: batches.append(review.grades.status.copy()))
    trained.grader.set_overlap(4)
    review.jobs.finish()
    assert batches[0][review.grades.grid.touching(trained.grader.in_sight)].all()
    assert batches[0][100] == Status.PENDING
    assert trained.grader.is_complete


def test_a_cube_that_does_not_fit_the_model_gets_no_grades_and_says_why(trained):
    trained.review.visit(Cube(two_textures()[:2]), name="Two bands")
    trained.review.jobs.finish()
    text, warns = model_state(trained)
    assert (trained.review.grades, warns, "band" in text) == (None, True, True)


def test_alike_tiles_are_of_the_same_tissue(trained):
    found = []
    trained.inspector.inspect(150, 200)
    trained.inspector.find_alike(3, found.extend)
    trained.review.jobs.finish()
    assert [(each.tile.annotation.label, each.picture.shape) for each in found] == [
        ("Ca", (TILE, TILE, 3))
    ] * 3


def test_reopening_brings_back_the_cube_the_model_and_unvisited_labels(trained):
    review, model = trained.review, trained.review.model
    trained.browser.step(+1)
    review.jobs.finish()
    review.close()
    second = Loop(Review(Project(review.project.folder)))
    again = second.review
    again.jobs.finish()
    assert (again.entry.id, again.model.id, len(again.project.versions)) == (2, model.id, 1)
    assert again.grades.graded.any()
    assert len(labels_of(again.project, 1)) == 24
    again.close()


def test_a_folder_is_added_past_a_bad_file_and_only_once(loop, tmp_path):
    write_cube(tmp_path / "images" / "cube7.ome.tif", 7)
    (tmp_path / "images" / "broken.tif").write_bytes(b"II*\0 nonsense")
    loop.browser.add([tmp_path / "images"])
    loop.review.jobs.finish()
    assert [each.name[:5] for each in loop.review.project.cubes] == ["cube0", "cube1", "cube7"]
    assert loop.review.notice.text.startswith("1 of 4 images could not be added.")


def test_finding_one_moved_cube_finds_its_neighbours(loop, tmp_path):
    review = loop.review
    review.leave_cube()
    (tmp_path / "images").rename(tmp_path / "moved")
    review.go_to(2)
    review.jobs.finish()
    assert (review.cube, "is missing" in review.notice.text) == (None, True)
    with pytest.raises(InputError, match="is not the image"):
        loop.browser.relink(tmp_path / "moved" / "cube0.ome.tif")
    loop.browser.relink(tmp_path / "moved" / "cube1.ome.tif")
    review.jobs.finish()
    assert review.cube is not None
    assert not review.project.cubes.is_missing(1)


def test_an_outline_that_goes_round_twice_has_no_hole(loop):
    loop.annotator.set_tool(Tool.OUTLINE)
    rounds = [(0, 0), (0, 96), (96, 96), (96, 0), (4, 4), (4, 92), (92, 92), (92, 4)]
    loop.annotator.drag(rounds)
    assert set(labels_of(loop.review.project)) == {0, 1, 2, 9, 10, 11, 18, 19, 20}
