import os

import numpy as np
import pytest
from formats.writers import band_folder, envi, noise, ome_zarr, tiff
from PIL import Image

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io import listing
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.io.images.axes import Ambiguous
from napari_mmlbp.io.images.folders import find_cubes
from napari_mmlbp.io.images.grouping import find_reference

VALUES = noise((12, 20, 30), "u1")
COLOURS = Image.fromarray(noise((20, 30, 3), "u1"))


@pytest.mark.parametrize(
    ("name", "has_wavelengths"),
    [
        ("b{index}.png", False),
        ("2024_slide3_4um_{nm:g}nm.tif", True),
        ("{index}_{nm:.1f} nm.bmp", True),
        ("img_{nm:g}.png", True),
        ("{index:03}_{nm:g}.png", True),
        ("frame5{index:02}.png", False),
    ],
)
def test_band_order_and_wavelengths_from_names(tmp_path, name, has_wavelengths):
    folder = band_folder(tmp_path / "a", VALUES, name)
    for junk in (".DS_Store", "._b1.png", "Thumbs.db", "notes.txt"):
        (folder / junk).write_bytes(b"junk")
    COLOURS.save(folder / "preview.png")
    cube = read_cube(folder)
    np.testing.assert_array_equal(cube.data, VALUES)
    assert (cube.wavelengths is not None) == has_wavelengths
    assert find_cubes(tmp_path) == [folder]
    assert len(find_cubes(tmp_path, single_band_images=True)) == 13


def test_grey_bands_saved_as_rgb(tmp_path):
    folder = band_folder(tmp_path / "a", np.stack([VALUES] * 3, axis=-1))
    np.testing.assert_array_equal(read_cube(folder).data, VALUES)
    assert find_cubes(tmp_path) == [folder]


def test_a_damaged_band_refuses_the_cube(tmp_path):
    folder = band_folder(tmp_path / "a", VALUES)
    (folder / "scan7_530nm.png").write_bytes(b"")
    assert find_cubes(tmp_path) == [folder]
    with pytest.raises(InputError, match=r"530nm\.png: the file is empty"):
        read_cube(folder)


def test_bands_of_two_sizes_and_a_gap(tmp_path):
    folder = band_folder(tmp_path / "a", VALUES, "b{index}.png")
    Image.new("L", (9, 9)).save(folder / "b4.png")
    with pytest.raises(InputError, match=r"20 × 30 uint8, but b4\.png is 9 × 9"):
        read_cube(folder)
    (folder / "b4.png").unlink()
    assert "number 4" in read_cube(folder).assumptions[-1]


def test_specimens_once_each_in_natural_order(tmp_path):
    for name in (
        "case10",
        "case2",
        "WHITEREF_case2",
        "DARKREF_case2",
        "white_matter",
        "case2_dark",
    ):
        envi(tmp_path / name, VALUES)
    COLOURS.save(tmp_path / "case2.png")
    ome_zarr(tmp_path / "case3", VALUES)
    band_folder(tmp_path / "whiteref", VALUES)
    band_folder(tmp_path / "System Volume Information", VALUES)
    (tmp_path / "case4.raw").write_bytes(b"no header")
    found = [path.name for path in find_cubes(tmp_path)]
    assert found == ["case2.hdr", "case3.zarr", "case4.raw", "case10.hdr", "white_matter.hdr"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["WHITEREF_a", "WHITEREF_b", "b"], "WHITEREF_a"),
        (["WHITEREF_b", "b"], None),
        (["WHITEREF_b"], "WHITEREF_b"),
        (["whiteReference"], "whiteReference"),
        (["white", "dark"], "white"),
        (["white", "scan2"], "white"),
        (["../white_ref"], "white_ref"),
        (["white_ref_2024-05-01"], "white_ref_2024-05-01"),
        (["../WHITEREF_b"], None),
        (["white_matter"], None),
    ],
)
def test_which_reference_belongs_to_a_cube(tmp_path, names, expected):
    (folder := tmp_path / "capture").mkdir()
    for name in names:
        envi(folder / name, VALUES)
    found = find_reference(envi(folder / "a", VALUES), "white")
    assert (found and found.stem) == expected


def test_two_equal_references_are_a_question(tmp_path):
    for name in ("whiteref_1", "whiteref_2"):
        tiff(tmp_path / name, VALUES)
    with pytest.raises(Ambiguous, match=r"--white .*whiteref_1"):
        find_reference(tiff(tmp_path / "a", VALUES), "white")


def test_a_folder_of_tiles_is_not_listed_for_each_tile(tmp_path, monkeypatch):
    (folder := tmp_path / "tiles").mkdir()
    for number in range(100):
        COLOURS.save(folder / f"{number}.png")
    for each in (tmp_path, folder):
        os.utime(each, (0, 0))
    scans, scandir = [], os.scandir
    monkeypatch.setattr(listing.os, "scandir", lambda path: scans.append(path) or scandir(path))
    assert [find_reference(path, "white") for path in find_cubes(folder)] == [None] * 100
    assert len(scans) < 10


def test_a_mask_among_wavelengths_is_no_band(tmp_path):
    folder = band_folder(tmp_path / "a", VALUES)
    Image.fromarray(VALUES[0]).save(folder / "mask.png")
    cube = read_cube(folder)
    assert len(cube.wavelengths) == 12
    assert cube.assumptions == ("Not taken as bands: mask.png.",)


@pytest.mark.parametrize(
    "others", [["scan7_510nm - Copy.png"], [f"scan8_{nm}nm.png" for nm in range(500, 620, 10)]]
)
def test_two_files_of_one_wavelength_are_not_stacked(tmp_path, others):
    folder = band_folder(tmp_path / "a", VALUES)
    for name in others:
        Image.fromarray(VALUES[0]).save(folder / name)
    with pytest.raises(InputError, match="have the same wavelength"):
        read_cube(folder)


def test_a_decimal_comma_in_a_name(tmp_path):
    folder = band_folder(tmp_path / "a", VALUES[:2], "{nm:g},5nm.png")
    assert read_cube(folder).wavelengths.tolist() == [500.5, 510.5]
