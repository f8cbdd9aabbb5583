"""A patient may be called White, and a camera's folder holds more than its capture."""

import numpy as np
import pytest
from formats.writers import band_folder, envi, noise, npy, ome_tiff
from PIL import Image
from scipy.ndimage import gaussian_filter

from napari_mmlbp.formats import read_cube
from napari_mmlbp.formats.blank import shows_specimen
from napari_mmlbp.formats.folders import find_cubes
from napari_mmlbp.source import Source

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
@pytest.mark.parametrize("name", ["White", "Smith white", "Dark"])
def test_tissue_is_a_specimen_whatever_its_name(tmp_path, write, name):
    smith, other = write(tmp_path / "Smith", tissue()), write(tmp_path / name, tissue(1))
    assert set(find_cubes(tmp_path)) == {smith, other}
    cube = Source(smith, axes="CYX").open()
    assert not cube.calibrated
    assert any("seems to show tissue" in note for note in cube.assumptions) == (name != "Dark")


@pytest.mark.parametrize("write", [envi, ome_tiff, band_folder, npy])
def test_empty_fields_are_references(tmp_path, write):
    smith = write(tmp_path / "Smith", tissue())
    write(tmp_path / "White", lamp())
    write(tmp_path / "Smith_dark", dark := noise(SHAPE) // 30)
    assert find_cubes(tmp_path) == [smith]
    expected = (tissue() - 1.0 * dark) / (lamp() - dark)
    np.testing.assert_allclose(Source(smith, axes="CYX").open().data, expected, rtol=1e-5)


def test_a_patient_called_white_is_calibrated_like_the_others(tmp_path):
    envi(tmp_path / "white_ref", lamp())
    for path in (envi(tmp_path / "White", tissue()), envi(tmp_path / "Smith", tissue())):
        np.testing.assert_allclose(Source(path).open().data, tissue() / lamp(), rtol=1e-5)


def test_a_small_core_on_glass_shows_and_a_small_lamp_does_not(tmp_path):
    values = lamp()
    values[:, 30:66] = tissue()[:, 30:66]
    assert shows_specimen(envi(tmp_path / "core", values))
    assert not shows_specimen(envi(tmp_path / "small", lamp((4, 40, 40))[:, :20]))


def test_real_references_and_tissue_are_told_apart(shared):
    scans = sorted((shared / "formats/tiff/core_scan").iterdir())
    assert [shows_specimen(path) for path in scans] == [True, False, False]
    tiles = sorted((shared / "data/colon-grades").glob("*/*.*"))[::20]
    assert tiles and all(map(shows_specimen, tiles))


def test_tiles_neither_are_nor_have_references(tmp_path):
    place = " [x=0,y=0,w=128,h=96]"
    tiles = [ome_tiff(tmp_path / f"{name}{place}", lamp()) for name in ("X", "X white", "whiteref")]
    ome_tiff(tmp_path / "white", lamp())
    assert set(find_cubes(tmp_path)) == set(tiles)
    assert not any(Source(tile).open().calibrated for tile in tiles)


def test_a_class_of_blank_tiles_is_no_reference(tmp_path):
    band_folder(tmp_path / "White", lamp(), "{index}.png")
    tiles = band_folder(tmp_path / "Tumour", tissue(), "{index}.png")
    assert not Source(tiles / "1.png").open().calibrated


def test_the_bands_of_a_reference_may_bear_its_name(tmp_path):
    band_folder(tmp_path / "whiteref", lamp(), "whiteref_{nm:g}nm.png")
    band_folder(tmp_path / "old" / "lamp", lamp(), "whiteref_{nm:g}nm.png")
    scan = band_folder(tmp_path / "scan", tissue())
    assert find_cubes(tmp_path) == [scan]
    np.testing.assert_allclose(Source(scan).open().data, tissue() / lamp(), rtol=1e-5)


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
        assert Source(folder) == Source(capture) and Source(folder).open().calibrated
