"""A real cube, downloaded on request: the only thing that the product ever fetches."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pooch

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.files import user_folder
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.io.images.ome_writer import write_ome_tiff

CREDIT = (
    "H&E bladder tissue from the US FDA Hyperspectral Imaging Microscope "
    "(github.com/plemaillet/read_spectral_data), public domain."
)
ADDRESS = (
    "https://raw.githubusercontent.com/plemaillet/read_spectral_data/"
    "0f26f3abba3cabed25a249abc643a17f60768f3c/input/BiomaxOrgan10_Bladder_M13/Transmittance/"
)
CHECKSUMS = (
    "090e6fb407ec69594b2744fe2e70f2583d34f1d0bd9ea7adaf568b730206c066",
    "85f1c1635e2c9e1c7f8548f778e4db4e7c4471e2b738d21fadf8a954965cc8a0",
    "5350963b45cb3d107da2f05afa7f82aa95fb489a0a71e08b7db61b9fb4482681",
    "7db20d295421fa4d9062f579c8c79fc2e2e83280cfff026dd2f342e5841587e9",
    "851e9369103c0c38f6d1f62ba73e9e7171d9d777b57a37db26b18d79b587267c",
    "b42b0a7b4f6c0ef7c5d8d774e6f3a550fd962ccfa376d08b8a7c31c1da6cb100",
    "994afbfe7de5cbee5bfc8d2ce5c1d2d904fffc4fc7bbb9a1d16b00911d9125bd",
    "2fb03d57ca2852595cd2e2a7c1aefcc5ffa01b8fc46d1a5aec83a4e7cd919257",
    "9cbb2623f5e82f2cfcd26d82504b828d33da400678e8375d823201f54e41eb59",
    "f77f330fea6cd5ff2df7df367a69b3a32c05edf19747524743af2d0a68fec56c",
    "6cca44b0998db7bae86454f5076140ff2e3537ae2495f140484761808e3e026f",
    "008d903e78f6caf1b8c7a52fd8c32ff3a32ea6f2612978e209616c877db35adb",
    "68ec955fc5108e7173a31fff03eb49930f37fbeda16672a286436c9627abeed4",
    "60585981106634cb9e3717ef6b13a880c6edc349d094033dcf15201ef4a40818",
    "8c1e1480b75f3652a7935f46f4d231839f9e5460f59067a2d166c747e4b3d071",
    "9171b88c2897f7ba81d64bb6bfec1952d23595c16ae28d1f0fb1042daf3aea5b",
)
"""SHA-256 of each band's file, from 500 to 650 nm."""

_FIRST_FILE, _FIRST_NM, _STEP_NM = 13, 500, 10
_TASK = "Downloading the bladder sample"


def fetch_bladder(progress: Progress = no_progress) -> Path:
    """The sample as a 16-band OME-TIFF, downloaded (about 57 MB) unless it is here already.

    An interrupted download goes on from the last whole band.
    """
    path = user_folder() / "samples" / "bladder-FDA.ome.tif"
    if not path.is_file():
        parts = path.with_name("bladder-download")
        bands = [_fetch_band(index, parts, progress) for index in range(len(CHECKSUMS))]
        wavelengths = _FIRST_NM + _STEP_NM * np.arange(len(bands))
        write_ome_tiff(path, Cube(np.stack(bands), wavelengths))
        shutil.rmtree(parts, ignore_errors=True)
    return path


def _fetch_band(index: int, folder: Path, progress: Progress) -> np.ndarray:
    name = f"trans_mean_camera_{_FIRST_FILE + index}.mat"
    download = pooch.HTTPDownloader(_Bar(index, progress), chunk_size=2**16, timeout=20)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        file = pooch.retrieve(ADDRESS + name, CHECKSUMS[index], name, folder, downloader=download)
    except ValueError as error:
        raise InputError(
            f"The bladder sample arrived damaged: {name} has the wrong checksum. Try again later."
        ) from error
    except OSError as error:
        if error.errno:  # the disk's errors have a number, and the network library's do not
            raise
        raise InputError(
            "The bladder sample could not be downloaded. Check your internet connection and "
            "try again; the synthetic samples work offline."
        ) from error
    with h5py.File(file) as matlab:
        return matlab["vv"][()].T.astype(np.float32)


class _Bar:
    """What pooch expects of a progress bar, for one band of the whole."""

    def __init__(self, band: int, progress: Progress) -> None:
        self._band, self._progress = band, progress
        self.total = self._received = 0
        self.update(0)

    def update(self, count: int) -> None:
        self._received += count
        share = min(self._received / self.total, 1) if self.total else 0
        self._progress(_TASK, int(100 * (self._band + share)), 100 * len(CHECKSUMS))

    def reset(self) -> None:
        self._received = 0

    def close(self) -> None:
        pass
