from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from napari_mmlbp.core.geometry import area_of, covered_areas, rasterise
from napari_mmlbp.core.grid import Grid


@given(st.integers(0, 999), st.integers(1, 4))
def test_rasterising_agrees_with_shapely(seed, step):
    corners = np.random.default_rng(seed).uniform(-5, 45, (9, 2))
    shape = area_of(shapely.Polygon(corners)) - shapely.box(10.2, 10.2, 20.2, 17.2)
    rows, columns = np.arange(3, 40, step), np.arange(1, 37, step)
    expected = shapely.contains_xy(shape, columns + 0.5, rows[:, None] + 0.5)
    assert np.array_equal(rasterise(shape, rows, columns), expected)


def test_many_threads_can_measure_one_outline():
    turns = np.linspace(0, 2 * np.pi, 3000, endpoint=False)
    radii = 400 + 30 * np.sin(90 * turns)
    outline = shapely.Polygon(np.c_[np.cos(turns), np.sin(turns)] * radii[:, None] + 500)
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(
            lambda _: covered_areas(outline, Grid(1000, 1000, 64))[1].sum(), range(40)
        )
    assert list(totals) == pytest.approx([outline.area] * 40)
    assert not shapely.is_prepared(outline)
