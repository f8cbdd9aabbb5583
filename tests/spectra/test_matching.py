import numpy as np
import pytest

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.spectra.bands import BandLayout, match_bands, same_bands


def nm(*wavelengths):
    return BandLayout(len(wavelengths), wavelengths)


def stains(*names):
    return BandLayout(len(names), None, names)


@pytest.mark.parametrize(
    ("wanted", "found", "expected"),
    [
        (nm(500, 510, 520), nm(521, 509, 400, 500), [3, 1, 0]),
        (nm(500, 510, 520), nm(500, 515, 520), [0, None, 2]),
        (nm(500, 700, 700, 900), nm(900, 700, 700, 500), [3, 1, 2, 0]),
        (nm(700, 700), nm(700), [0, None]),
        (stains("DAPI", "CD3"), stains("cd3", "FITC", "dapi"), [2, 0]),
        (stains("DAPI", "CD3"), stains("CD8", "DAPI"), [1, None]),
        (nm(500, 600), BandLayout(2), [0, 1]),
        (BandLayout(2), BandLayout(3), [None, None]),
    ],
)
def test_bands_match_by_wavelength_then_stain_then_position(wanted, found, expected):
    assert match_bands(wanted, found) == expected


@pytest.mark.parametrize("seed", range(5))
def test_a_shuffle_with_a_little_drift_is_undone(seed):
    chance, wavelengths = np.random.default_rng(seed), np.arange(400, 800, 10.0)
    order = chance.permutation(40)
    found = nm(*(wavelengths + chance.uniform(-3, 3, 40))[order])
    assert match_bands(nm(*wavelengths), found) == np.argsort(order).tolist()


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ({"wavelengths": [500, 510]}, {"wavelengths": [500.9, 510]}, True),
        ({"wavelengths": [500, 510]}, {"wavelengths": [501.1, 510]}, False),
        ({"wavelengths": [500, 510]}, {"wavelengths": [510, 500]}, False),
        ({"wavelengths": [500, 510]}, {}, False),
        ({}, {}, True),
        ({}, {"calibrated": True}, False),
        ({"band_names": ("DAPI", "CD3")}, {"band_names": ("dapi", "CD-3")}, True),
        ({"band_names": ("DAPI", "CD3")}, {"band_names": ("CD3", "DAPI")}, False),
        ({"band_names": ("DAPI", "CD3")}, {"band_names": ("DAPI", "CD8")}, False),
    ],
)
def test_cubes_have_the_same_bands_only_index_for_index(ours, theirs, expected):
    pixels = np.zeros((2, 4, 4))
    assert same_bands(Cube(pixels, **ours), Cube(pixels, **theirs)) is expected
