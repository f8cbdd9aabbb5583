"""`stored/format-1-images` holds synthetic images, and a project of them made by release 0.1.

`opened.json` has the mean of each image as that release opened it.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from formats.writers import envi, noise

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.project.project import Project

STORED = Path(__file__).parent / "stored" / "format-1-images"
MEANS = json.loads((STORED / "opened.json").read_text())


@pytest.fixture
def study(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "study"))


def means(project):
    return [float(np.mean(project.cubes.open(entry.id).data)) for entry in project.cubes]


def test_each_image_keeps_its_calibration(study):
    (study / "store.zarr/.DS_Store").write_bytes(b"clutter")
    for read_only in (True, False, False, True):
        with Project(study / "project", read_only=read_only) as project:
            assert means(project) == pytest.approx(MEANS)


def test_fingerprints_are_upgraded_by_a_writer(study):
    Project(study / "project").close()
    with Project(study / "project", read_only=True) as project:
        assert all(entry.fingerprint == entry.source.fingerprint() for entry in project.cubes)


def test_a_changed_file_is_not_upgraded(study):
    (data := study / "lamp/Smith.raw").write_bytes(data.read_bytes()[::-1])
    with Project(study / "project") as project, pytest.raises(InputError, match="has changed"):
        project.cubes.open(1)


@pytest.mark.parametrize("way", ["relink", "add"])
def test_an_image_that_had_moved_is_recognised(study, way):
    moved = (study / "lamp").rename(study / "moved") / "Smith.hdr"
    with Project(study / "project") as project:
        if way == "relink":
            project.cubes.relink(1, moved)
        else:
            assert project.cubes.add(ImageRef(moved, calibrate=False)).id == 1
        assert means(project) == pytest.approx(MEANS)
        assert project.cubes[1].fingerprint == ImageRef(moved).fingerprint()


def test_a_later_patient_called_white_changes_nothing(tmp_path):
    with Project.create(tmp_path / "project") as project:
        entry = project.cubes.add(ImageRef(envi(tmp_path / "Smith", noise())))
        envi(tmp_path / "White", noise(seed=1))
        np.testing.assert_array_equal(project.cubes.open(entry.id).data, noise())
