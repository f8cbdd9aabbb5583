import numpy as np
import pytest
import tifffile
from formats.writers import noise, ome_tiff, tiff
from PIL import Image

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images import read_cube, tiff_pixels
from napari_mmlbp.io.images.axes import Ambiguous
from napari_mmlbp.io.images.folders import find_cubes

VALUES = noise()
COLOURS = noise((60, 80, 3), "u1")


def test_each_strip_is_decoded_once_for_all_tiles(tmp_path, monkeypatch):
    data = read_cube(ome_tiff(tmp_path / "a", VALUES, rowsperstrip=35, compression="zlib")).data
    decoded, decode = [], tiff_pixels._Segments._segment_at
    monkeypatch.setattr(
        tiff_pixels._Segments, "_segment_at", lambda *given: decoded.append(1) or decode(*given)
    )
    for y in range(0, 70, 10):
        for x in range(0, 90, 10):
            data[:, y : y + 10, x : x + 10]
    assert (data.chunks, len(decoded)) == ((1, 35, 90), 10)


def test_pyramid(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(VALUES, subifds=1, tile=(32, 32), metadata={"axes": "CYX"})
        writer.write(VALUES[:, ::2, ::2], subfiletype=1, tile=(32, 32))
    (level,) = read_cube(tmp_path / "a.ome.tif").levels
    np.testing.assert_array_equal(level, VALUES[:, ::2, ::2])


def test_qptiff_pyramid_behind_a_thumbnail(tmp_path):
    values = noise((2, 2100, 64), "u1")

    def page(kind, name=""):
        text = f"<ImageType>{kind}</ImageType><Name>{name}</Name>"
        root = "PerkinElmer-QPI-ImageDescription"
        xml = f'<?xml version="1.0" encoding="utf-16"?><{root}>{text}</{root}>'
        return {"description": xml, "software": "PerkinElmer-QPI", "metadata": None}

    with tifffile.TiffWriter(tmp_path / "a.qptiff") as writer:
        size = {"resolution": (20000, 20000), "resolutionunit": "centimeter", "tile": (64, 64)}
        for band, name in zip(values, ("DAPI", "FITC"), strict=True):
            writer.write(band, **size, **page("FullResolution", name))
        writer.write(COLOURS, **page("Thumbnail"))
        for band in values:
            writer.write(band[::2, ::2], tile=(64, 64), **page("ReducedResolution"))
        writer.write(COLOURS, **page("Label"))
    cube = read_cube(tmp_path / "a.qptiff")
    assert (cube.band_names, cube.pixel_size) == (("DAPI", "FITC"), 0.5)
    np.testing.assert_array_equal(cube.levels[0], values[:, ::2, ::2])


def test_svs_pyramid_in_jpeg_tiles(tmp_path):
    slide = np.tile(COLOURS, (4, 4, 1))
    options = {"description": "Aperio Image Library\n|MPP = 0.2520", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.svs") as writer:
        writer.write(slide, tile=(64, 64), compression="jpeg", **options)
        writer.write(COLOURS[:30, :40], **options)
        writer.write(slide[::4, ::4], tile=(64, 64), compression="jpeg", **options)
    cube = read_cube(tmp_path / "a.svs")
    assert (cube.rgb, cube.pixel_size, cube.levels[0].shape) == (True, 0.252, (3, 60, 80))
    np.testing.assert_array_equal(
        np.moveaxis(cube.data[:], 0, -1), tifffile.imread(tmp_path / "a.svs")
    )


def test_bands_last_saved_with_defaults_asks(tmp_path):
    path = tiff(tmp_path / "a", VALUES.transpose(1, 2, 0), compression="zlib")
    with pytest.raises(Ambiguous, match=r"--axes YXC \(5 bands of 70 × 90\)"):
        read_cube(path)
    np.testing.assert_array_equal(read_cube(path, axes="yxc").data, VALUES)


def test_an_answer_does_not_overrule_a_file_that_says(tmp_path):
    cube = read_cube(ome_tiff(tmp_path / "a", VALUES), axes="YXC", plane=3, variable="x")
    np.testing.assert_array_equal(cube.data, VALUES)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_focal_planes_are_not_bands(tmp_path, compression):
    stack = noise((4, 2, 20, 30))
    path = tiff(tmp_path / "a", stack, ome=True, metadata={"axes": "ZCYX"}, compression=compression)
    with pytest.raises(Ambiguous, match=r"(?s)4 focal planes.*--plane 1"):
        read_cube(path)
    np.testing.assert_array_equal(read_cube(path, plane=3).data, stack[2])


def test_imagej_slices_labelled_with_wavelengths(tmp_path):
    labels = [f"{nm} nm" for nm in range(500, 550, 10)]
    metadata = {"axes": "ZYX", "Labels": labels, "unit": "\\u00B5m"}
    cube = read_cube(
        tiff(tmp_path / "a", VALUES, imagej=True, metadata=metadata, resolution=(4, 4))
    )
    assert (cube.wavelengths.tolist(), cube.pixel_size) == ([500, 510, 520, 530, 540], 0.25)


@pytest.mark.parametrize(
    ("per_inch", "size"), [(72, None), (300, None), (1200, None), (50800, 0.5)]
)
def test_print_resolutions_are_no_pixel_size(tmp_path, per_inch, size):
    path = tiff(tmp_path / "a", VALUES, resolution=(per_inch, per_inch), resolutionunit="inch")
    assert read_cube(path).pixel_size == size


def test_several_images_in_one_file(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(VALUES, metadata={"axes": "CYX", "PhysicalSizeX": 1, "PhysicalSizeY": 1})
        writer.write(VALUES + 1, metadata={"axes": "CYX", "PhysicalSizeX": 2, "PhysicalSizeY": 2})
    with pytest.raises(Ambiguous, match="--variable 2"):
        read_cube(tmp_path / "a.ome.tif")
    second = read_cube(tmp_path / "a.ome.tif", variable="2")
    assert second.pixel_size == 2
    np.testing.assert_array_equal(second.data, VALUES + 1)


def test_alpha_is_no_band_but_a_fourth_band_is(tmp_path):
    rgba = np.dstack([COLOURS, np.full((60, 80), 255, "u1")])
    rgba[0, 0] = 0
    cube = read_cube(tiff(tmp_path / "a", rgba, photometric="rgb"))
    assert (cube.rgb, cube.data[:, 0, 0].tolist()) == (True, [255, 255, 255])
    assert read_cube(tiff(tmp_path / "b", noise((60, 80, 4)), photometric="rgb")).bands == 4


def test_palette_picture(tmp_path):
    table = noise((3, 256), "u2") * 257
    cube = read_cube(tiff(tmp_path / "a", COLOURS[..., 0], photometric="palette", colormap=table))
    np.testing.assert_array_equal(cube.data, table[:, COLOURS[..., 0]] // 257)


def test_a_damaged_tile_is_refused_and_its_neighbours_are_not(tmp_path):
    path = ome_tiff(tmp_path / "a", VALUES, tile=(32, 32), compression="zlib")
    with tifffile.TiffFile(path) as file:
        offset = file.pages[2].dataoffsets[4]
    with path.open("r+b") as file:
        file.seek(offset + 200)
        file.write(bytes(40))
    data = read_cube(path).data
    np.testing.assert_array_equal(data[:, :32], VALUES[:, :32])
    with pytest.raises(
        InputError, match=r"a\.ome\.tif: the pixels at row 32, column 32 are damaged"
    ):
        data[:, 40:50, 40:50]


def test_a_tile_that_only_some_bands_lack_is_not_zeros(tmp_path):
    tiles = iter([VALUES[0, :32, :32], None])
    path = tiff(
        tmp_path / "a", tiles, shape=(2, 32, 32), dtype="u2", tile=(32, 32), compression="zlib"
    )
    with pytest.raises(InputError, match="missing"):
        np.asarray(read_cube(path).data)


def test_multi_file_ome_tiff_and_its_missing_companion(tmp_path):
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="c{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(3)
    )
    for c in range(3):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{c}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" '
            f'Type="uint16" SizeX="90" SizeY="70" SizeC="3" SizeZ="1" SizeT="1">{planes}</Pixels>'
            "</Image></OME>"
        )
        tifffile.imwrite(tmp_path / f"c{c}.ome.tif", VALUES[c], description=xml, metadata=None)
    np.testing.assert_array_equal(read_cube(tmp_path / "c1.ome.tif").data, VALUES[:3])
    assert find_cubes(tmp_path) == [tmp_path / "c0.ome.tif"]
    (tmp_path / "c2.ome.tif").unlink()
    with pytest.raises(InputError, match=r"c0\.ome\.tif.*companion"):
        read_cube(tmp_path / "c0.ome.tif")


def test_a_lost_bit_depth_is_not_read_as_one_bit(tmp_path):
    path = ome_tiff(tmp_path / "a", VALUES, compression="lzw")
    with tifffile.TiffFile(path) as file:
        offset = file.pages.first.tags["BitsPerSample"].offset
    with path.open("r+b") as file:
        file.seek(offset + 1)
        file.write(b"\x39")
    with pytest.raises(InputError, match="no bit depth"):
        read_cube(path)


def test_the_opacity_of_a_grey_picture_is_no_band(tmp_path):
    grey = noise((20, 30), "u1")
    Image.fromarray(grey).convert("LA").save(tmp_path / "a.tif")
    np.testing.assert_array_equal(read_cube(tmp_path / "a.tif").data, grey[None])


def test_pages_that_are_encoded_unalike_are_one_cube(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for band, values in enumerate(VALUES):
            writer.write(values, metadata=None, compression="zlib" if band % 2 else None)
    np.testing.assert_array_equal(read_cube(tmp_path / "a.tif").data, VALUES)


def test_one_emission_wavelength_for_all_bands_gives_way_to_their_names(tmp_path):
    channels = {"EmissionWavelength": [600.0] * 5, "Name": [f"4{k}0 nm" for k in range(5)]}
    path = tiff(tmp_path / "a", VALUES, ome=True, metadata={"axes": "CYX", "Channel": channels})
    assert read_cube(path).wavelengths.tolist() == [400, 410, 420, 430, 440]
