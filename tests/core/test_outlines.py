import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from napari_mmlbp.core.geometry import outlines


@given(st.integers(0, 10**6), st.integers(1, 14), st.integers(1, 14), st.integers(1, 4))
def test_polygons_cover_exactly_the_pixels_of_their_label(seed, height, width, kinds):
    labels = np.random.default_rng(seed).integers(0, kinds, (height, width))
    polygons, values = outlines(labels)
    y, x = np.indices(labels.shape) + 0.5
    painted = np.zeros_like(labels)
    for polygon, value in zip(polygons, values, strict=True):
        painted += value * shapely.contains_xy(polygon, x, y)
    assert np.array_equal(painted, labels)
    assert shapely.is_valid(polygons).all()
    assert shapely.area(polygons).sum() == np.count_nonzero(labels)
    assert len(polygons) == sum(ndimage.label(labels == k)[1] for k in range(1, kinds))
