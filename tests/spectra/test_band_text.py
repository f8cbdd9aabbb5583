import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.spectra.bands import describe_bands, parse_bands

CUBE = Cube(np.zeros((7, 1, 1)), [900, 530.123456, 520, 510, 499.9999999, 490, 1500])
UNNAMED = Cube(np.zeros((7, 1, 1)))


@pytest.mark.parametrize(
    "text",
    [
        "500-520, 900",
        " 500 – 520 nm; 900nm ",
        "520 to 500 900",
        "500,510,520,900",
        "495.5\u2212525\u00a0NM, 902",
        "\uff15\uff10\uff10..520, 800-1000,",
    ],
)
def test_as_people_type_it(text):
    assert parse_bands(CUBE, text) == [0, 2, 3, 4]


def test_presets_and_band_numbers():
    assert parse_bands(CUBE, "Infrared, 490") == [0, 5, 6]
    assert parse_bands(CUBE, "visible") == [1, 2, 3, 4, 5]
    assert parse_bands(UNNAMED, "1, 5-7") == [0, 4, 5, 6]


@given(st.sampled_from([CUBE, UNNAMED]), st.sets(st.integers(0, 6), min_size=1))
def test_a_description_reads_back(cube, bands):
    assert parse_bands(cube, describe_bands(cube, bands)) == sorted(bands)


@pytest.mark.parametrize(
    ("cube", "text", "cause"),
    [
        (CUBE, "600-700", "no band at '600-700'. Its bands run from 490 to 1500 nm"),
        (CUBE, "520,5", "no band at '5'"),
        (CUBE, "green", "neither a number nor a range"),
        (CUBE, "500-", "neither a number nor a range"),
        (CUBE, " ", "at least one band"),
        (UNNAMED, "0", "band numbers from 1 to 7"),
        (UNNAMED, "visible", "no wavelengths"),
    ],
)
def test_refusals(cube, text, cause):
    with pytest.raises(InputError, match=cause):
        parse_bands(cube, text)
