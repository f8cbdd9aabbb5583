import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from napari_mmlbp.core.annotations import Annotation, label_cells
from napari_mmlbp.core.geometry import area_of, covered_areas, stroke
from napari_mmlbp.core.grid import Grid

GRID = Grid(300, 410, 100)  # 3 x 5 cells, the last column 10 pixels wide


def labelled(*annotations):
    result = label_cells(annotations, GRID)
    names = [each.label for each in result.annotations]
    return dict(zip(result.cells.tolist(), names, strict=True)), result.conflicts.tolist()


def box(x0, y0, x1, y1, label="A", kind="outline"):
    return Annotation(shapely.box(x0, y0, x1, y1), label, kind)


@pytest.mark.parametrize("width", [5, 10, 40])
def test_a_casual_stroke_labels_the_tiles_it_crosses(width):
    brush = Annotation(stroke([(10, 50), (290, 60)], width), "A", "brush")
    assert labelled(brush) == ({0: "A", 1: "A", 2: "A"}, [])


def test_a_wide_brush_does_not_label_the_tiles_it_grazes():
    brush = Annotation(stroke([(20, 88), (180, 88)], 40), "A", "brush")
    assert labelled(brush) == ({0: "A", 1: "A"}, [])


def test_an_outline_needs_half_a_tile():
    assert labelled(box(0, 0, 149, 100)) == ({0: "A"}, [])
    assert labelled(box(0, 0, 151, 100)) == ({0: "A", 1: "A"}, [])


def test_a_small_outline_labels_its_tile_and_a_speck_does_not():
    assert labelled(box(10, 10, 50, 50)) == ({0: "A"}, [])
    assert labelled(box(10, 10, 20, 20)) == ({}, [])


def test_a_hole_is_not_labelled():
    ring = shapely.box(0, 0, 300, 300) - shapely.box(100, 100, 200, 200)
    assert set(labelled(Annotation(ring, "A"))[0]) == {0, 1, 2, 5, 7, 10, 11, 12}


def test_a_tile_shared_by_two_classes_is_a_conflict():
    assert labelled(box(0, 0, 160, 100), box(160, 0, 300, 100, "B")) == ({0: "A", 2: "B"}, [1])


def test_a_sliver_of_another_class_is_no_conflict():
    cells, conflicts = labelled(box(0, 0, 190, 100), box(190, 0, 300, 100, "B"))
    assert (cells, conflicts) == ({0: "A", 1: "A", 2: "B"}, [])


def test_a_new_stroke_in_a_region_of_another_class_is_never_overruled():
    brush = Annotation(stroke([(20, 50), (80, 50)], 10), "B", "brush")
    assert labelled(box(0, 0, 100, 100), brush) == ({}, [0])


def test_a_narrow_edge_cell_goes_by_its_window_unless_it_is_clicked():
    assert labelled(box(400, 0, 410, 100, kind="tile")) == ({4: "A"}, [])
    assert labelled(box(300, 0, 410, 100)) == ({3: "A", 4: "A"}, [])
    assert labelled(box(300, 0, 400, 100)) == ({3: "A"}, [])


@given(st.lists(st.tuples(st.integers(-20, 430), st.integers(-20, 320)), min_size=3, max_size=9))
def test_covered_areas_equal_plain_intersections(points):
    shape = area_of(shapely.Polygon(points))
    found = np.zeros(len(GRID))
    cells, areas = covered_areas(shape, GRID)
    found[cells] = areas
    boxes = [shapely.box(x, y, x + w, y + h) for y, x, h, w in map(GRID.cell, range(len(GRID)))]
    np.testing.assert_allclose(found, shapely.area(shapely.intersection(shape, boxes)), atol=1e-6)
