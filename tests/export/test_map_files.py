"""The maps' files hold what the grade map says at every pixel."""

import numpy as np
import pytest
import shapely
import tifffile
from slides import disc

from napari_mmlbp.core import fine_map
from napari_mmlbp.core.annotations import Annotation, label_cells
from napari_mmlbp.core.classes import describe
from napari_mmlbp.core.grade_map import make_grade_map
from napari_mmlbp.core.grid import Grid
from napari_mmlbp.core.predictions import Grades, Status
from napari_mmlbp.core.tissue_mask import STAINED, TissueMask
from napari_mmlbp.export import map_files

NAMES = ("BH", "Ca")


@pytest.fixture(params=range(4))
def grade_map(request, monkeypatch):
    """Random grades on a fragment, in the coarse cells of a slide, under large and small marks."""
    monkeypatch.setattr(fine_map, "MOST_CELLS", 30_000)
    random = np.random.default_rng(request.param)
    height, width = random.integers(1100, 1400, 2).tolist()
    cells, grid = Grid(height, width, 16), Grid(height, width, 90)
    tissue = TissueMask(cells, disc(cells.shape, 50, 45, 38).astype(np.uint8) * STAINED)
    grades = Grades.pending(grid, NAMES, 0, tissue)
    grades.probabilities[:] = random.dirichlet([0.2, 0.2], len(grid))
    grades.status[:] = random.choice([Status.OK, Status.OK, Status.UNFAMILIAR], len(grid))
    marks = (
        Annotation(shapely.Point(640, 640).buffer(260), "Ca"),
        Annotation(shapely.box(1030, 901, 1033, 903), "BH"),
        Annotation(shapely.Point(random.uniform(400, 900), 1040).buffer(41), "Ignore"),
    )
    fine = fine_map.FineMap.of(grades, fine_map.smooth_tiles(grades)) if request.param else None
    labels = label_cells(marks, grid)
    return make_grade_map(
        describe(NAMES), marks, labels, grid, grades=grades, fine=fine, given=NAMES
    )


def test_the_grades(grade_map, tmp_path):
    map_files.write_grade_map(tmp_path / "a.ome.tif", grade_map, 0.5)
    expected = grade_map.at(np.arange(grade_map.grid.height), np.arange(grade_map.grid.width))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.ome.tif"), expected.number)


@pytest.mark.parametrize(("most", "step"), [(2_000_000, 1), (500_000, 2)])
def test_the_probabilities(grade_map, tmp_path, monkeypatch, most, step):
    monkeypatch.setattr(map_files, "_MOST_PROBABILITY_PIXELS", most)
    map_files.write_probability_map(tmp_path / "a.ome.tif", grade_map, 0.5)
    places = Grid(grade_map.grid.height, grade_map.grid.width, step).centre_pixels()
    expected = grade_map.probabilities_at(*places)
    np.testing.assert_allclose(tifffile.imread(tmp_path / "a.ome.tif"), expected, atol=1 / 2000)
