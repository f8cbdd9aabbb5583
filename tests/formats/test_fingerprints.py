import shutil

import numpy as np
import pytest
from formats.writers import WRITERS, noise, ome_zarr, tiff

from napari_mmlbp.io.images import fingerprints
from napari_mmlbp.io.images.fingerprints import fingerprint


@pytest.fixture(params=["whole", "sampled"])
def either_way(request, monkeypatch):
    if request.param == "sampled":
        monkeypatch.setattr(fingerprints, "_WHOLE_BYTES", 0)
        monkeypatch.setattr(fingerprints, "_SAMPLE_BYTES", 4)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_any_tenth_of_a_tiff_counts(tmp_path, axis):
    values = noise((10, 100, 120))
    found = {fingerprint(tiff(tmp_path / "a", values))}
    for tenth in range(10):
        changed = values.copy()
        np.split(changed, 10, axis)[tenth] += 1
        found.add(fingerprint(tiff(tmp_path / "a", changed)))
    assert len(found) == 11


@pytest.mark.usefixtures("either_way")
def test_chunks_count_even_if_only_swapped(tmp_path):
    store = ome_zarr(tmp_path / "a", noise(), "0.4", side=16)
    before = fingerprint(store)
    for band in range(5):
        first, second = (store / f"s1/0.{band}.0.1.{column}" for column in (1, 2))
        kept = first.read_bytes()
        first.write_bytes(second.read_bytes())
        second.write_bytes(kept)
    assert fingerprint(store) != before


@pytest.mark.parametrize("kind", ["ome-zarr 0.4", "ome-zarr 0.5", "band folder"])
def test_clutter_and_moving_do_not_count(tmp_path, kind):
    path = WRITERS[kind](tmp_path / "a", noise())
    before = fingerprint(path)
    for folder in [path, *filter(lambda each: each.is_dir(), list(path.rglob("*"))[:3])]:
        for name in (".DS_Store", "Thumbs.db", "._0", "notes.txt"):
            (folder / name).write_bytes(b"clutter")
    assert fingerprint(shutil.move(path, tmp_path / "b")) == before


def test_little_is_read_of_a_large_file(tmp_path):
    pieces = list(fingerprints._parts([tmp_path / "a.tif"], [10**10], in_store=False))
    assert sum(length for *_, length in pieces) < 2**24
    assert np.diff(sorted(start for _, start, _ in pieces)).max() < 0.004 * 10**10
