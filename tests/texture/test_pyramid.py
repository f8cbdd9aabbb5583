import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from napari_mmlbp.texture.filters import halved, merged
from napari_mmlbp.texture.lbp import mmlbp_histograms, pyramid_histograms


def noise(*shape):
    return np.random.default_rng(0).integers(0, 9, shape).astype(np.float32)


@given(st.integers(1, 4), st.integers(28, 90), st.integers(28, 90))
def test_each_level_has_the_histograms_of_the_halved_tile(bands, height, width):
    values = noise(bands, height, width)
    for level in pyramid_histograms(values, 3, np.array([3, 1])):
        np.testing.assert_array_equal(level, mmlbp_histograms(values, [3, 1]))
        values = halved(values)


def test_a_level_that_is_too_small_or_not_finite_gives_no_numbers():
    found = pyramid_histograms(noise(2, 12, 12), 2, np.array([3]))
    assert np.isfinite(found[0]).all() and np.isnan(found[1]).all()
    assert np.isnan(pyramid_histograms(noise(2, 12, 12) * np.nan, 1, np.array([1]))).all()


@given(st.integers(5, 30), st.integers(1, 4))
def test_merged_bands_are_the_means_of_runs(bands, most):
    values = noise(bands, 6, 9).astype(np.uint16)[:, ::2, 1:]
    expected = [run.mean(axis=0) for run in np.array_split(values, most)]
    np.testing.assert_allclose(merged(values, most), expected, rtol=1e-6)
