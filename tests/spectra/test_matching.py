import numpy as np
import pytest

from napari_mmlbp.spectra.bands import BandLayout, match_bands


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
