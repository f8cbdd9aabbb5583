"""A patient may be called White, and a camera's folder holds more than its capture."""

from dataclasses import replace

import numpy as np
import pytest
from formats.writers import band_folder, envi, noise, npy, ome_tiff
from PIL import Image
from scipy.ndimage import gaussian_filter

from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.io.images.axes import Ambiguous
from napari_mmlbp.io.images.folders import find_cubes

SHAPE = (4, 96, 128)


def tissue(seed=0):
    waves = gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE[1:]), 2)
    return np.broadcast_to(2000 + 300 * waves / waves.std(), SHAPE).astype("u2")


def lamp(shape=SHAPE):
    """With strong vignetting, a sensor's stripes, noise and a speck of dust."""
    random = np.random.default_rng(1)
    y, x = np.indices(shape[1:])
    fall = np.exp(-((y / shape[1] - 0.5) ** 2 + (x / shape[2] - 0.5) ** 2) * 2)
    fall[20:26, 20:26] *= 0.7
    return random.poisson(3500 * fall * random.normal(1, 0.05, shape[2]), shape).astype("u2")


@pytest.mark.parametrize("write", [envi, ome_tiff, band_folder, npy])
@pytest.mark.parametrize("name", ["White", "white", "Smith white", "White ref 20417", "White Cal"])
@pytest.mark.parametrize("pixels", [tissue, lamp])
def test_a_name_that_could_be_a_patients_is_a_question(tmp_path, write, name, pixels):
    smith, other = write(tmp_path / "Smith", tissue()), write(tmp_path / name, pixels())
    assert set(find_cubes(tmp_path)) == {smith, other}
    source = ImageRef(smith, axes="CYX")
    with pytest.raises(Ambiguous, match=r"--white .* or --no-calibration") as asked:
        source.open()
    used, unused = (replace(source, **{c.option: c.value}).open() for c in asked.value.choices)
    np.testing.assert_allclose(used.data, tissue() / pixels(), rtol=1e-5)
    assert other.name in used.assumptions[-1]
    np.testing.assert_array_equal(unused.data, tissue())


def test_two_patients_are_no_pair_of_references(tmp_path):
    paths = {ome_tiff(tmp_path / name, tissue()) for name in ("White", "Dark", "Smith")}
    assert set(find_cubes(tmp_path)) == paths


def test_an_image_that_cannot_calibrate_another_raises_no_question(tmp_path):
    ome_tiff(tmp_path / "White", tissue()[..., :100])
    cube = ImageRef(ome_tiff(tmp_path / "Smith", tissue())).open()
    assert not cube.calibrated and "White.ome.tif is taken for a specimen" in cube.assumptions[-1]


def test_a_doubtful_dark_reference_can_be_declined_alone(tmp_path):
    for name in ("scan1_white", "Black ref 20417"):
        envi(tmp_path / name, lamp())
    source = ImageRef(envi(tmp_path / "scan1", tissue()))
    with pytest.raises(Ambiguous, match=r"--dark .* or --strict-references"):
        source.open()
    cube = replace(source, confirmed=()).open()
    np.testing.assert_allclose(cube.data, tissue() / lamp(), rtol=1e-5)


@pytest.mark.parametrize("write", [envi, ome_tiff, band_folder, npy])
@pytest.mark.parametrize(
    "names", [("white", "dark"), ("s1_white", "s1_dark"), ("whiteref", "darkref")]
)
def test_clear_names_are_references(tmp_path, write, names):
    scan = write(tmp_path / "s1", tissue())
    write(tmp_path / names[0], lamp())
    write(tmp_path / names[1], dark := noise(SHAPE) // 30)
    assert find_cubes(tmp_path) == [scan]
    expected = (tissue() - 1.0 * dark) / (lamp() - dark)
    np.testing.assert_allclose(ImageRef(scan, axes="CYX").open().data, expected, rtol=1e-5)


def test_a_patient_called_white_is_calibrated_like_the_others(tmp_path):
    envi(tmp_path / "white_ref", lamp())
    for path in (envi(tmp_path / "White", tissue()), envi(tmp_path / "Smith", tissue())):
        np.testing.assert_allclose(ImageRef(path).open().data, tissue() / lamp(), rtol=1e-5)


def test_a_real_cameras_references(shared):
    (scan,) = find_cubes(shared / "formats/tiff/core_scan")
    assert [path.name[:4] for path in ImageRef(scan).references()] == ["WHIT", "DARK"]


def test_tiles_neither_are_nor_have_references(tmp_path):
    place = " [x=0,y=0,w=128,h=96]"
    tiles = [ome_tiff(tmp_path / f"{name}{place}", lamp()) for name in ("X", "X white", "whiteref")]
    ome_tiff(tmp_path / "white_ref", lamp())
    assert set(find_cubes(tmp_path)) == set(tiles)
    assert not any(ImageRef(tile).open().calibrated for tile in tiles)


def test_a_class_of_blank_tiles_is_no_reference(tmp_path):
    band_folder(tmp_path / "White", lamp(), "{index}.png")
    tiles = band_folder(tmp_path / "Tumour", tissue(), "{index}.png")
    assert not ImageRef(tiles / "1.png").open().calibrated


def test_the_bands_of_a_reference_may_bear_its_name(tmp_path):
    band_folder(tmp_path / "whiteref", lamp(), "whiteref_{nm:g}nm.png")
    band_folder(tmp_path / "old" / "lamp", lamp(), "whiteref_{nm:g}nm.png")
    scan = band_folder(tmp_path / "scan", tissue())
    assert find_cubes(tmp_path) == [scan]
    np.testing.assert_allclose(ImageRef(scan).open().data, tissue() / lamp(), rtol=1e-5)


def test_a_specim_folder_is_its_capture(tmp_path):
    for part in ("capture", "results"):
        (tmp_path / "s1" / part).mkdir(parents=True)
    capture = envi(tmp_path / "s1/capture/s1", tissue())
    envi(tmp_path / "s1/capture/WHITEREF_s1", lamp())
    envi(tmp_path / "s1/results/REFLECTANCE_s1", tissue() / 4000, suffix=".dat")
    for preview in ("s1.png", "results/RGBSCENE_s1.png", "results/REFLECTANCE_s1.png"):
        Image.new("L", (9, 9)).save(tmp_path / "s1" / preview)
    assert find_cubes(tmp_path) == [capture]
    for folder in (tmp_path / "s1", capture.parent):
        np.testing.assert_array_equal(read_cube(folder).data, tissue())
        assert ImageRef(folder) == ImageRef(capture) and ImageRef(folder).open().calibrated
