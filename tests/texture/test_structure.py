import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, ndimage, stats
from skimage.measure import block_reduce
from tissues import WAVELENGTHS, texture

from napari_mmlbp.texture import structure
from napari_mmlbp.texture.structure import (
    MAP_NAMES,
    brightness_and_tint,
    gradients,
    halved,
    smoothed,
    structure_maps,
    summarise,
)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def close(got, expected):
    np.testing.assert_allclose(got, expected, atol=2e-4)


def binomial(planes):
    for axis in -1, -2:
        planes = ndimage.correlate1d(planes, [0.25, 0.5, 0.25], axis, mode="nearest")
    return planes


def maps_of(tile):
    return structure_maps(brightness_and_tint(tile, WAVELENGTHS))


@given(st.integers(2, 40), st.integers(2, 40))
def test_filters_agree_with_scipy(height, width):
    planes = noise(2, height, width)
    close(smoothed(planes, 2), binomial(binomial(planes)))
    close(halved(planes), block_reduce(planes, (1, 2, 2), np.mean)[:, : height // 2, : width // 2])
    expected = [ndimage.correlate1d(planes, [-0.5, 0, 0.5], a, mode="nearest") for a in (2, 1)]
    close(gradients(planes), expected)


@pytest.mark.parametrize("pool", [1, 2, 4])
def test_responses_agree_with_hessian_eigenvalues_and_top_hats(pool):
    planes = noise(2, 24, 32)
    pooled, _ = structure.responses(planes, pool)
    light = binomial(planes[0])

    def filtered(weights):
        return ndimage.correlate(light, np.array(weights, float), mode="nearest")

    xx, yy = filtered([[1, -2, 1]]), filtered([[1], [-2], [1]])
    xy = filtered(np.outer([-0.5, 0, 0.5], [-0.5, 0, 0.5]))
    low, high = np.linalg.eigvalsh(np.array([[xx, xy], [xy, yy]]).transpose(2, 3, 0, 1)).T
    expected = {
        structure.EDGE: np.hypot(filtered([[-0.5, 0, 0.5]]), filtered([[-0.5], [0], [0.5]])),
        structure.DARK_BLOB: 2 * np.maximum(low.T, 0),
        structure.LIGHT_BLOB: 2 * np.maximum(-high.T, 0),
        structure.LIGHT_SPECK: ndimage.white_tophat(planes[0], 3, mode="nearest"),
        structure.DARK_SPECK: ndimage.black_tophat(planes[0], 3, mode="nearest"),
    }
    for response, values in expected.items():
        close(pooled[response], block_reduce(values, pool, np.mean))


def test_the_summary_agrees_with_scipy():
    maps = binomial(noise(5, 20, 20)) ** 2 + noise(1, 20, 20) / 4
    flat = maps.reshape(5, -1).astype(float)
    moments, logarithm = summarise(maps.copy())
    close(logarithm, linalg.logm(np.corrcoef(flat) + 0.03 * np.eye(5)))
    close(moments[:, 0], flat.mean(axis=1))
    close(moments[:, 2], stats.skew(flat, axis=1))
    close(np.exp(moments[:, 3]) - 1e-3, stats.kurtosis(flat, axis=1, fisher=False))


@pytest.mark.parametrize("size", [32, 54, 64, 344])
def test_maps_turn_with_the_tile_and_ignore_the_lamp(size):
    tile = texture("fibres", 1, shape=(size + size % 16 * (size > 336),) * 2)
    maps = maps_of(tile)
    assert len(maps) == len(MAP_NAMES)
    np.testing.assert_allclose(
        maps_of(np.rot90(tile, 1, (1, 2))), np.rot90(maps, 1, (1, 2)), atol=0.01
    )
    np.testing.assert_allclose(maps_of(tile[:, ::-1] * 0.7 + 100), maps[:, ::-1], atol=0.01)


def test_fibres_are_coherent_and_grains_are_not():
    coherence = MAP_NAMES.index("coherence at 1 px")
    assert maps_of(texture("fibres", 1))[coherence].mean() > 0.8
    assert maps_of(texture("fine", 1))[coherence].mean() < 0.3
