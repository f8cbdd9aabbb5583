import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from formats.slide_writers import MICRONS, SLIDE_WRITERS
from formats.writers import WRITERS, noise, wavelengths_for
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.io.images.registry import files_of

VALUES, COLOURS = noise(), noise((3, 256, 448), "u1")


@pytest.fixture(scope="module", params=[*WRITERS, *SLIDE_WRITERS])
def written(request, tmp_path_factory):
    values = VALUES if request.param in WRITERS else COLOURS
    write = (WRITERS | SLIDE_WRITERS)[request.param]
    return request.param, write(tmp_path_factory.mktemp("cube") / "cube", values), values


def opened(path):
    return read_cube(path, axes="CYX" if path.suffix == ".npy" else None)


def test_values_and_wavelengths_come_back(written):
    kind, path, values = written
    cube = opened(path)
    assert (cube.data.dtype, cube.rgb) == (values.dtype, values is COLOURS)
    np.testing.assert_array_equal(cube.data, values)
    if kind.startswith(("tiff", "imagej", "npy", "envi gzip")) or cube.rgb:
        assert cube.wavelengths is None
    else:
        np.testing.assert_array_equal(cube.wavelengths, wavelengths_for(VALUES))
    is_vendors = cube.rgb or "microscope" in kind
    assert cube.pixel_size == (0.25 if "zarr" in kind else MICRONS if is_vendors else None)


def index(length):
    return st.slices(length) | st.integers(-length, length - 1)


@settings(max_examples=15)
@given(drawn=st.data())
def test_indexing_is_numpys(written, drawn):
    data, values = opened(written[1]).data, written[2]
    key = drawn.draw(st.tuples(*map(index, values.shape)))
    bands = drawn.draw(st.lists(st.integers(0, len(values) - 1), min_size=1))
    np.testing.assert_array_equal(data[key], values[key], strict=True)
    np.testing.assert_array_equal(data[bands, 30:50, 3::7], values[bands, 30:50, 3::7], strict=True)


def test_many_threads_read_at_once(written):
    data, values = opened(written[1]).data, written[2]
    corners = product(*(range(0, side, 20) for side in values.shape[1:]))
    keys = [np.s_[..., y : y + 25, x : x + 25] for y, x in corners]
    with ThreadPoolExecutor(6) as pool:
        for key, block in zip(keys, pool.map(data.__getitem__, keys), strict=True):
            np.testing.assert_array_equal(block, values[key])


@pytest.mark.parametrize("share", [0, 0.02, 0.3, 0.6, 0.85])
def test_a_file_cut_short_is_refused_by_name(written, tmp_path, share):
    shutil.copytree(written[1].parent, tmp_path / "copy")
    path = tmp_path / "copy" / written[1].name
    largest = max(files_of(path), key=lambda f: f.stat().st_size * ("s2" not in f.parts))
    largest.write_bytes(largest.read_bytes()[: int(share * largest.stat().st_size)])
    with pytest.raises(InputError, match="cube") as refusal:
        np.asarray(opened(path).data)
    assert len(str(refusal.value).splitlines()) <= 2
