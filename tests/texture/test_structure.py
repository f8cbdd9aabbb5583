import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, ndimage, stats
from skimage.measure import block_reduce
from tissues import WAVELENGTHS, texture

from napari_mmlbp.texture import structure
from napari_mmlbp.texture.filters import close_and_open, halved, smooth
from napari_mmlbp.texture.simd import aligned
from napari_mmlbp.texture.structure import MAP_NAMES, brightness_and_tint, structure_maps
from napari_mmlbp.texture.summary import eigen, summarise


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


def stack_of(planes, count):
    stack = aligned(count, *planes.shape[1:])
    stack[:] = np.nan
    stack[: len(planes)] = planes
    return stack


def gradient(plane):
    return [ndimage.correlate1d(plane, [-0.5, 0, 0.5], a, mode="nearest") for a in (-1, -2)]


def repeated(passes, planes):
    return repeated(passes - 1, binomial(planes)) if passes else planes


@given(st.integers(1, 140), st.integers(1, 40), st.integers(1, 3))
def test_filters_agree_with_scipy(height, width, passes):
    planes = noise(2, height, width)
    stack = stack_of(planes, 10)
    close_and_open(stack, stack[5:9])
    smooth(stack[:2], passes, stack[4:5], stack[2:4])
    close(stack[2:4], repeated(passes, planes))
    close(stack[7], ndimage.grey_closing(planes[0], 3, mode="nearest"))
    close(stack[8], ndimage.grey_opening(planes[0], 3, mode="nearest"))
    assert np.isnan(stack[9]).all()
    close(halved(planes), block_reduce(planes, (1, 2, 2), np.mean)[:, : height // 2, : width // 2])


@pytest.mark.parametrize("pool", [1, 2, 4])
@pytest.mark.parametrize("width", [4, 32, 44])
def test_responses_agree_with_hessian_eigenvalues_and_top_hats(pool, width):
    planes, pooled = noise(2, 24, width), aligned(15, 24 // pool, width // pool)
    structure.responses(stack_of(planes, 8), pooled)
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


@pytest.mark.parametrize("shape", [(32, 40), (72, 104)])
def test_the_maps_of_grain_agree_with_scipy(shape):
    planes = binomial(noise(2, *shape)) * 3
    maps = dict(zip(MAP_NAMES, structure_maps(planes), strict=True))
    grains, light = [], planes[0]
    for level, pool in enumerate([4, 2, 1, 1]):
        dx, dy = gradient(light := binomial(light))
        tensor = np.array([dx**2 - dy**2, 2 * dx * dy, dx**2 + dy**2])
        tensor = block_reduce(tensor, (1, pool, pool), np.mean)
        tensor = repeated(3, tensor) if level < 3 else repeated(11, np.kron(tensor, [[1, 1]] * 2))
        grains.append(tensor[:2] / (tensor[2] + 1e-4))
        light = block_reduce(light, 2, np.mean)
        close(maps[f"coherence at {2**level} px"], np.hypot(*grains[-1]))
        for finer in range(level):
            name = f"alignment at {2**finer} px and at {2**level} px"
            close(maps[name], (grains[finer] * grains[level]).sum(axis=0))
    nearby = repeated(8, block_reduce(planes[0], 4, np.mean))
    close(maps["brightness around"], repeated(24, nearby))
    (cos_x, sin_x), (cos_y, sin_y) = gradient(grains[1])
    fan = np.array([cos_x + sin_y, sin_x - cos_y])
    close(maps["grain toward light at 2 px"], (fan * gradient(nearby)).sum(axis=0))
    across, down = gradient(repeated(4, fan))
    close(maps["grain radiating at 2 px"], across[0] + down[1])


@pytest.mark.parametrize("offset", [0, 60_000])
def test_tint_is_what_brightness_leaves_unexplained(offset):
    tile = (noise(3, 24, 24) + noise(1, 24, 24)) * 50 + np.float32(offset)
    red, green = (stats.zscore(band.astype(float), axis=None) for band in tile[:0:-1])
    brightness = stats.zscore(red + 0.4 * green, axis=None)
    tint = stats.zscore(brightness * (brightness * green).mean() - green, axis=None)
    close(brightness_and_tint(tile, None), [brightness, tint])
    assert not brightness_and_tint(tile[:1], None)[1].any()
    assert not brightness_and_tint(tile * 0 + 7, None).any()


@given(st.integers(1, 90), st.integers(2, 120), st.integers(0, 3), st.integers(0, 99))
def test_eigenvectors_rebuild_any_correlations(count, pixels, blank, seed):
    rng = np.random.default_rng(seed)
    rows = stats.zscore(rng.normal(size=(count, pixels)), axis=1)[rng.integers(count, size=count)]
    rows[rng.integers(count, size=blank)] = 0
    matrix = rows @ rows.T / pixels
    values, vectors = eigen(matrix)
    close(np.sort(values), np.linalg.eigvalsh(matrix))
    close(vectors @ vectors.T, np.eye(count))
    close((vectors.T * values) @ vectors, matrix)


def test_missing_values_give_no_summary():
    maps = noise(5, 8, 8)
    maps[2, 3, 3] = np.nan
    assert np.isnan(summarise(maps)[1]).any()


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
