import imagecodecs
import numpy as np
import pytest
from formats.writers import noise
from PIL import Image, ImageOps

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images import read_cube

COLOURS = noise((20, 30, 3), "u1")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_exif_orientation_turns_only_the_pictures_of_format_1(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(COLOURS).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as image:
        stored, upright = np.asarray(image), np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(read_cube(tmp_path / name).data, np.moveaxis(stored, -1, 0))
    turned = ImageRef(tmp_path / name, format1=True).open()
    np.testing.assert_array_equal(turned.data, np.moveaxis(upright, -1, 0))


@pytest.mark.parametrize("bands", [1, 3])
def test_sixteen_bits_survive(tmp_path, bands):
    values = noise((20, 30, bands)) * 251
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    np.testing.assert_array_equal(read_cube(tmp_path / "a.png").data, np.moveaxis(values, -1, 0))


def test_transparent_black_is_glass(tmp_path):
    Image.fromarray(np.uint8([[[0, 0, 0, 0], [10, 20, 30, 255], [0, 0, 255, 51]]])).save(
        tmp_path / "a.png"
    )
    assert read_cube(tmp_path / "a.png").data[:, 0].T.tolist() == [
        [255] * 3,
        [10, 20, 30],
        [204, 204, 255],
    ]


def test_cmyk_and_a_wrong_ending(tmp_path):
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(tmp_path / "a.tif", format="JPEG")
    assert read_cube(tmp_path / "a.tif").data[:, 0, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.bmp"])
def test_cut_short_is_refused_at_once_and_a_trailer_is_not(tmp_path, name):
    Image.fromarray(COLOURS).save(path := tmp_path / name)
    whole = path.read_bytes()
    path.write_bytes(whole + b"camera notes")
    assert read_cube(path).data.shape == (3, 20, 30)
    path.write_bytes(whole[:-100])
    with pytest.raises(InputError, match=name):
        read_cube(path)
