"""Damaged files are refused as such, and our own faults are not blamed on a file."""

import os
import tracemalloc

import numpy as np
import pytest
import scipy.io
import tifffile
from formats.slide_writers import SLIDE_WRITERS
from formats.writers import WRITERS, envi, noise
from PIL import Image

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io import units
from napari_mmlbp.io.images import read_cube
from napari_mmlbp.io.images.axes import Raw
from napari_mmlbp.io.images.registry import files_of
from napari_mmlbp.io.limits import ReaderError
from napari_mmlbp.io.units import parse_wavelengths

VALUES = noise((5, 34, 40))
MUTATIONS = int(os.environ.get("MMLBP_MUTATIONS", 25))


def picture(suffix):
    def write(path, values):
        colours = values[:3].astype("u1").transpose(1, 2, 0)
        Image.fromarray(colours).save(path.with_suffix(suffix))
        return path.with_suffix(suffix)

    return write


def zipped_matlab(path, values):
    scipy.io.savemat(path.with_suffix(".mat"), {"scan": {"cube": values}}, do_compression=True)
    return path.with_suffix(".mat")


FORMATS = WRITERS | SLIDE_WRITERS | {suffix: picture(suffix) for suffix in (".png", ".jpg", ".bmp")}
FORMATS["matlab 7"] = zipped_matlab


def mutated(sound, random):
    """A few bytes changed, mostly near the ends, where formats keep their structure."""
    changed = bytearray(sound)
    for _ in range(random.integers(1, 4)):
        near = int(random.integers(min(len(sound), 1200)))
        place = random.choice([near, near // 4, -1 - near, random.integers(len(sound))])
        changed[place] = random.choice([0, 255, ord("7"), ord("-"), random.integers(256)])
    return changed


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", FORMATS)
def test_a_mutated_file_is_read_or_refused(tmp_path, kind):
    values = noise((3, 64, 256), "u1") if kind in SLIDE_WRITERS else VALUES
    path = FORMATS[kind](tmp_path / "cube", values)
    files = files_of(path)
    files = [file for file in files if file.name[0] in "z."] + files[:3]  # Zarr's metadata first
    random, blamed_on_us = np.random.default_rng(0), []
    for _ in range(MUTATIONS):
        file = files[random.integers(len(files))]
        sound = file.read_bytes()
        file.write_bytes(mutated(sound, random))
        try:
            read_cube(path, axes="CYX").data[:8, :64, :64]
        except ReaderError as error:
            blamed_on_us.append(str(error))
        except InputError as error:
            assert "cube" in str(error) and len(str(error).splitlines()) <= 2
        file.write_bytes(sound)
    assert not blamed_on_us


@pytest.mark.parametrize("code", [0, 14, 255])
def test_a_wrong_type_code_in_a_matlab_file_is_no_crash(tmp_path, code):
    path = WRITERS["matlab 5 struct"](tmp_path / "cube", VALUES)
    tag = np.array([4, VALUES.nbytes], "<u4").tobytes()
    path.write_bytes(path.read_bytes().replace(tag, bytes([code]) + tag[1:]))
    with pytest.raises(InputError, match="damaged"):
        read_cube(path)


def test_a_chain_of_pages_that_runs_in_a_circle(tmp_path):
    path = WRITERS["tiff pages"](tmp_path / "cube", VALUES)
    with tifffile.TiffFile(path) as tiff:
        first, last_link = tiff.pages.first.offset, tiff.pages.next_page_offset
    with path.open("r+b") as file:
        file.seek(last_link)
        file.write(first.to_bytes(4, "little"))
    with pytest.raises(InputError, match="damaged"):
        read_cube(path)


@pytest.mark.parametrize("fault", [AttributeError, KeyError, TypeError, ValueError])
@pytest.mark.parametrize("where", [(units, "to_nanometres"), (Raw, "_read")])
def test_our_own_fault_is_not_called_damage(tmp_path, monkeypatch, fault, where):
    def fail(*_):
        raise fault("oops")

    monkeypatch.setattr(*where, fail)
    with pytest.raises(ReaderError, match="fault of the program") as caught:
        np.asarray(read_cube(envi(tmp_path / "a", VALUES)).data)
    assert "damaged" not in str(caught.value) and isinstance(caught.value.__cause__, fault)


@pytest.mark.parametrize("entry", ["500\n", "500,"])
@pytest.mark.parametrize("megabytes", [3, 40])
def test_a_huge_wavelength_list_is_refused_in_little_memory(tmp_path, entry, megabytes):
    (path := tmp_path / "bands.txt").write_text(entry * (megabytes * 2**18))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"limited to|more than"):
            parse_wavelengths(path)
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()
