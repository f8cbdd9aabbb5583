import json

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

from napari_mmlbp.cli import main
from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.geometry import rectangle
from napari_mmlbp.core.grid import Box
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.io.images.ome_writer import write_ome_tiff
from napari_mmlbp.project.project import Project
from napari_mmlbp.spectra.mdi import select_bands
from napari_mmlbp.texture.maps import texture_map


@pytest.fixture
def cube(tmp_path):
    """Band 1 is dead, and band 4 is dead in the upper half."""
    data = gaussian_filter(np.random.default_rng(0).normal(size=(5, 128, 96)), (0, 2, 2))
    data[1] = data[4, :64] = -1
    write_ome_tiff(path := tmp_path / "cube.ome.tif", Cube(data, [500, 510, 520, 530, 540]))
    return path


def run(*arguments):
    return main(list(map(str, arguments)))


def test_bands_as_json_and_in_words(cube, capsys):
    assert run("bands", cube, "--count", 2, "--json") == 0
    told = json.loads(capsys.readouterr().out)
    assert told["indices"] == select_bands(read_cube(cube), 2).indices
    assert told["wavelengths_nm"] == [500 + 10 * band for band in told["indices"]]
    assert told["rejected"] == [1]
    assert run("bands", cube.parent, "--count", 2) == 0
    assert "Left out (dead: one value everywhere): 510 nm" in capsys.readouterr().out


def test_bands_within_a_projects_labels(cube, tmp_path, capsys):
    with Project.create(tmp_path / "study") as project:
        entry = project.cubes.add(ImageRef(cube))
        assert run("bands", project.folder, "--labelled") == 2
        project.labels.annotate(entry.id, [Annotation(rectangle(Box(0, 0, 64, 96)), "Ca")], "Mark")
        assert run("bands", project.folder, "--labelled", "--count", 3, "--json") == 0
    assert json.loads(capsys.readouterr().out)["rejected"] == [1, 4]


def test_map_writes_what_python_computes_and_replaces_nothing_unasked(cube, tmp_path):
    out = tmp_path / "map.ome.tif"
    command = ("map", cube, "--out", out, "--bands", "520-540", "--subset", 2, "--direction", 0)
    assert run(*command) == 0
    expected = texture_map(read_cube(cube), bands=[2, 3, 4], subset=2, direction=0).data
    np.testing.assert_array_equal(tifffile.imread(out), expected)
    assert run(*command) == 2
    assert run(*command, "--overwrite") == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bands", "--count", 9], "cannot choose 9"),
        (["bands", "--labelled"], "needs a project"),
        (["map", "--out", "map.png"], "OME-TIFF"),
        (["map", "--out", "map.tif", "--radius", 2], "--radius has no meaning"),
        (["map", "--out", "map.tif", "--window", 9999], "from 3 to 255"),
        (["map", "--out", "cube.ome.tif", "--overwrite"], "the image itself"),
    ],
)
def test_refusals(cube, arguments, cause, capsys, monkeypatch):
    monkeypatch.chdir(cube.parent)
    assert run(*arguments, cube) == 2
    assert cause in capsys.readouterr().err
