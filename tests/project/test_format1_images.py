"""`stored/format-1-images` holds synthetic images, and a project of them made by release 0.1.

`opened.json` has the mean of each image as that release opened it.
"""

import hashlib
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


def test_marks_stay_on_pixels_that_a_new_project_would_read_otherwise(tmp_path):
    """`marked.json` has a hash of the pixels under each image's mark, as release 0.1 read them."""
    study = Path(shutil.copytree(STORED.with_name("format-1-readings"), tmp_path / "study"))
    for read_only in (True, False, False, True):
        with Project(study / "project", read_only=read_only) as project:
            found = {}
            for tile in project.labelled_tiles():
                values = project.cubes.open(tile.entry.id).read(tile.box)
                found[tile.entry.name] = hashlib.sha256(values.tobytes()).hexdigest()[:16]
            assert found == json.loads((study / "marked.json").read_text())
            assert [e.name for e in project.cubes if not e.source.format1] == ["plain.png"]


def test_a_later_patient_called_white_changes_nothing(tmp_path):
    with Project.create(tmp_path / "project") as project:
        entry = project.cubes.add(ImageRef(envi(tmp_path / "Smith", noise())))
        envi(tmp_path / "White", noise(seed=1))
        np.testing.assert_array_equal(project.cubes.open(entry.id).data, noise())
