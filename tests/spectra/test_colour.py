import warnings
from dataclasses import replace

import numpy as np
import pytest
from formats.writers import noise

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.io.lazy import Computed
from napari_mmlbp.spectra.colour import VISIBLE, _observer, band_limits, colour_view


@pytest.fixture(scope="module")
def colour():
    with warnings.catch_warnings(), np.printoptions():
        warnings.simplefilter("ignore")
        import colour
    return colour


def test_the_table_is_colour_sciences(colour):
    eye = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"][VISIBLE]
    rgb = colour.RGB_COLOURSPACES["sRGB"].matrix_XYZ_to_RGB @ eye.T
    rgb *= colour.SDS_ILLUMINANTS["D65"][VISIBLE]
    np.testing.assert_allclose(_observer(), rgb / rgb.sum(axis=1, keepdims=True), atol=1e-7)


def test_colour_checker_patches_get_their_colours(colour):
    patches = list(colour.SDS_COLOURCHECKERS["BabelColor Average"].values())
    wavelengths = patches[0].wavelengths[::-1]
    spectra = np.array([patch[wavelengths] for patch in patches]).T
    view = colour_view(Cube(spectra[:, None], wavelengths, calibrated=True))
    daylight = colour.SDS_ILLUMINANTS["D65"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        xyz = [colour.sd_to_XYZ(patch, illuminant=daylight) / 100 for patch in patches]
    assert view.name == "true colour"
    np.testing.assert_allclose(view[0], np.clip(colour.XYZ_to_sRGB(xyz), 0, 1) * 255, atol=4)


def test_real_tissue_looks_alike_without_its_blue_bands(shared):
    cube = read_cube(shared / "data/bladder/bladder.ome.tif")
    narrow = replace(cube, data=cube.data[12:28], wavelengths=cube.wavelengths[12:28])
    full, estimated = (np.asarray(colour_view(each), float) for each in (cube, narrow))
    assert full[400:440, 780:820].min(axis=2).mean() > 245  # glass
    assert np.abs(full - estimated).mean() < 2


@pytest.mark.parametrize(
    ("bands", "wavelengths", "name"),
    [(4, None, "false colour"), (3, [900, 1200, 1500], "false colour"), (1, [550], "grey")],
)
def test_other_cubes_are_named_for_what_they_are(bands, wavelengths, name):
    view = colour_view(Cube(noise((bands, 20, 30)), wavelengths))
    assert (view.name, view[:].shape, view[:].min(), view[:].max()) == (name, (20, 30, 3), 0, 255)
    np.testing.assert_array_equal(view[3:9:2, 5, 1], view[:][3:9:2, 5, 1])


def test_limits_pass_over_missing_and_constant_values():
    values = np.float32([np.linspace(0, 1000, 1001), [7] * 1001, [np.nan] * 1001, [-3] * 1001])
    values[0, 500] = -9999
    limits = band_limits(Cube(values[:, None], nodata=-9999))
    np.testing.assert_allclose(limits[0], [2, 998], atol=0.1)
    assert np.all(limits[:, 0] < limits[:, 1])


def test_a_window_of_a_huge_cube_reads_little():
    read = []

    def compute(*where):
        read.append(np.prod([len(each) for each in where]))
        return np.ones([len(each) for each in where], "u2")

    huge = Computed(np.broadcast_to(0, (16, 20000, 20000)), 16, "u2", compute)
    assert colour_view(Cube(huge, np.arange(500, 660, 10)))[:64, :64].min() == 255
    assert sum(read) < 16 * 20000**2 / 1000
