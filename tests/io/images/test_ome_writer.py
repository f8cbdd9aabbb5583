import numpy as np
import ome_types
import pytest
from formats.writers import noise

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.io.images import ome_writer, read_cube

FIELDS = ("pixel_size", "band_names", "rgb", "calibrated", "bad_bands", "nodata", "seams")
CUBES = [
    Cube(noise((3, 20, 30), "u1"), rgb=True, pixel_size=0.499),
    Cube(noise((3, 20, 3), "u1")),
    Cube(noise((1, 20, 30), "f4"), band_names=("<contrast> & µ",)),
    Cube(noise((1, 20, 30)), [550.0]),
    Cube(
        noise((4, 600, 30), "i2"), [500.1, 510, 1200, 1300], bad_bands=(1,), nodata=-1, seams=(2,)
    ),
    Cube(noise((3, 30, 600), "f4"), rgb=True, calibrated=True),
]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("cube", CUBES)
def test_everything_comes_back(tmp_path, monkeypatch, cube, streamed):
    if streamed:
        monkeypatch.setattr(ome_writer, "_AT_ONCE_BYTES", 1)
    ome_writer.write_ome_tiff(tmp_path / "a.ome.tif", cube)
    back = read_cube(tmp_path / "a.ome.tif")
    np.testing.assert_array_equal(np.asarray(back.data), cube.data, strict=True)
    np.testing.assert_array_equal(back.wavelengths, cube.wavelengths)
    assert [getattr(back, name) for name in FIELDS] == [getattr(cube, name) for name in FIELDS]


def test_another_reader_sees_the_wavelengths(tmp_path):
    ome_writer.write_ome_tiff(tmp_path / "a.ome.tif", CUBES[4])
    channel = ome_types.from_tiff(tmp_path / "a.ome.tif").images[0].pixels.channels[0]
    assert (channel.name, channel.emission_wavelength) == ("500.1 nm", 500.1)
