from concurrent.futures import ThreadPoolExecutor

import literal_texture as literal
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.feature import graycomatrix, graycoprops

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.texture.cooccurrence import (
    DIRECTIONS,
    FEATURE_NAMES,
    cooccurrence_features,
    quantise,
)


def levels_of(shape, levels, seed=0):
    return np.random.default_rng(seed).integers(0, levels, shape, np.uint8)


def expected(data, subset, distance):
    runs = [data[first : first + subset] for first in range(len(data) - subset + 1)]
    steps = np.array(list(DIRECTIONS.values())) * distance
    return [[literal.cooccurrence(run, dy, dx) for dy, dx in steps] for run in runs]


def test_stripes_by_hand():
    across, _, down, _ = cooccurrence_features(np.array([[[0, 2], [0, 2]]]), 4)[0]
    assert across == pytest.approx([1 / 2, 1, 4, 1 / 5, 0, 0, -1, 1 / 3])
    assert down == pytest.approx([1 / 2, 1, 0, 1, 0, 16, 1, 1])


@pytest.mark.parametrize("subset", [1, 2])
@pytest.mark.parametrize("side", [3, 300])
def test_a_flat_tile(subset, side):
    features = cooccurrence_features(np.full((2, side, side), 31), 32, subset)
    assert (features == [1, 0, 0, 1, 0, 0, 1, 1]).all()


@given(
    st.tuples(st.integers(0, 2), st.integers(1, 9), st.integers(1, 12)),
    st.sampled_from([2, 5, 32, 64, 256]),
    st.sampled_from([1, 2, 3, 12]),
    st.integers(1, 4),
)
def test_matches_the_definition(extent, levels, subset, distance):
    data = levels_of(np.add(extent, (subset, distance, distance)), levels)
    features = cooccurrence_features(data, levels, subset, distance)
    np.testing.assert_allclose(features, expected(data, subset, distance), rtol=1e-9, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "levels", "distance"),
    [
        ((40, 51), 32, 1),
        ((97, 131), 32, 1),
        ((97, 131), 9, 5),
        ((301, 447), 32, 2),
        ((90, 90), 64, 1),
        ((90, 91), 33, 1),
        ((900, 7), 32, 1),
        ((5, 33_000), 32, 1),
        ((7, 20_000), 32, 1),
    ],
)
def test_glcm_is_scikit_images(shape, levels, distance):
    data = levels_of((2, *shape), levels).cumsum(axis=2) // 40 % levels
    features = cooccurrence_features(data, levels, distance=distance)
    theirs = {"energy": "ASM", "inertia": "contrast", "entropy": "entropy"}
    for band, (at, degrees) in zip((0, 1, 0, 1), enumerate(DIRECTIONS), strict=True):
        length = distance * np.hypot(*DIRECTIONS[degrees])
        matrix = graycomatrix(data[band], [length], [-np.radians(degrees)], levels, True, True)
        for name in ("energy", "entropy", "inertia", "homogeneity", "correlation"):
            value = graycoprops(matrix, theirs.get(name, name)).item()
            value /= np.log(2) if name == "entropy" else 1
            assert features[band, at, FEATURE_NAMES.index(name)] == pytest.approx(value)


def test_glcm_depends_on_no_earlier_tile_and_no_other_thread():
    tiles = [levels_of((1, 80 + n, 300), 1 + n % 4, n) for n in range(40)]  # counters wrap round
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda tile: cooccurrence_features(tile, 32), tiles * 3))
    pair_by_pair = [cooccurrence_features(tile, 33) for tile in tiles]
    np.testing.assert_allclose(found, pair_by_pair * 3, atol=1e-9)


def test_long_runs_tell_spectra_apart_by_any_one_band():
    data = np.zeros((41, 6, 7), np.uint8)
    data[0, :3], data[20, :, :2], data[40, 1] = 63, 1, 7
    np.testing.assert_allclose(cooccurrence_features(data, 64, 41), expected(data, 41, 1))


@pytest.mark.parametrize("subset", [1, 2])
def test_any_strides_and_read_only_input(subset):
    data = levels_of((9, 14, 3), 8).astype(">i4").transpose(2, 1, 0)[::-1, ::2]
    data.flags.writeable = False
    features = cooccurrence_features(data, 8, subset)
    np.testing.assert_allclose(features, expected(data, subset, 1), atol=1e-9)


def test_quantise_by_hand():
    data = np.array([[[-5, 0, 24, 25, 99, 100, 900]]] * 2)
    assert quantise(data, 4, [0, -100], 100)[:, 0].tolist() == [
        [0, 0, 0, 1, 3, 3, 3],
        [1, 2, 2, 2, 3, 3, 3],
    ]


@given(st.sampled_from(["u1", "i2", ">u2", "i8", "f4", "f8"]), st.integers(2, 256))
def test_quantise_follows_the_formula(dtype, levels):
    data = levels_of((2, 16, 33), 256).astype(dtype)[:, ::-1]
    formula = np.clip(np.floor((data.astype(float) - 10) / 190 * levels), 0, levels - 1)
    np.testing.assert_array_equal(quantise(data, levels, 10, 200), formula)


@pytest.mark.parametrize(
    ("function", "arguments", "cause"),
    [
        (quantise, (np.full((1, 2, 2), np.nan), 8, 0, 1), "missing"),
        (quantise, (np.ones((1, 2, 2)), 8, 1, 1), "high one above"),
        (quantise, (np.ones((1, 2, 2)), 8, 0, np.inf), "finite limits"),
        (quantise, (np.ones((3, 2, 2)), 8, [0, 0], 1), "2 limits for 3 bands"),
        (quantise, (np.ones((1, 2, 2)), 257, 0, 1), "from 2 to 256"),
        (cooccurrence_features, (np.full((1, 2, 2), 8), 8), "from 0 to 7"),
        (cooccurrence_features, (np.full((1, 2, 2), -1), 8), "from 0 to 7"),
        (cooccurrence_features, (np.full((1, 2, 2), np.nan), 8), "integer levels"),
        (cooccurrence_features, (np.ones((2, 4, 4), int), 8, 3), "from 1 to 2"),
        (cooccurrence_features, (np.ones((2, 4, 9), int), 8, 1, 4), "at least 5 × 5"),
    ],
)
def test_refusals(function, arguments, cause):
    with pytest.raises(InputError, match=cause):
        function(*arguments)
