"""Importing annotations in a real window, while live training reads them."""

import json
import os
import sys
import threading

import numpy as np
import pytest
import shapely
from driving import User
from export_projects import make_project
from qtpy.QtWidgets import QFileDialog
from shapely.geometry import mapping

from napari_mmlbp.project.labels import Labels
from napari_mmlbp.ui.dialogs import ClassDialog
from napari_mmlbp.ui.session import close_sessions

pytestmark = pytest.mark.skipif(
    os.environ.get("QT_QPA_PLATFORM") == "offscreen"
    or (sys.platform == "linux" and not os.environ.get("DISPLAY")),
    reason="needs a display with OpenGL",
)


@pytest.fixture
def user(qapp, tmp_path):
    import napari

    user = User(viewer := napari.Viewer())
    user.controller.use_project(make_project(tmp_path))
    user.controller.set_live(True)
    user.wait()
    yield user
    close_sessions()
    viewer.close()


def test_an_outline_of_3000_corners_is_written_on_the_interface_thread(user, tmp_path, monkeypatch):
    turn = np.linspace(0, 2 * np.pi, 3000, endpoint=False)
    corners = (96, 70) + (60 + 5 * np.sin(150 * turn))[:, None] * np.c_[np.cos(turn), np.sin(turn)]
    regions = {
        "Tumor": shapely.Polygon(corners),
        "Fold*": shapely.box(0, 0, 32, 32),
        "Region*": shapely.box(0, 0, 192, 140),
    }
    features = [
        {"type": "Feature", "geometry": mapping(outline), "properties": {"classification": name}}
        for name, outline in regions.items()
    ]
    (path := tmp_path / "a.geojson").write_text(json.dumps(features))
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_, **__: (str(path), ""))
    monkeypatch.setattr("napari_mmlbp.ui.dialogs.update_open_history", lambda _: None)
    writers, annotate = [], Labels.annotate

    def watched(*arguments):
        writers.append(threading.current_thread())
        return annotate(*arguments)

    monkeypatch.setattr(Labels, "annotate", watched)
    section = user.panel.open("Export")
    section.importer.click()
    user.wait()
    dialog = section.findChild(ClassDialog)
    assert dialog.classes == {"Tumor": "Tumor", "Fold*": "Ignore", "Region*": None}
    assert dialog.choices["Fold*"].currentText() == "Ignore"
    dialog.choices["Tumor"].setCurrentText("Ca")
    dialog.accept()
    user.wait()

    assert writers == [threading.main_thread()]
    marks = user.state.project.labels.annotations(user.state.entry.id)
    (outline,) = (each for each in marks if each.kind == "imported" and each.label == "Ca")
    assert outline.geometry.equals(regions["Tumor"])
    assert [each.geometry.area for each in marks if each.label == "Ignore"] == [32 * 32]
