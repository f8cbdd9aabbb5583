import json
import os
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
import scipy.io
import zarr
from formats.writers import envi, hdf5, noise, npy, ome_zarr

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.io.images.axes import Ambiguous

VALUES = noise()


def test_a_bare_array_asks_and_the_question_crosses_processes(tmp_path):
    with pytest.raises(Ambiguous) as caught:
        read_cube(npy(tmp_path / "a", VALUES))
    question = pickle.loads(pickle.dumps(caught.value))
    assert [choice.value for choice in question.choices] == ["YXC", "CYX", "YCX"]


@pytest.mark.parametrize("axes", ["YX", "CCX", "YXCC", "ABC"])
def test_axes_that_do_not_fit(tmp_path, axes):
    with pytest.raises(InputError, match="do not fit its 5 × 70 × 90 array"):
        read_cube(npy(tmp_path / "a", VALUES), axes=axes)


def test_axes_of_length_one_need_no_letter(tmp_path):
    np.testing.assert_array_equal(
        read_cube(npy(tmp_path / "a", VALUES[None]), axes="CYX").data, VALUES
    )


def test_typed_wavelengths_must_fit(tmp_path):
    with pytest.raises(InputError, match=r"a\.npy: 16 wavelengths for 5 bands"):
        read_cube(npy(tmp_path / "a", VALUES), axes="CYX", wavelengths="500:10:650")


def test_several_variables(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"raw": VALUES, "flat": VALUES + 1, "mask": VALUES[0]})
    with pytest.raises(Ambiguous, match=r"--variable raw .* or --variable flat \(5 × 70 × 90\)\."):
        read_cube(tmp_path / "a.mat")
    cube = read_cube(tmp_path / "a.mat", variable="flat", axes="CYX")
    np.testing.assert_array_equal(cube.data, VALUES + 1)


def test_a_vector_that_fits_two_axes_settles_nothing(tmp_path):
    np.savez(tmp_path / "a.npz", cube=noise((8, 20, 8)), wavelength=np.arange(500, 508))
    with pytest.raises(Ambiguous):
        read_cube(tmp_path / "a.npz")
    assert read_cube(tmp_path / "a.npz", axes="YXC").wavelengths[-1] == 507


def test_axistags(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = VALUES.T
        file["data"].attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "xyc"]})
    np.testing.assert_array_equal(read_cube(tmp_path / "a.h5").data, VALUES)


@pytest.mark.parametrize("chunks", [None, (1, 70, 90)])
def test_hdf5_that_was_never_filled(tmp_path, chunks):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("data", VALUES.shape, "u2", chunks=chunks)
        if chunks:
            dataset[0] = 1
    with pytest.raises(InputError, match="never written"):
        read_cube(tmp_path / "a.h5", axes="CYX")


def test_pickled_objects_are_never_loaded(tmp_path):
    with pytest.raises(InputError, match="no array of numbers"):
        read_cube(npy(tmp_path / "a", np.full((3, 3, 3), None)))


def test_zarr_pyramid_absent_chunks_and_series_folder(tmp_path):
    zarr.open_group(tmp_path / "slide.zarr", mode="w")
    image = ome_zarr(tmp_path / "slide.zarr" / "0", VALUES)
    (image / "s1/c/0/0/0/0/0").unlink()
    cube = read_cube(tmp_path / "slide.zarr")
    assert not cube.data[0, :32, :32].any()
    np.testing.assert_array_equal(cube.levels[0], VALUES[:, ::2, ::2])


def test_a_mistyped_path_creates_nothing(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_cube(tmp_path / "typo.zarr")
    assert not list(tmp_path.iterdir())


CAPPED = """
import resource, sys, numpy as np
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
from napari_mmlbp.io.images import read_cube, InputError
for path, key in zip(sys.argv[1:], [np.s_[:, -9:, -9:], np.s_[:], np.s_[0], np.s_[0, 0, 0]]):
    try:
        print(read_cube(path, axes="CYX").data[key].shape)
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files and a limit on the heap")
def test_limits_under_a_memory_cap(tmp_path):
    header = envi(tmp_path / "huge", noise((16, 1, 1)))
    header.write_text(header.read_text().replace("s = 1\n", "s = 20000\n"))
    with (tmp_path / "huge.raw").open("wb") as file:
        file.truncate(16 * 20000**2 * 2)
    zarr.create_array(
        tmp_path / "bomb.zarr", shape=(9, 10**5, 10**5), chunks=(9, 10**5, 10**5), dtype="u2"
    )
    run = [sys.executable, "-c", CAPPED, header, header, header, tmp_path / "bomb.zarr"]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    lines = subprocess.check_output(run, text=True, env=environment).splitlines()
    assert lines[0] == "(16, 9, 9)"
    assert "11.9 GiB" in lines[1] and "not enough free memory" in lines[2]
    assert "the limit is 4 GiB" in lines[3]


@pytest.mark.parametrize("zipped", [False, True])
def test_a_struct_is_sized_before_it_is_loaded(tmp_path, monkeypatch, zipped):
    variables = {"note": "first", "scan": {"cube": np.zeros((100, 100, 20))}}
    scipy.io.savemat(tmp_path / "a.mat", variables, do_compression=zipped)
    assert read_cube(tmp_path / "a.mat", axes="YXC").bands == 20
    monkeypatch.setattr("napari_mmlbp.io.limits.MAX_BYTES", 1_500_000)
    monkeypatch.delattr("scipy.io.matlab.loadmat")
    with pytest.raises(InputError, match="of memory at once"):
        read_cube(tmp_path / "a.mat", axes="YXC")


def test_a_preview_does_not_hide_the_cube_in_a_struct(tmp_path):
    variables = {"preview": noise((20, 30, 3), "u1"), "scan": {"cube": noise((20, 30, 8))}}
    scipy.io.savemat(tmp_path / "a.mat", variables)
    with pytest.raises(InputError, match=r"--variable preview .* --variable scan\.cube"):
        read_cube(tmp_path / "a.mat")


def test_an_hdf5_file_may_be_open_in_the_same_notebook(tmp_path):
    path = hdf5(tmp_path / "a", noise(), compression="gzip")
    with h5py.File(path) as file:
        np.testing.assert_array_equal(read_cube(path).data, file["scan/cube"])


@pytest.mark.parametrize(("name", "start"), [("t", 0), ("timestamps", 1e9), ("position", 400)])
def test_a_number_for_each_line_does_not_make_lines_bands(tmp_path, name, start):
    np.savez(tmp_path / "a.npz", cube=noise((50, 60, 8)), **{name: start + np.arange(50.0)})
    with pytest.raises(Ambiguous, match="--axes YXC"):
        read_cube(tmp_path / "a.npz")


def test_pixel_size_and_no_data_from_hdf5_attributes(tmp_path):
    with h5py.File(path := hdf5(tmp_path / "a", noise()), "r+") as file:
        file["scan/cube"].attrs.update(element_size_um=[1, 0.25, 0.25], _FillValue=7)
    assert (read_cube(path).pixel_size, read_cube(path).nodata) == (0.25, 7)


def test_a_complex_cube_does_not_lose_its_imaginary_part(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"cube": noise() * (1 + 1j)})
    with pytest.raises(InputError, match="cube is complex"):
        read_cube(tmp_path / "a.mat", axes="CYX")
