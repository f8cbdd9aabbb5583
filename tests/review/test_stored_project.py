"""Projects that earlier releases wrote. Add a folder for each new format, and change no old one."""

import shutil
from pathlib import Path

import pytest
from reviewing import labels_of

from napari_mmlbp.review.project import Project


@pytest.fixture
def stored(tmp_path):
    with Project(shutil.copytree(Path(__file__).parent / "stored/format-1", tmp_path / "p")) as old:
        yield old


def test_format_1_keeps_its_cubes_labels_and_history(stored):
    (entry,) = stored.cubes
    assert (entry.case, entry.reviewed, stored.cubes.open(1).pixel_size) == ("P-007", True, 0.5)
    assert (stored.tile_size, stored.settings.bands) == (32, (0, 1, 3))
    assert labels_of(stored) == dict.fromkeys(
        [0, 1, 2, 3, 8, 10, 11], "Lésion 1/2"
    ) | dict.fromkeys([4, 5, 6, 7, 12], "Ca")
    accepted = stored.labels.annotations(1)[-1]
    assert (accepted.origin, accepted.model, accepted.confidence) == (
        "accepted",
        "0123456789ab",
        0.75,
    )
    stored.labels.redo()
    assert labels_of(stored)[15] == "IN"


def test_format_1_keeps_its_model(stored):
    assert stored.stale_parts() == []
    assert len(stored.versions.lesson(stored.version).places) == 12
    labels = stored.versions.load(stored.version).predict(stored.cubes.open(1)).labels
    assert (labels[0], labels[7]) == ("Lésion 1/2", "Ca")
