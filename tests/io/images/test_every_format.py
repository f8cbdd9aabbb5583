import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from formats.writers import WRITERS, noise, wavelengths_for
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.io.images.registry import files_of

VALUES = noise()


@pytest.fixture(scope="module", params=WRITERS)
def written(request, tmp_path_factory):
    return request.param, WRITERS[request.param](tmp_path_factory.mktemp("cube") / "cube", VALUES)


def opened(path):
    return read_cube(path, axes="CYX" if path.suffix == ".npy" else None)


def test_values_and_wavelengths_come_back(written):
    kind, path = written
    cube = opened(path)
    assert cube.data.dtype == VALUES.dtype
    np.testing.assert_array_equal(cube.data, VALUES)
    if kind.startswith(("tiff", "imagej", "npy", "envi gzip")):
        assert cube.wavelengths is None
    else:
        np.testing.assert_array_equal(cube.wavelengths, wavelengths_for(VALUES))
    assert cube.pixel_size == (0.25 if "zarr" in kind else None)


def index(length):
    return st.slices(length) | st.integers(-length, length - 1)


@settings(max_examples=15)
@given(key=st.tuples(*map(index, VALUES.shape)), bands=st.lists(st.integers(0, 4), min_size=1))
def test_indexing_is_numpys(written, key, bands):
    data = opened(written[1]).data
    np.testing.assert_array_equal(data[key], VALUES[key], strict=True)
    np.testing.assert_array_equal(data[bands, 30:50, 3::7], VALUES[bands, 30:50, 3::7], strict=True)


def test_many_threads_read_at_once(written):
    data = opened(written[1]).data
    keys = [np.s_[..., y : y + 25, x : x + 25] for y in range(0, 70, 20) for x in range(0, 90, 20)]
    with ThreadPoolExecutor(6) as pool:
        for key, block in zip(keys, pool.map(data.__getitem__, keys), strict=True):
            np.testing.assert_array_equal(block, VALUES[key])


@pytest.mark.parametrize("share", [0, 0.02, 0.3, 0.6, 0.85])
def test_a_file_cut_short_is_refused_by_name(written, tmp_path, share):
    shutil.copytree(written[1].parent, tmp_path / "copy")
    path = tmp_path / "copy" / written[1].name
    largest = max(files_of(path), key=lambda f: f.stat().st_size * ("s2" not in f.parts))
    largest.write_bytes(largest.read_bytes()[: int(share * largest.stat().st_size)])
    with pytest.raises(InputError, match="cube") as refusal:
        np.asarray(opened(path).data)
    assert len(str(refusal.value).splitlines()) <= 2
