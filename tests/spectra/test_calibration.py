import numpy as np
import pytest
from formats.writers import noise

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.spectra.calibration import calibrate
from napari_mmlbp.spectra.facts import survey_pixels

RAW = noise((3, 8, 10))


def test_worked_by_hand():
    raw, white, dark = (
        Cube(np.uint16([[row]]), nodata=999)
        for row in ([60, 5, 50, 50, 999], [110, 106, 10, 9, 110], [10, 6, 10, 10, 10])
    )
    cube = calibrate(raw, white, dark)
    np.testing.assert_allclose(cube.data[0, 0], [0.5, -0.01, np.nan, np.nan, np.nan])
    assert (cube.calibrated, cube.data.dtype, survey_pixels(cube).unusable) == (True, np.float32, 3)


@pytest.mark.parametrize("lines", [1, 5, 8, 20])
def test_frames_and_line_scans(lines):
    white, dark = noise((3, lines, 10), seed=1) + 900, noise((3, lines, 10), seed=2)
    top, low = (r * 1.0 if lines == 8 else r.mean(axis=1, keepdims=True) for r in (white, dark))
    expected = (RAW - low) / (top - low)
    cube = calibrate(Cube(RAW, levels=(RAW[:, ::3, ::3],)), Cube(white), Cube(dark))
    np.testing.assert_allclose(cube.data[[2, 0], 1::2, 3:], expected[[2, 0], 1::2, 3:], atol=1e-6)
    np.testing.assert_allclose(cube.levels[0], expected[:, ::3, ::3], atol=1e-6)


def test_bare_glass_with_a_speck_of_dust():
    raw = RAW.copy()
    raw[:, :3, :3] = np.array([400, 500, 800])[:, None, None]
    raw[:, 1, 1] = 0
    cube = calibrate(Cube(raw), Box(0, 0, 3, 3))
    np.testing.assert_allclose(cube.data[:, 5, 5], RAW[:, 5, 5] / [400, 500, 800], rtol=1e-6)
    with pytest.raises(InputError, match="does not lie inside"):
        calibrate(Cube(raw), Box(6, 0, 3, 3))


def test_a_reference_that_does_not_fit():
    with pytest.raises(InputError, match=r"3 × 8 × 10.*white reference.*3 × 8 × 9"):
        calibrate(Cube(RAW), Cube(RAW[:, :, :9]))
    with pytest.raises(InputError, match=r"band 3 is 700 nm.*650 nm"):
        calibrate(Cube(RAW, [500, 600, 700]), Cube(RAW, [500, 600, 650]))
