import pytest

from napari_mmlbp.spectra.bands import spectral_ranges


@pytest.mark.parametrize(
    ("wavelengths", "seams", "expected"),
    [
        ([500], (), [[0]]),
        ([520, 510, 500], (), [[2, 1, 0]]),
        ([1500, 1510, 500, 510, 520], (), [[2, 3, 4], [0, 1]]),
        ([500, 510, 1500], (), [[0, 1], [2]]),
        ([500, 501, 502, 590], (), [[0, 1, 2, 3]]),
        ([400, 550, 700, 900], (), [[0, 1, 2, 3]]),
        ([500, 500, 500, 650], (), [[0, 1, 2, 3]]),
        ([500, 520, 510, 530], (2,), [[0, 1], [2, 3]]),
        (None, (1,), [[0], [1, 2]]),
    ],
)
def test_ranges(wavelengths, seams, expected):
    assert [each.tolist() for each in spectral_ranges(wavelengths, seams, 3)] == expected
