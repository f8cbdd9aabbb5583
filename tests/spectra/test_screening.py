import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy.ndimage import gaussian_filter

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.spectra.screening import (
    DEAD,
    MARKED,
    MISSING,
    NOISY,
    SATURATED,
    sample_patches,
    screen_bands,
)

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=(10, 96, 96))


def stained(blur=2.0):
    """Ten bands that mix two pictures, with a little noise."""
    pictures = gaussian_filter(np.random.default_rng(1).normal(size=(2, 96, 96)), (0, blur, blur))
    weights = np.linspace((1, 0.2), (0.2, 1), 10)
    return 10 + np.tensordot(weights, pictures / pictures.std(), 1) + 0.03 * NOISE


@pytest.mark.parametrize("blur", [0, 0.5, 2])
def test_each_fault_is_named_however_sharp_the_image(blur):
    data = stained(blur)
    data[0], data[2], data[4], data[6] = 0, 99, 1000 * NOISE[4], np.minimum(data[6], 10)
    data[7, :30] = np.nan
    expected = {0: DEAD, 2: SATURATED, 4: NOISY, 6: SATURATED, 7: MISSING, 9: MARKED}
    assert screen_bands([data[:, :40], data[:, 40:]], bad_bands=[9]) == expected


def test_noise_shared_by_bands_and_stripes_are_still_noise():
    data = stained()
    data[0] = data[1] = NOISE[0]
    data[9] = NOISE[9, :, :1] + 0.5 * NOISE[8]
    assert screen_bands([data]) == dict.fromkeys([0, 1, 9], NOISY)


def test_a_hot_pixel_a_few_gaps_and_saturated_glass_cost_no_band():
    data = stained()
    data[:, :, 50:] = 20 + 0.03 * NOISE[:, :, 50:]
    data[:4] = np.minimum(data[:4], 19)
    data[5, 3, 3] = 65535
    data[:, 90:], data[6, 0, :9] = np.nan, np.inf
    assert screen_bands([data]) == {}


def test_sparse_grainy_fluorescence_channels_are_kept():
    random = np.random.default_rng(2)
    spots = gaussian_filter((random.random((4, 96, 96)) < 0.004).astype(float), (0, 1.2, 1.2))
    data = np.concatenate([random.poisson(spots * 30), stained()[[0, 9]]])
    assert screen_bands([data]) == {}


def test_on_a_slide_of_mostly_glass_the_tissue_is_found():
    data = 12 + 0.03 * np.random.default_rng(3).normal(size=(10, 500, 500))
    data[1:, 300:396, 100:196] = stained()[1:]
    assert screen_bands(sample_patches([Cube(data)])) == {0: NOISY}


@given(
    arrays(
        np.float32,
        st.tuples(st.integers(1, 6), st.integers(1, 5), st.integers(1, 5)),
        elements=st.sampled_from([0, 1, 2, 255, np.nan, np.inf]),
    ),
    st.lists(st.integers(0, 5)),
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_band_is_always_left(patch, marked):
    assert len(screen_bands([patch], marked)) < len(patch)


def test_real_rgb_tiles_keep_their_three_bands(shared):
    paths = sorted((shared / "data").glob("colon-*/*/*"))[::15]
    assert len(paths) > 100
    for path in paths:
        tile = np.asarray(Image.open(path).convert("RGB")).transpose(2, 0, 1)
        assert screen_bands([tile[:, :32, :32], tile[:, 64:96, 64:96]]) == {}, path


def test_real_fluorescence_keeps_its_channels(shared):
    cube = read_cube(shared / "formats/akoya/FIHC4__0929309_HP_IM3_2_component_data.tif")
    assert screen_bands(sample_patches([cube])) == {}
