import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Cancelled
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.io.lazy import Computed, window
from napari_mmlbp.texture.cooccurrence import FEATURE_NAMES, cooccurrence_features, quantise
from napari_mmlbp.texture.lbp import mmlbp_codes, mmlbp_histograms
from napari_mmlbp.texture.map_settings import FEATURES, PATTERNS
from napari_mmlbp.texture.maps import NO_CODE, save_map, texture_map

LIMITS = (0, 100)


def tissue(shape=(3, 30, 37)):
    data = np.random.default_rng(0).integers(0, 100, shape, np.uint16)
    data[:, :12, :12] = 90
    return data


def window_at(data, row, column, side, stride):
    y, x = (
        min(max(cell * stride - (side - stride) // 2, 0), length - side)
        for cell, length in zip((row, column), data.shape[1:], strict=True)
    )
    return data[:, y : y + side, x : x + side]


@pytest.mark.parametrize("feature", FEATURE_NAMES)
@given(
    side=st.integers(4, 11),
    stride=st.integers(3, 13),
    distance=st.integers(1, 3),
    direction=st.sampled_from([None, 0, 45, 90, 135]),
    subset=st.sampled_from([1, 2, 6]),
    levels=st.sampled_from([3, 32]),
)
def test_each_cell_is_the_feature_of_its_window(
    feature, side, stride, distance, direction, subset, levels
):
    data = tissue((6, 23, 19))
    settings = {"distance": distance, "direction": direction, "subset": subset, "levels": levels}
    texture = texture_map(
        Cube(data), feature, window=side, stride=stride, limits=LIMITS, **settings
    )
    values = texture.data[0]
    quantised = quantise(data[:subset], levels, *LIMITS)
    for cell in np.ndindex(values.shape):
        tile = window_at(quantised, *cell, side, stride)
        four = cooccurrence_features(tile, levels, subset, distance)[
            0, :, FEATURE_NAMES.index(feature)
        ]
        expected = four.mean() if direction is None else four[direction // 45]
        assert values[cell] == pytest.approx(expected, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize(
    ("feature", "bins"), [("spot", [0]), ("edge", range(1, 8)), ("flat", [8]), ("non_uniform", [9])]
)
def test_shares_are_those_of_the_windows_histogram(feature, bins):
    data = tissue()
    values = np.asarray(texture_map(Cube(data), feature, radius=2, window=9, stride=2).data)
    for row, column in np.ndindex(values.shape[1:]):
        histogram = mmlbp_histograms(window_at(data, row, column, 9, 2), [2]).reshape(3, 4, 10)
        assert values[:, row, column] == pytest.approx(histogram[..., bins].sum(axis=(1, 2)))


def test_codes_and_their_parts():
    data = tissue((4, 40, 600))
    codes = mmlbp_codes(data, 3)
    for feature, expected in {
        "mmlbp": codes,
        "spatial": codes % 10,
        "spectral": codes // 10,
    }.items():
        np.testing.assert_array_equal(texture_map(Cube(data), feature, radius=3).data, expected)


def test_bands_go_by_wavelength_and_never_cross_a_gap():
    data = tissue((7, 20, 20))
    cube = Cube(data, [1510, 1500, 530, 520, 510, 500, 490])
    codes = texture_map(cube, "mmlbp", bands=[0, 1, 2, 4, 5]).data
    np.testing.assert_array_equal(codes[:3], mmlbp_codes(data[[5, 4, 2]], 1))
    np.testing.assert_array_equal(codes[3:], mmlbp_codes(data[[1, 0]], 1))
    runs = texture_map(cube, "energy", subset=2, bands=[0, 1, 2, 4]).data.planes
    assert runs == [("510 nm to 530 nm", (4, 2)), ("1500 nm to 1510 nm", (1, 0))]


def test_colour_pictures_run_from_blue_to_red():
    codes = texture_map(Cube(tissue(), rgb=True), "mmlbp").data
    np.testing.assert_array_equal(codes, mmlbp_codes(tissue()[::-1], 1))


@pytest.mark.parametrize("feature", FEATURES)
def test_no_seams_whatever_the_blocks(feature):
    pixels = texture_map(Cube(tissue()), feature, window=7, radius=2, subset=2).data
    whole = pixels[1]
    pixels.block = 8
    np.testing.assert_allclose(pixels[1], whole, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(pixels[1, 3:29:5, 2::3], whole[3:29:5, 2::3], rtol=1e-6, atol=1e-6)


def test_only_what_is_asked_for_is_read():
    data, read = tissue((3, 900, 900)), []

    def reading(*at):
        read.append((values := window(data, *at)).size)
        return values

    cube = Cube(Computed(data, 3, data.dtype, reading))
    pixels = texture_map(cube, "entropy", limits=LIMITS, window=11).data
    assert read == []
    assert pixels[1, 400:410, 500:520].shape == (10, 20)
    assert read == [20 * 30]


@pytest.mark.parametrize("marker", [np.nan, np.inf, -9999])
def test_missing_pixels_leave_a_hole_of_the_right_size(marker):
    data = tissue().astype(np.float32)
    data[1, 15, 20] = marker
    cube = Cube(data, nodata=-9999)
    hole = np.zeros(data.shape, bool)
    hole[1, 13:18, 18:23] = True
    for feature in ("entropy", "correlation", "edge"):
        np.testing.assert_array_equal(np.isnan(texture_map(cube, feature, window=5).data), hole)
    np.testing.assert_array_equal(texture_map(cube, "spatial", radius=2).data[:] == NO_CODE, hole)


def test_a_saved_map_reads_back(tmp_path):
    cube = Cube(tissue(), [500, 510, 520], pixel_size=0.5)
    texture = texture_map(cube, "inertia", window=5, stride=4)
    steps = []
    save_map(tmp_path / "map.ome.tif", texture, lambda *step: steps.append(step[1:]))
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "map.ome.tif"), texture.data)
    saved = read_cube(tmp_path / "map.ome.tif")
    assert saved.pixel_size == 2
    assert saved.band_names[1].startswith("Contrast (inertia), 510 nm (window 5, stride 4")
    assert steps[-1] == (3 * 8 * 10, 3 * 8 * 10)


def test_a_cancelled_save_leaves_nothing_and_the_image_is_never_replaced(tmp_path):
    def cancel(*_):
        raise Cancelled

    tifffile.imwrite(path := tmp_path / "cube.tif", tissue((1, 30, 30)))
    texture = texture_map(read_cube(path), "edge")
    with pytest.raises(Cancelled):
        save_map(tmp_path / "map.ome.tif", texture, cancel)
    with pytest.raises(InputError, match="the image itself"):
        save_map(path, texture, overwrite=True)
    with pytest.raises(InputError, match="already exists"):
        save_map(path, texture_map(Cube(tissue()), "edge"))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("feature", "settings", "cause"),
    [
        ("beauty", {}, "no map 'beauty'"),
        ("entropy", {"subset": 4}, "at most 3"),
        ("entropy", {"direction": 30}, "0, 45, 90 or 135"),
        ("entropy", {"window": 5, "distance": 5}, "at least 6"),
        ("entropy", {"window": 99, "distance": 40}, "too small"),
        ("entropy", {"stride": 0}, "from 1 to 255"),
        ("edge", {"window": 6, "radius": 3}, "at least 7"),
        ("mmlbp", {"bands": [3]}, "not among its 3"),
    ],
)
def test_refusals(feature, settings, cause):
    with pytest.raises(InputError, match=cause):
        texture_map(Cube(tissue()), feature, **settings)


@pytest.mark.parametrize("inverted", [False, True])
def test_discs_are_spots_stripes_are_edges_and_noisy_glass_is_flat(inverted):
    y, x = np.mgrid[:80, :240]
    discs, stripes = (y % 14 - 7) ** 2 + (x % 14 - 7) ** 2 < 16, y % 24 < 12
    dark = np.select([x < 80, x < 160], [discs, stripes], False)
    data = 90 - 60.0 * dark + np.random.default_rng(0).normal(0, 2, dark.shape)
    data[40, 230] = np.nan
    patterns = texture_map(Cube((100 - data if inverted else data)[None]), "patterns")
    names = patterns.data[0]
    for name, middle in (("Spots", 40), ("Edges", 120), ("Flat", 195)):
        assert {PATTERNS[n][0] for n in names[:, middle - 10 : middle + 10].flat} == {name}
    assert names[40, 215] == patterns.nodata != names[5, 215]
    with pytest.raises(InputError, match="limits"):
        texture_map(Cube(data[None]), "patterns", limits=(5, 5))
