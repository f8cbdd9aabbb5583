"""The panel on a viewer that has no window, so these run with no display."""

from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import pytest
from driving import settle
from napari.components import ViewerModel
from npe2 import PluginManifest
from qtpy.QtWidgets import QInputDialog
from reviewing import label_top, labels_of, make_project, two_textures

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.ui import samples
from napari_mmlbp.ui.panel import SECTIONS, ReviewPanel
from napari_mmlbp.ui.reader import read_layers
from napari_mmlbp.ui.session import close_sessions, session_of
from napari_mmlbp.ui.window import open_window


@pytest.fixture
def viewer(qapp):
    return ViewerModel()


def test_every_section_is_a_tab_and_a_widget_of_the_manifest(viewer, qtbot):
    found = PluginManifest.from_distribution("napari-mmlbp").contributions
    commands = {each.id: each.python_name for each in found.commands}
    assert all(callable(resolve_name(name)) for name in commands.values())
    widgets = {each.display_name: commands[each.command] for each in found.widgets}
    assert widgets == SECTIONS | {"Review": "napari_mmlbp.ui.panel:ReviewPanel"}
    qtbot.addWidget(panel := ReviewPanel(viewer))
    assert all(panel.open(title).review is session_of(viewer).review for title in SECTIONS)


def test_napari_gets_its_keys_and_mouse_back(viewer, qtbot):
    layer = viewer.add_image(two_textures())
    viewer.bind_key("N", print)

    def hooks():
        mouse = viewer.mouse_drag_callbacks + viewer.mouse_double_click_callbacks
        return dict(viewer.keymap), dict(layer.keymap), mouse, viewer.scene.camera.mouse_pan

    before = hooks()
    qtbot.addWidget(panel := ReviewPanel(viewer))
    panel.show()
    session_of(viewer).loop.pick_class("Ca")
    assert all(now != then for now, then in zip(hooks(), before, strict=True))
    panel.hide()
    assert hooks() == before


def test_earlier_work_is_offered_at_the_next_start(viewer, qtbot):
    viewer.add_image(two_textures())
    session_of(viewer).review.project.configure(live=False)
    label_top(session_of(viewer).review.project)
    close_sessions()

    qtbot.addWidget(panel := ReviewPanel(ViewerModel()))
    assert panel.offers.resume.text().startswith("Continue unnamed work")
    panel.offers.resume.click()
    settle(panel.review)
    assert (len(labels_of(panel.review.project)), panel.review.notice.text) == (24, "")
    np.testing.assert_array_equal(panel.session.cubes.layer.data, two_textures())
    assert panel.offers.resume.isHidden()


def test_opening_a_file_again_shows_it_once_and_as_the_project_reads_it(viewer, tmp_path):
    review = session_of(viewer).review
    review.use_project(make_project(tmp_path))
    settle(review)
    review.set_source(replace(review.source, pixel_size=0.5))
    settle(review)
    for pixels, look, _ in read_layers(str(review.source.path)):
        viewer.add_image(pixels, **look)
    settle(review)
    assert (len(viewer.layers), len(review.project.cubes)) == (5, 1)
    assert viewer.layers[0].name == "cube0.ome.tif"
    assert tuple(viewer.layers[0].scale) == (1, 0.5, 0.5)
    np.testing.assert_allclose(viewer.layers["Grades"].data_to_world((10, 4)), (5, 2))


def test_the_overlay_follows_its_layer_and_stays_on_top(viewer):
    layer, session = viewer.add_image(two_textures()), session_of(viewer)
    layer.translate = (0, 100, 7)
    viewer.add_image(np.zeros((9, 9)), name="other")
    settle(session.review)
    assert [each.name for each in viewer.layers][1:3] == ["other", "Grades"]
    np.testing.assert_allclose(viewer.layers["Grades"].data_to_world((0, 0)), (100, 7))
    assert session.cubes.layer is layer


def test_a_missing_cube_can_be_found_from_the_panel(viewer, qtbot, tmp_path, monkeypatch):
    project = make_project(tmp_path)
    moved = project.cubes[1].source.path.rename(tmp_path / "moved.ome.tif")
    qtbot.addWidget(panel := ReviewPanel(viewer))
    panel.review.use_project(project)
    settle(panel.review)
    assert "is missing" in panel.footer.notice.text()
    assert (panel.offers.relink.isHidden(), panel.offers.trust.isHidden()) == (False, True)
    monkeypatch.setattr("napari_mmlbp.ui.dialogs.open_file", lambda *_: moved)
    panel.offers.relink.click()
    settle(panel.review)
    assert (panel.review.cube.path, panel.footer.notice.text()) == (moved, "")


def test_a_window_on_a_bad_path_or_a_busy_project_is_refused_before_it_opens(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        open_window(tmp_path / "nothing")
    with make_project(tmp_path) as project, pytest.raises(InputError, match="another window"):
        open_window(project.folder)


@pytest.fixture
def panel(viewer, qtbot):
    qtbot.addWidget(panel := ReviewPanel(viewer))
    panel.show()
    return panel


def test_maps_and_grades_take_turns(panel, viewer, tmp_path):
    panel.review.use_project(make_project(tmp_path))
    settle(panel.review)
    texture, grades = panel.open("Texture"), viewer.layers["Grades"]
    texture.show_button.click()
    settle(panel.review)
    layer = texture.preview.layer
    texture.keep.click()
    assert (layer.visible, grades.visible) == (True, False)
    assert panel.open("Grade").look.visible.isChecked()
    assert (layer.visible, grades.visible) == (False, True)
    panel.open("Texture")
    assert (layer.visible, grades.visible) == (True, False)
    texture.clear.click()
    assert layer not in viewer.layers


def test_a_sample_brings_its_classes_and_its_accuracy_is_called_synthetic(panel, viewer):
    review = panel.review
    for pixels, look, _ in samples.prostate():
        viewer.add_image(pixels, **look)
    settle(review)
    assert list(review.project.labels.names) == ["Str", "BPH", "PIN", "PCa"]
    review.project.configure(recipe="mmlbp")
    for name, x in (("Str", 300), ("PCa", 800)):
        panel.session.loop.pick_class(name)
        panel.session.loop.annotator.drag([(100, x), (660, x)])
    settle(review)
    assert "on synthetic tissue" in panel.open("Grade").model.state.text()


def test_own_classes_are_one_click_away(panel, monkeypatch):
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, **__: ("Tumour, Fat", True))
    table = panel.open("Grade").classes.table
    table.itemClicked.emit(table.topLevelItem(4), 0)
    assert list(panel.review.project.labels.names) == ["Tumour", "Fat"]


def test_the_starter_model_says_its_limits_and_refuses_a_cube(panel, viewer):
    bar = panel.open("Grade").model
    viewer.add_image(two_textures())
    settle(panel.review)
    with pytest.raises(InputError, match="colour pictures"):
        bar.use_starter()
    viewer.layers.clear()
    settle(panel.review)
    bar.use_starter()
    settle(panel.review)
    assert "several crypts" in panel.footer.notice.text()
    assert "of Normal as BH" in bar.state.text()
