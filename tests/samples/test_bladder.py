import hashlib
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import h5py
import numpy as np
import ome_types
import pytest
import tifffile

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.files import user_folder
from napari_mmlbp.core.jobs import Cancelled
from napari_mmlbp.samples import bladder

BANDS = np.random.default_rng(0).random((16, 20, 30)).astype(np.float32)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Sixteen small bands, served from this machine in place of the real ones."""
    files, asked = [tmp_path / f"trans_mean_camera_{13 + k}.mat" for k in range(16)], []
    for file, band in zip(files, BANDS, strict=True):
        with h5py.File(file, "w", userblock_size=512) as matlab:
            matlab["vv"] = band.T.astype(float)

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as local:
        threading.Thread(target=local.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(bladder, "ADDRESS", f"http://127.0.0.1:{local.server_port}/")
        sums = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
        monkeypatch.setattr(bladder, "CHECKSUMS", sums)
        yield SimpleNamespace(files=files, asked=asked, local=local)
        local.shutdown()


def test_the_sample_is_downloaded_once_with_progress(server):
    steps = []
    path = bladder.fetch_bladder(lambda _, done, total: steps.append(done / total))
    assert np.array_equal(tifffile.imread(path), BANDS)
    channels = ome_types.from_tiff(path).images[0].pixels.channels
    assert [each.emission_wavelength for each in channels] == list(range(500, 651, 10))
    assert steps == sorted(steps)
    assert (steps[0], steps[-1]) == (0, 1)
    assert bladder.fetch_bladder() == path
    assert len(server.asked) == 16


def test_a_cancelled_download_resumes(server):
    def cancel_halfway(_, done, total):
        if done > total / 2:
            raise Cancelled

    with pytest.raises(Cancelled):
        bladder.fetch_bladder(cancel_halfway)
    assert not list(user_folder().rglob("*.tif"))
    assert np.array_equal(tifffile.imread(bladder.fetch_bladder()), BANDS)
    assert len(server.asked) == 17


def test_a_changed_file_is_refused(server):
    server.files[2].write_bytes(b"a login page")
    with pytest.raises(InputError, match=r"camera_15\.mat has the wrong checksum"):
        bladder.fetch_bladder()


def test_being_offline_is_said_plainly(server):
    server.local.shutdown()
    server.local.server_close()
    with pytest.raises(InputError, match="Check your internet connection"):
        bladder.fetch_bladder()


def test_address_and_checksums_are_the_published_ones(shared):
    origin = json.loads((shared / "data" / "bladder" / "origin.json").read_text())
    assert origin["base_url"] == bladder.ADDRESS
    assert tuple(each["sha256"] for each in origin["files"].values()) == bladder.CHECKSUMS


def test_a_real_band_has_the_orientation_of_the_real_cube(server, shared):
    real = (shared / "data" / "bladder" / "trans_mean_camera_16.mat").read_bytes()
    server.files[0].write_bytes(real)
    bladder.CHECKSUMS[:] = [hashlib.sha256(real).hexdigest()]
    expected = tifffile.imread(shared / "data" / "bladder" / "bladder.ome.tif", key=15) / 10_000
    assert np.abs(tifffile.imread(bladder.fetch_bladder()) - expected).max() < 1e-4
