"""Public files of every kind against the answers that independent readers gave for them."""

import json
from pathlib import Path

import numpy as np
import pytest

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.io.images.axes import Ambiguous

FOLDER = Path(__file__).resolve().parents[4] / "shared" / "formats"
LISTED = json.loads((FOLDER / "expected.json").read_text())["files"] if FOLDER.is_dir() else []
IMAGES = [entry for entry in LISTED if entry["expect"] != "annotations"]
CONVERTED = ("rgb/Portrait_6.jpg", "tiff/enmap_potsdam_tile_128_32.tif")
"""Their listed answers are for the turned picture and the unscaled values, as format 1 has them."""


@pytest.mark.parametrize("entry", IMAGES, ids=lambda entry: entry["path"])
def test_listed_result(entry):
    path = FOLDER / entry["path"]
    if entry["bands"] is None:
        with pytest.raises(InputError, match=path.name):
            read_cube(path)
        return
    if entry["expect"] == "ambiguous":
        try:
            cube = read_cube(path)
            assert cube.assumptions
        except Ambiguous as question:
            likeliest = question.choices[0]
            assert f"--{likeliest.option} " in str(question)
            cube = read_cube(path, **{likeliest.option: likeliest.value})
    else:
        cube = read_cube(path)
    if entry["path"] in CONVERTED:
        cube = ImageRef(path, format1=True).open()
    assert cube.data.shape == (entry["bands"], entry["height"], entry["width"])
    assert cube.data.dtype == entry["dtype"]
    assert cube.rgb == (entry["expect"] == "rgb")
    for name, found in (("wavelengths_nm", cube.wavelengths), ("pixel_size_um", cube.pixel_size)):
        assert found is None if entry[name] is None else np.allclose(found, entry[name], rtol=1e-5)
    if "band_names" in entry:
        assert list(cube.band_names) == entry["band_names"]
    *position, value = entry["probe"]
    lossy = entry.get("lossy", False)
    assert float(cube.data[tuple(position)]) == pytest.approx(value, abs=2 if lossy else 0)
    values = np.asarray(cube.data)
    sums = values[[0, -1]].sum(axis=(1, 2), dtype=float)
    assert sums == pytest.approx(entry["band_sums"], rel=1e-3 if lossy else 1e-9, abs=1e-6)
    if "nodata_count" in entry:
        assert np.count_nonzero(values == cube.nodata) == entry["nodata_count"]
