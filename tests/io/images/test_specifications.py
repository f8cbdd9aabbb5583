"""What the formats' specifications say that a file means, beyond its stored values."""

import struct

import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.io
import tifffile
import zarr
from formats.writers import envi, hdf5, noise, ome_zarr, tiff
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.io.images.conversions import stretched
from napari_mmlbp.io.images.folders import scan_folder
from napari_mmlbp.spectra.facts import in_words, survey_pixels

VALUES = noise((4, 40, 60))
NM = [500, 510, 520, 530]
same = np.testing.assert_array_equal


def gdal(path, values, nodata=None, options=None, **per_band):
    items = "".join(
        f'<Item name="{name}" sample="{band}">{value}</Item>'
        for name, listed in per_band.items()
        for band, value in enumerate(listed)
    )
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", True)]
    tags += [(42113, "s", 0, nodata, True)] * bool(nodata)
    return tiff(path, values, planarconfig="separate", extratags=tags, **options or {})


@pytest.mark.parametrize("name", ["a.hdr", "a.tif.hdr"])
def test_a_tiff_and_its_envi_header_are_one_cube(tmp_path, name):
    header = envi(
        tmp_path / "a", VALUES, extra=f"file type = TIFF\nwavelength = {{{str(NM)[1:-1]}}}"
    )
    (tmp_path / "a.raw").unlink()
    header, pixels = header.rename(tmp_path / name), tiff(tmp_path / "a", VALUES)
    for path in (header, pixels):
        same(read_cube(path).data, VALUES)
        same(read_cube(path).wavelengths, NM)
    assert len(scan_folder(tmp_path).specimens) == 1
    assert ImageRef(header).fingerprint() == ImageRef(pixels).fingerprint()
    tiff(tmp_path / "a", VALUES[:, :30])
    with pytest.raises(InputError, match="describes 4 × 40 × 60"):
        read_cube(pixels)


def test_a_tiff_beside_a_raw_cube_of_its_name_is_not_that_cube(tmp_path):
    header, other = envi(tmp_path / "a", VALUES), tiff(tmp_path / "a", VALUES + 1)
    same(read_cube(header).data, VALUES)
    same(read_cube(other).data, VALUES + 1)


def test_a_comment_after_a_list(tmp_path):
    header = envi(tmp_path / "a", VALUES, extra="wavelength = {500, 510,\n520, 530} ; in nm")
    same(read_cube(header).wavelengths, NM)


@pytest.mark.parametrize("interleave", ["bil", "bip", "bsq"])
def test_the_data_files_ending_gives_a_missing_interleave(tmp_path, interleave):
    header = envi(tmp_path / "a", VALUES, interleave, suffix=f".{interleave}")
    header.write_text(header.read_text().replace(f"interleave = {interleave}\n", ""))
    same(read_cube(header).data, VALUES)


def netcdf(path, values, **attributes):
    with h5py.File(hdf5(path, values), "r+") as file:
        file["scan/cube"].attrs.update(attributes)
    return path.with_suffix(".h5")


def test_gains_and_offsets_reach_the_values_and_spare_no_data(tmp_path):
    gains, offsets = np.array([1, 2, 4, 0.5]), np.array([-32768, 0, 3, 1])
    scaled = np.where(VALUES == 7, np.nan, VALUES * gains[:, None, None] + offsets[:, None, None])
    extra = (
        "data gain values = {1, 2, 4, 0.5}\ndata offset values = {-32768, 0, 3, 1}\n"
        "reflectance scale factor = 8\ndata ignore value = 7"
    )
    same(read_cube(envi(tmp_path / "a", VALUES, extra=extra)).data, scaled / 8)
    same(read_cube(gdal(tmp_path / "b", VALUES, "7", SCALE=gains, OFFSET=offsets)).data, scaled)
    path = netcdf(tmp_path / "c", VALUES, scale_factor=4.0, add_offset=3.0, _FillValue=7)
    same(read_cube(path).data[2], scaled[2])


@pytest.mark.parametrize("text", ["-3.4028234663852886e+38", "-3.4028235e+38"])
def test_the_least_float_as_no_data(tmp_path, text):
    cube = read_cube(gdal(tmp_path / "a", VALUES.astype("f4"), text))
    assert cube.nodata == float(np.finfo("f4").min)


def test_gdals_central_wavelengths(tmp_path):
    same(
        read_cube(
            gdal(tmp_path / "a", VALUES, CENTRAL_WAVELENGTH_UM=np.divide(NM, 1000))
        ).wavelengths,
        NM,
    )


@pytest.mark.parametrize(("nodata", "filled"), [(None, 0), ("7", 7)])
def test_gdals_sparse_files(tmp_path, nodata, filled):
    tile = VALUES[0, :32, :32]
    options = {"shape": (2, 32, 32), "dtype": "u2", "tile": (32, 32), "compression": "zlib"}
    cube = read_cube(gdal(tmp_path / "a", iter([tile, None]), nodata, options))
    same(cube.data, [tile, np.full_like(tile, filled)])


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_white_is_zero(tmp_path, dtype):
    path = tiff(tmp_path / "a", VALUES[0].astype(dtype), photometric="miniswhite")
    same(read_cube(path).data[0], np.iinfo(dtype).max - VALUES[0])


def test_a_smaller_grey_image_in_an_ome_tiff_is_a_specimen_too(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as writer:
        writer.write(VALUES[0], metadata={"Name": "Pos1"})
        writer.write(VALUES[1, :30], metadata={"Name": "Pos2"})
    assert [image.variable for image in ImageRef(path).each_image()] == ["Pos1", "Pos2"]
    for variable in ("Pos2", "2"):
        same(read_cube(path, variable=variable).data[0], VALUES[1, :30])


def test_wavelengths_of_a_modulo_annotation(tmp_path):
    path = tiff(tmp_path / "a", VALUES, ome=True, metadata={"axes": "EYX"})
    xml = tifffile.tiffcomment(path)
    assert 'Start="0" End="3"' in xml
    tifffile.tiffcomment(
        path, xml.replace('Start="0" End="3"', 'Start="500" Step="10" End="530" Unit="nm"')
    )
    same(read_cube(path).wavelengths, NM)


def test_pages_name_their_bands(tmp_path):
    names = "DAPI", "CD3", "CD8", "PanCK"
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        for name, band in zip(names, VALUES, strict=True):
            writer.write(band, metadata=None, extratags=[(285, "s", 0, name, True)])
    assert read_cube(path).band_names == names


def test_nexus_names_its_signal_and_axes(tmp_path):
    with h5py.File(path := tmp_path / "a.nxs", "w") as file:
        group = file.create_group("entry/data")
        group.attrs.update(signal="counts", axes=["x", "y", "wavelength"])
        group["counts"], group["errors"] = VALUES.T, VALUES.T + 1
    same(read_cube(path).data, VALUES)


def test_netcdfs_dimension_scales_name_the_axes(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["T"] = stored = VALUES.transpose(0, 2, 1)
        for axis, name in enumerate(["band", "x", "y"]):
            file[name] = np.arange(stored.shape[axis])
            file[name].make_scale(name)
            file["T"].dims[axis].attach_scale(file[name])
    same(read_cube(path).data, VALUES)


def test_plugin_compression(tmp_path):
    same(read_cube(hdf5(tmp_path / "a", VALUES, **hdf5plugin.Blosc())).data, VALUES)


@pytest.mark.parametrize("target", ["/scan", "/scan/cube"])
def test_external_links_are_followed_and_watched(tmp_path, target):
    data = hdf5(tmp_path / "data", VALUES)
    with h5py.File(path := tmp_path / "master.h5", "w") as file:
        file["linked"] = h5py.ExternalLink(data.name, target)
    same(read_cube(path, axes="CYX").data, VALUES)
    before = ImageRef(path).fingerprint()
    hdf5(tmp_path / "other", VALUES + 1).replace(data)
    assert ImageRef(path).fingerprint() != before
    data.unlink()
    with pytest.raises(InputError, match=r"data\.h5, which is missing"):
        read_cube(path)


def test_a_cube_beside_a_matlab_string(tmp_path):
    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    scipy.io.savemat(path := tmp_path / "a.mat", {"cube": VALUES, "wl": NM})
    stored, opaque_class = path.read_bytes(), element(6, struct.pack("<II", 17, 0))
    names = b"".join(element(1, name) for name in (b"title", b"MCOS", b"string"))
    path.write_bytes(stored[:128] + element(14, opaque_class + names) + stored[128:])
    same(read_cube(path).data, VALUES)


def test_the_ome_xml_of_a_bioformats2raw_store(tmp_path):
    zarr.open_group(store := tmp_path / "a.zarr", mode="w").create_group("OME")
    ome_zarr(store / "0", VALUES).rename(store / "0")
    channels = "".join(f'<Channel Name="CD{n}" EmissionWavelength="{600 + n}"/>' for n in range(4))
    (store / "OME/METADATA.ome.xml").write_text(
        f"<OME><Image><Pixels>{channels}</Pixels></Image></OME>"
    )
    for path in (store, store / "0"):
        assert read_cube(path).band_names == ("CD0", "CD1", "CD2", "CD3")
        same(read_cube(path).wavelengths, [600, 601, 602, 603])


def sized(path, values, width, height):
    return envi(path, values, extra=f"pixel size = {{{width}, {height}, units=micrometers}}")


@pytest.mark.parametrize(
    ("sides", "shape"), [((1, 1.025), (40, 60)), ((1, 2), (80, 60)), ((1.5, 1), (40, 90))]
)
def test_oblong_pixels_become_square(tmp_path, sides, shape):
    cube = read_cube(sized(tmp_path / "a", VALUES, *sides))
    assert (cube.pixel_size, cube.data.shape[1:], cube.data.dtype) == (1, shape, VALUES.dtype)


@given(down=st.floats(1, 5), across=st.floats(1, 5), rows=st.slices(40))
def test_resampling_is_scipys(down, across, rows):
    cube = stretched(Cube(VALUES.astype("f4")), (down, across))
    zoom = np.divide(cube.data.shape, VALUES.shape)
    expected = ndimage.zoom(VALUES.astype(float), zoom, order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(cube.data[:, rows], expected[:, rows], atol=1e-3)


def test_a_reference_without_a_pixel_size_is_resampled_with_its_cube(tmp_path):
    envi(tmp_path / "WHITEREF_a", 2 * VALUES.astype("f4"), extra="")
    cube = ImageRef(sized(tmp_path / "a", VALUES.astype("f4"), 1, 2)).open()
    np.testing.assert_allclose(cube.data, np.full((4, 80, 60), 0.5), rtol=1e-5)


def test_a_dead_band_is_named_and_spoils_no_pixel():
    values = VALUES.astype("f4")
    values[1], values[2], values[3, 0, :6] = np.nan, 0, np.nan
    words = dict(in_words(cube := Cube(values, NM), *survey_pixels(cube)))
    assert (words["Dead bands"], words["Unusable"]) == ("510 nm, 520 nm", "6 pixels (0.25 %)")
