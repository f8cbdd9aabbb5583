"""Every file in a folder is a specimen, or is named with its reason."""

import numpy as np
import pytest
import tifffile
import zarr
from formats.writers import band_folder, envi, noise, ome_zarr
from PIL import Image

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.io.images.axes import Ambiguous
from napari_mmlbp.io.images.folders import scan_folder

COLOURS = noise((40, 60, 3), "u1")
DICOM = bytes(128) + b"DICM" + bytes(60)


def picture(path):
    Image.fromarray(COLOURS).save(path, "JPEG")
    return path


@pytest.mark.parametrize("name", ["VSI", "iSyntax", "IM3"])
@pytest.mark.parametrize("outside", [picture, lambda path: tifffile.imwrite(path, COLOURS)])
def test_a_vendors_slide_is_found_and_refused_by_name(tmp_path, name, outside):
    outside(path := tmp_path / f"a.{name}")
    assert scan_folder(tmp_path).specimens == [path]
    with pytest.raises(InputError, match=rf"{name} format, which cannot be read\. .*TIFF"):
        read_cube(path)


@pytest.mark.parametrize("name", ["ndpi", "scn", "bif", "mrxs", "vms", "czi", "nd2", "lif"])
@pytest.mark.parametrize(
    "outside", [picture, lambda path: Image.new("L", (9, 9)).save(path, "TIFF")]
)
def test_a_picture_under_a_vendors_name_is_not_taken_for_the_slide(tmp_path, name, outside):
    outside(path := tmp_path / f"a.{name}")
    assert scan_folder(tmp_path).specimens == [path]
    with pytest.raises(InputError, match=r"damaged|only a preview"):
        read_cube(path)


@pytest.mark.parametrize("name", ["IM0001", "1.2.840.113619", "a.dcm", "a.tif"])
def test_dicom_under_any_name(tmp_path, name):
    (path := tmp_path / name).write_bytes(DICOM)
    assert scan_folder(tmp_path).specimens == [path]
    with pytest.raises(InputError, match="OpenSlide"):
        read_cube(path)


def test_an_mrxs_slide_is_one_specimen(tmp_path):
    (data := tmp_path / "a").mkdir()
    (data / "Slidedat.ini").touch()
    picture(data / "Data0000.dat")
    assert scan_folder(tmp_path).specimens == [data]
    with pytest.raises(InputError, match="MRXS"):
        read_cube(data)
    slide = picture(tmp_path / "a.mrxs")
    scan = scan_folder(tmp_path)
    assert (scan.specimens, scan.left_out) == ([slide], [(data, "the data folder of a.mrxs")])


def test_no_file_is_passed_over(tmp_path):
    bands = band_folder(tmp_path / "bands", noise(dtype="u1"))
    (bands / "slide.czi").touch()
    (tmp_path / "gone.tif").symlink_to("nowhere")
    for name in ("scan", "WHITEREF_scan"):
        envi(tmp_path / name, noise())
    kept = ["Black ref 20417.png", "b.jpg", "no ending"]
    others = ["scan.png", "b_label.jpg", "b_mask.png", "macro.jpg", ".c.png", "bands/preview.png"]
    for name in kept + others:
        picture(tmp_path / name)
    (tmp_path / "slides.zip").write_bytes(b"PK")
    scan = scan_folder(tmp_path)
    specimens = [*kept, "bands", "bands/slide.czi", "gone.tif", "scan.hdr"]
    assert set(scan.specimens) == {tmp_path / name for name in specimens}
    left_out = [*others, "WHITEREF_scan.hdr", "slides.zip"]
    assert {path for path, _ in scan.left_out} == {tmp_path / name for name in left_out}


def ome_series(path, *names):
    """The series' values are their numbers, and the first is the largest."""
    with tifffile.TiffWriter(path, ome=True) as file:
        for number, name in enumerate(names, 1):
            file.write(np.full((90 - number, 70, 3), number, "u1"), metadata={"Name": name})
    return path


@pytest.mark.parametrize(
    "name", ["label", "Macro", "label image", "a.vsi - overview", "a.ndpi - macro image", "Label_1"]
)
def test_a_label_or_overview_is_never_the_image(tmp_path, name):
    path = tmp_path / "a.ome.tif"
    assert read_cube(ome_series(path, "scan", name)).data[0, 0, 0] == 1
    assert read_cube(ome_series(path, name, "scan")).data[0, 0, 0] == 2
    for variable in (None, "1"):
        with pytest.raises(Ambiguous) as asked:
            read_cube(ome_series(path, name, "left", "right"), variable=variable)
        assert [choice.value for choice in asked.value.choices] == ["left", "right"]
    with pytest.raises(InputError, match="only a slide's label or overview"):
        read_cube(ome_series(path, name))


def test_a_scan_may_have_such_a_word_in_its_name(tmp_path):
    assert read_cube(ome_series(tmp_path / "a.ome.tif", "colon overview")).rgb


def test_a_zarr_stores_label_is_never_the_image(tmp_path):
    root = zarr.open_group(tmp_path / "a.zarr", mode="w")
    for number, name in enumerate(["label image", "scan"]):
        ome_zarr(tmp_path / "a.zarr" / str(number), noise(seed=number))
        attributes = root[f"{number}.zarr"].attrs
        described = attributes["ome"]
        described["multiscales"][0]["name"] = name
        attributes["ome"] = described
    np.testing.assert_array_equal(read_cube(tmp_path / "a.zarr").data, noise(seed=1))


def test_real_slides(shared):
    assert read_cube(shared / "formats/wsi/cmu_small_region.svs").data.shape == (3, 2967, 2220)
    folder = shared / "faults/slides"
    scan = scan_folder(folder)
    assert {*scan.specimens, *dict(scan.left_out)} == set(folder.iterdir())
    with pytest.raises(InputError, match="data folder, preview-only, is missing"):
        read_cube(folder / "preview-only.mrxs")
