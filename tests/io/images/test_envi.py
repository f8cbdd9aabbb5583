import numpy as np
import pytest
from formats.writers import ENVI_TYPES, envi, noise
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images import read_cube

VALUES = noise((3, 6, 8))


@pytest.mark.parametrize("dtype", ENVI_TYPES)
def test_every_type_in_big_endian_order(tmp_path, dtype):
    values = VALUES.astype(dtype)
    cube = read_cube(envi(tmp_path / "a", values, order=1))
    np.testing.assert_array_equal(np.asarray(cube.data), values, strict=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("wavelength = {500.5, 600, 700,}", [500.5, 600, 700]),
        ("Wavelength =\n{\n500.5\n,600\n; a remark\n,700\n}", [500.5, 600, 700]),
        ("wavelength = {500,5, 600,0, 700,0}", [500.5, 600, 700]),
        ("wavelength = {0.5, 0.6, 0.7}", [500, 600, 700]),
        ("wavelength = {2, 4, 5}\nwavelength units = µm", [2000, 4000, 5000]),
        ("wavelength = {2000, 2500, 4000}\nwavelength units = Wavenumber", [5000, 4000, 2500]),
        ("band names = {b1 (500 nm), b2 (600 nm), b3 (700 nm)}", [500, 600, 700]),
        ("wavelength = {500, 600}", None),
        ("wavelength = {1, 2, 3}", None),
        ("wavelength = {500, 600, 700}\nwavelength units = Index", None),
        ("wavelength = {500, nan, 700}", None),
    ],
)
def test_wavelength_lists(tmp_path, text, expected):
    cube = read_cube(envi(tmp_path / "a", VALUES, extra=text))
    if expected is None:
        assert cube.wavelengths is None and cube.assumptions
    else:
        assert cube.wavelengths.tolist() == expected


def test_masks_and_pixel_size_come_along(tmp_path):
    extra = "bbl = {1, 0, 1.0}\ndata ignore value = -9999\npixel size = {5e-7, 5e-7, units=Meters}"
    cube = read_cube(envi(tmp_path / "a", VALUES, extra=extra))
    assert (cube.bad_bands, cube.nodata, cube.pixel_size) == ((1,), -9999, 0.5)


def test_header_from_windows_and_opening_by_data_file(tmp_path):
    header = envi(
        tmp_path / "a", VALUES, extra="wavelength={2,3,4}\nwavelength units = µm", suffix=""
    )
    header.write_bytes(
        b"\xef\xbb\xbf" + header.read_text("utf-8").replace("\n", "\r\n").encode("latin-1")
    )
    assert read_cube(tmp_path / "a").wavelengths.tolist() == [2000, 3000, 4000]


def test_the_data_file_that_fits_wins(tmp_path):
    header = envi(tmp_path / "a", VALUES, suffix=".dat")
    (tmp_path / "a.raw").write_bytes(bytes(5000))
    np.testing.assert_array_equal(read_cube(header).data, VALUES)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("bands = 3", "bands = 2", "header describes 192"),
        ("bands = 3", "bands = 4", "cut short"),
        ("bands = 3", "bands = 999999999", "limit is 10,000"),
        ("lines = 6", "lines = 1999999", "cut short"),
        ("lines = 6", "lines = -6", "no whole number"),
        ("data type = 12", "data type = 1", "header describes 144"),
        ("data type = 12", "data type = 6", "data type 6"),
        ("interleave = bil", "interleave = bli", "not bsq, bil or bip"),
        ("interleave = bil", "", "not bsq, bil or bip"),
        ("}", "", "no closing"),
    ],
)
def test_a_header_that_does_not_fit_is_refused(tmp_path, old, new, cause):
    header = envi(tmp_path / "a", VALUES)
    header.write_text(header.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_cube(header)


@pytest.mark.parametrize(("gone", "left"), [("a.raw", "a.hdr"), ("a.hdr", "a.raw")])
def test_a_missing_companion_is_named(tmp_path, gone, left):
    envi(tmp_path / "a", VALUES)
    (tmp_path / gone).unlink()
    with pytest.raises(InputError, match=f"{left}.*{gone}.* missing"):
        read_cube(tmp_path / left)


def test_a_file_that_shrinks_while_open_is_refused(tmp_path):
    cube = read_cube(envi(tmp_path / "a", VALUES))
    (tmp_path / "a.raw").write_bytes(b"short")
    with pytest.raises(InputError, match="cut short"):
        cube.data[0]


KEYS = [
    "bands", "lines", "bbl", "wavelength", "interleave",
    "band names", "data type", "pixel size", "data ignore value", "header offset", "byte order",
    "wavelength units",
]  # fmt: skip
PIECES = st.sampled_from([*"{},;=\n .-e0123²", "nan", "inf", "1e999", "nm", "units=m", "9" * 30])


@settings(max_examples=300)
@given(
    st.dictionaries(st.sampled_from(KEYS), st.lists(PIECES, max_size=9).map("".join), max_size=3)
)
def test_any_header_is_read_or_refused_in_our_own_words(tmp_path_factory, changes):
    extra = "\n".join(f"{key} = {value}" for key, value in changes.items())
    header = envi(tmp_path_factory.getbasetemp() / "fuzzed", VALUES, extra=extra)
    try:
        cube = read_cube(header)
    except InputError as refusal:
        assert "fuzzed" in str(refusal) and refusal.__cause__ is None
    else:
        assert np.asarray(cube.data).shape == VALUES.shape
        assert cube.wavelengths is None or np.isfinite(cube.wavelengths).all()
