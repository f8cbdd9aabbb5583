"""The sizes past which a file is refused, and the turning of libraries' errors into refusals."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Cancelled

MAX_BANDS = 10_000
MAX_SIDE = 2_000_000
MAX_BYTES = 4 * 2**30
"""The most that one read, or one compressed part of a file, may put into memory."""
MAX_TEXT_BYTES = 64 * 2**20
"""The longest table."""
MAX_HEADER_BYTES = 4 * 2**20
"""The longest header or wavelength list."""
_DECODERS = {
    *("tifffile", "imagecodecs", "PIL", "h5py", "zarr", "numcodecs", "scipy", "numpy.lib"),
    *("openslide", "pydicom", "pylibCZIrw", "nd2", "liffile", "defusedxml"),
    *("gzip", "zipfile", "zlib", "json", "xml", "csv", "_csv", "struct"),
}
"""The packages that decode files for us."""


class Malformed(ValueError):
    """Our own check has found something in a file that cannot be. `refusing` names the file."""


class OtherFormat(Exception):
    """A reader has found a file to be of the format with this `ending`, whatever it is called."""

    def __init__(self, ending: str) -> None:
        super().__init__(ending)
        self.ending = ending


class ReaderError(InputError):
    """Our own code failed on a file, which may well be sound. `__cause__` is the original error."""


def check_memory(name: object, size: int) -> None:
    """Raise `InputError` if the file `name` would put too many bytes, `size`, into memory."""
    if size > MAX_BYTES:
        raise InputError(
            f"{name}: would need {size / 2**30:.3g} GiB of memory at once; the limit is "
            f"{MAX_BYTES // 2**30} GiB. Tiled OME-TIFF and ENVI files are read in parts."
        )


def check_text_size(path: Path, limit: int = MAX_TEXT_BYTES) -> None:
    """Raise `InputError` if a text file has more than `limit` bytes."""
    if path.stat().st_size > limit:
        raise InputError(f"{path}: such text files are limited to {limit // 2**20} MiB.")


def check_shape(name: object, shape: tuple[int, ...]) -> None:
    """Refuse a `(band, y, x)` shape that is empty or beyond any real image."""
    if min(shape) < 1:
        raise InputError(f"{name}: the image holds no pixels.")
    if shape[0] > MAX_BANDS:
        raise InputError(f"{name}: has {shape[0]:,} bands; the limit is {MAX_BANDS:,}.")
    if max(shape[1:]) > MAX_SIDE:
        raise InputError(f"{name}: is {max(shape[1:]):,} pixels across; the limit is {MAX_SIDE:,}.")


def check_length(path: Path, needed: int) -> None:
    """Refuse a file that ends before the last byte that its header promises."""
    if (size := path.stat().st_size) < needed:
        raise InputError(
            f"{path}: the file is cut short: it has {size:,} bytes, but its header "
            f"describes {needed:,}. Copy it again."
        )


@contextmanager
def refusing(name: object) -> Iterator[None]:
    """Name the file in whatever goes wrong in the block.

    Decoders raise every kind of error on damaged input, so what counts is where an error arose.
    Only a decoder's, or `Malformed`, is blamed on the file; any other from our own code becomes a
    `ReaderError`.
    """
    try:
        yield
    except (InputError, Cancelled):
        raise
    except MemoryError as error:
        raise InputError(f"{name}: there is not enough free memory to read it.") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno and error.strerror:
            raise InputError(f"{error.filename or name}: {_brief(error.strerror)}.") from error
        cause = _brief(str(error) or type(error).__name__)
        modules, place = _origin(error)
        if isinstance(error, Malformed) or any(
            f"{m}.".startswith(f"{d}.") for m in modules for d in _DECODERS
        ):
            raise InputError(f"{name}: the file is damaged or cut short ({cause}).") from error
        raise ReaderError(
            f"{name}: napari-mmlbp failed on this file ({type(error).__name__} in {place}: "
            f"{cause}).\nThat is a fault of the program. Please report it, with this message."
        ) from error


def _origin(error: Exception) -> tuple[list[str], str]:
    """The modules that an error came through before it reached our code, and where it did."""
    modules: list[str] = []
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        if module.startswith("napari_mmlbp."):
            modules, place = [], f"{module.partition('.')[2]}, line {line}"
        else:
            modules.append(module)
    return [*modules, type(error).__module__], place


def _brief(text: str) -> str:
    return " ".join(text.split())[:160]
