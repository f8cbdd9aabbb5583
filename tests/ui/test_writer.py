import json

import numpy as np
import ome_types
import pytest
import tifffile
from export_projects import SHAPE, WAVELENGTHS, make_project, pixels, read_rows
from napari.components import ViewerModel

from napari_mmlbp.ui.panel import PLUGIN
from napari_mmlbp.ui.session import session_of


@pytest.fixture
def session(qapp, npe2pm, tmp_path):
    npe2pm.register(PLUGIN)
    session = session_of(ViewerModel())
    session.controller.use_project(make_project(tmp_path))
    session.controller.jobs.finish()
    return session


def test_the_cube_and_its_colours_save_as_ome_tiff(session, tmp_path):
    stack, colours = session.view.viewer.layers[:2]
    stack.save(str(path := tmp_path / "cube.ome.tif"), plugin=PLUGIN)
    assert np.array_equal(tifffile.imread(path), pixels(0))
    described = ome_types.from_tiff(path).images[0].pixels
    assert [each.emission_wavelength for each in described.channels] == WAVELENGTHS
    assert described.physical_size_x == 0.5
    with pytest.raises(OSError, match="already exists"):
        colours.save(str(path), plugin=PLUGIN)
    colours.save(str(path := tmp_path / "colours.ome.tif"), plugin=PLUGIN)
    assert np.array_equal(tifffile.imread(path), np.asarray(colours.data))


def test_labels_and_grades_save(session, tmp_path):
    layers = session.view.viewer.layers
    layers["Your labels"].save(str(path := tmp_path / "labels.geojson"), plugin=PLUGIN)
    features = json.loads(path.read_text())["features"]
    assert [each["properties"]["classification"]["name"] for each in features] == ["BH", "IN", "Ca"]
    with pytest.raises(OSError, match="not fully graded"):
        layers["Grades"].save(str(tmp_path / "early.csv"), plugin=PLUGIN)
    session.controller.train()
    session.controller.jobs.finish()
    for ending in (".csv", ".geojson", ".ome.tif"):
        layers["Grades"].save(str(tmp_path / f"grades{ending}"), plugin=PLUGIN)
    rows = read_rows(tmp_path / "grades.csv")
    tiles = json.loads((tmp_path / "grades.geojson").read_text())["features"]
    assert len(tiles) == sum(bool(row["grade"]) for row in rows) >= 18
    numbers = tifffile.imread(tmp_path / "grades.ome.tif")
    assert (numbers.shape, numbers[0, ::64].tolist()) == (SHAPE, [1, 2, 3])
