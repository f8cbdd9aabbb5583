import os
import shutil
import subprocess
import sys
from pathlib import Path

import literal_texture as literal
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from skimage.feature import local_binary_pattern

import napari_mmlbp
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.texture.lbp import mmlbp_codes, mmlbp_histograms

DTYPES = ["bool", "u1", "i1", "u2", ">u2", "i2", "u4", "i8", "f2", "f4", ">f4", "f8"]


def noise(shape, seed=0, top=1000):
    return np.random.default_rng(seed).integers(0, top, shape)


def test_codes_by_hand():
    edge = [[0, 0, 9], [0, 1, 9], [0, 0, 9]]
    spot = [[0, 0, 0], [0, 5, 0], [0, 0, 0]]
    line = [[0, 9, 0], [0, 7, 0], [0, 9, 0]]
    codes = mmlbp_codes(np.array([edge, spot, line], np.uint8), 1)
    assert codes[:, 1, 1].tolist() == [3 + 30, 0 + 20, 9 + 0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_flat_patch_is_an_exact_tie(dtype):
    flat = np.full((2, 11, 13), 77.7).astype(dtype)
    assert (mmlbp_histograms(flat, [1, 2, 3, 4, 5])[..., 38] == 1).all()


@given(
    st.tuples(st.integers(1, 4), st.integers(0, 30), st.integers(0, 70)),
    st.integers(1, 6),
    st.sampled_from(DTYPES),
    st.sampled_from([3, 120]),
)
def test_matches_the_definition(extent, radius, dtype, top):
    shape = (extent[0], extent[1] + 2 * radius + 1, extent[2] + 2 * radius + 1)
    data = noise(shape, radius, top).astype(dtype)
    codes = mmlbp_codes(data, radius)
    assert codes.dtype == np.uint8
    np.testing.assert_array_equal(codes, literal.codes(data, radius))
    np.testing.assert_allclose(
        mmlbp_histograms(data, [radius])[0], literal.histograms(data, radius)
    )


@pytest.mark.parametrize("radius", [1, 2, 3, 4])
def test_one_band_is_scikit_images_lbp(radius):
    image = noise((45, 52), top=60_000).astype(np.uint16)
    inner = np.s_[radius:-radius, radius:-radius]
    expected = local_binary_pattern(image, 8, radius, "uniform")[inner] + 30
    assert (mmlbp_codes(image[None], radius)[0][inner] != expected).mean() <= 0.001


@pytest.mark.parametrize("scale", [1, 1 / 43, np.float32(1e-4)])
def test_real_tissue_differs_from_float64_at_few_near_ties(shared, scale):
    tile = tifffile.imread(shared / "data/bladder/bladder.ome.tif", key=range(12, 16))[
        :, :128, :128
    ]
    data = (tile * scale).astype(np.uint8) if scale == 1 / 43 else tile * scale
    for radius in (1, 2, 3, 4):
        assert (mmlbp_codes(data, radius) != literal.codes(data, radius)).mean() <= 0.001


def test_any_strides_and_read_only_input():
    data = noise((20, 30, 4)).astype(np.uint16).transpose(2, 1, 0)[::-1, ::2, ::-1]
    data.flags.writeable = False
    expected = [literal.histograms(data, radius) for radius in (3, 1)]
    np.testing.assert_allclose(mmlbp_histograms(data, (3, 1)), expected)


def test_wide_values_keep_their_small_differences():
    data = noise((2, 12, 12), top=5)
    for shifted in ((data + 2**30).astype(np.int32), 1 + data * 2.0**-40):
        np.testing.assert_array_equal(mmlbp_codes(shifted, 1), mmlbp_codes(data, 1))


def test_a_code_map_works_on_images_smaller_than_the_ring():
    data = noise((2, 1, 3))
    np.testing.assert_array_equal(mmlbp_codes(data, 4), literal.codes(data, 4))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("place", [(0, 0, 0), (1, 4, 4), (2, 8, 8)])
def test_missing_values_are_refused(value, place):
    data = np.ones((3, 9, 9), np.float32)
    data[place] = value
    with pytest.raises(InputError, match="missing"):
        mmlbp_histograms(data, [1])
    with pytest.raises(InputError, match="missing"):
        mmlbp_codes(data, 1)


@pytest.mark.parametrize(
    ("data", "radii", "cause"),
    [
        (np.ones((1, 8, 20)), [1, 4], "at least 9 × 9"),
        (np.ones((9, 9)), [1], "band, y, x"),
        (np.ones((0, 9, 9)), [1], "band, y, x"),
        (np.ones((1, 9, 9), complex), [1], "real numbers"),
        (np.ma.masked_equal(np.ones((1, 9, 9)), 1), [1], "masked"),
        (np.ones((1, 9, 9)), [0], "whole number"),
        (np.ones((1, 9, 9)), [1.5], "whole number"),
        (np.ones((1, 9, 9)), [], "at least one radius"),
    ],
)
def test_refusals(data, radii, cause):
    with pytest.raises(InputError, match=cause):
        mmlbp_histograms(data, radii)


PROBE = """
import numpy as np
from napari_mmlbp.texture import lbp
print(lbp.mmlbp_histograms(np.ones((1, 3, 3), "f4"), [1])[0, 0, 38])
print(sum(lbp._compare_rings.stats.cache_hits.values()))
print(lbp.__file__)
"""


def probe(**environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment = inherited | environment if environment else None
    command = [sys.executable, "-B", "-c", PROBE]
    return subprocess.check_output(command, env=environment, text=True).splitlines()


def test_a_new_process_finds_the_compiled_code():
    mmlbp_histograms(np.ones((1, 3, 3), np.float32), [1])
    assert probe()[:2] == ["1.0", "1"]


@pytest.mark.skipif(sys.platform == "win32", reason="its cache folder cannot be moved")
def test_works_where_no_cache_can_be_written(tmp_path):
    """Files stand where the cache folders would go, which stops even the superuser."""
    copy = tmp_path / "napari_mmlbp"
    shutil.copytree(
        Path(napari_mmlbp.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__")
    )
    blocked = copy / "texture/__pycache__"
    blocked.touch()
    lines = probe(PYTHONPATH=str(tmp_path), HOME=str(blocked), XDG_CACHE_HOME=str(blocked))
    assert lines == ["1.0", "0", str(copy / "texture/lbp.py")]
