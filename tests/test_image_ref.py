import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from formats.writers import envi, noise, npy, ome_tiff

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.image_ref import ImageRef

RAW = noise((4, 20, 30))


@pytest.fixture
def capture(tmp_path):
    (folder := tmp_path / "capture").mkdir()
    envi(folder / "WHITEREF_a", np.full((4, 3, 30), 410, "u2"))
    envi(folder / "DARKREF_a", np.full((4, 1, 30), 10, "u2"))
    return envi(folder / "a", RAW)


def test_references_beside_the_cube_are_used_and_named(capture):
    source = ImageRef(capture)
    cube = source.open()
    np.testing.assert_allclose(cube.data, (RAW - 10.0) / 400, rtol=1e-6)
    assert cube.key == source.key and "WHITEREF_a.hdr" in cube.assumptions[-1]
    np.testing.assert_array_equal(source.stored().open().data, RAW)
    assert ImageRef(capture.with_suffix(".raw")).open().calibrated


def test_transmittance_is_not_calibrated_twice(capture):
    envi(capture, RAW.astype("f4") / 400)
    cube = ImageRef(capture).open()
    assert (
        cube.data[0, 0, 0] == np.float32(RAW[0, 0, 0]) / 400 and "not used" in cube.assumptions[-1]
    )


def test_the_key_follows_settings_and_files_and_the_fingerprint_only_content(capture, tmp_path):
    source = ImageRef(capture)
    keys, fingerprint = [source.key, replace(source, pixel_size=1).key], source.fingerprint()
    envi(capture.with_name("DARKREF_a"), np.full((4, 2, 30), 11, "u2"))
    keys.append(source.key)
    shutil.copytree(capture.parent, tmp_path / "moved")
    assert ImageRef(tmp_path / "moved/a.hdr", calibrate=False).fingerprint() == fingerprint
    envi(capture, RAW[:, :19])
    assert len({*keys, source.key}) == 4 and source.fingerprint() != fingerprint


def test_it_survives_json_and_pickle(tmp_path):
    source = ImageRef(
        tmp_path / "a.npy", "YXC", wavelengths="500:10:520", glass=[1, 2, 3, 4], dark=tmp_path / "d"
    )
    saved = json.loads(json.dumps(source.to_json(tmp_path / "project")))
    assert saved["path"] == "../a.npy"
    assert {
        ImageRef.from_json(saved, tmp_path / "project"),
        pickle.loads(pickle.dumps(source)),
    } == {source}


def test_answers_serve_for_the_references_too(tmp_path):
    npy(tmp_path / "white_ref", np.full((20, 30, 4), 500))
    cube = ImageRef(npy(tmp_path / "a", RAW.transpose(1, 2, 0)), axes="YXC").open()
    np.testing.assert_allclose(cube.data, RAW / 500, rtol=1e-6)


def test_tissue_is_refused_as_glass(tmp_path):
    values = np.full((4, 20, 30), 1000, "u2")
    values[1:3, 10:] = 400
    path = ome_tiff(tmp_path / "a", values)
    assert ImageRef(path, glass=(0, 0, 5, 5)).open().data[1, 15, 0] == np.float32(0.4)
    with pytest.raises(InputError, match="not bare glass"):
        ImageRef(path, glass=(12, 0, 5, 5)).open()


def test_an_infrared_cube_is_joined_on_the_same_pixels(tmp_path):
    from skimage.transform import resize

    coarse = noise((2, 10, 15), seed=1)
    infrared = envi(tmp_path / "ir", coarse, extra="wavelength = {1000, 1100}\nbbl = {1, 0}")
    source = ImageRef(envi(tmp_path / "a", RAW), infrared=infrared)
    cube = source.open()
    assert (cube.seams, cube.bad_bands, cube.wavelengths[-1]) == ((4,), (5,), 1100)
    expected = resize(coarse.astype(float), (2, 20, 30), order=1, mode="edge")
    np.testing.assert_allclose(
        cube.data[3:, 5:, :17], np.r_[RAW[3:], expected][:, 5:, :17], rtol=1e-5
    )
    envi(tmp_path / "ir", coarse[:, :5])
    with pytest.raises(InputError, match="not show the same field"):
        source.open()


def test_the_key_of_a_folder_of_envi_bands_follows_their_pixels(tmp_path):
    for band in range(3):
        envi(tmp_path / f"b{band}", RAW[band, None], extra="")
    before = ImageRef(tmp_path).key, ImageRef(tmp_path).fingerprint()
    RAW[3].tofile(tmp_path / "b1.raw")
    assert ImageRef(tmp_path).key != before[0] and ImageRef(tmp_path).fingerprint() != before[1]
