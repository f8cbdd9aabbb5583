"""The sizes past which a file is refused, and the turning of libraries' errors into refusals."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_mmlbp.errors import InputError
from napari_mmlbp.jobs import Cancelled

MAX_BANDS = 10_000
MAX_SIDE = 2_000_000
MAX_BYTES = 4 * 2**30
"""The most that one read, or one compressed part of a file, may put into memory."""
MAX_TEXT_BYTES = 64 * 2**20
"""The longest header, table or wavelength list."""


def check_memory(name: object, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{name}: would need {size / 2**30:.3g} GiB of memory at once; the limit is "
            f"{MAX_BYTES // 2**30} GiB. Tiled OME-TIFF and ENVI files are read in parts."
        )


def check_text_size(path: Path) -> None:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: text files are limited to {MAX_TEXT_BYTES // 2**20} MiB.")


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
    """Name the file in whatever goes wrong: decoders raise every kind of error on damaged input."""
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
        raise InputError(f"{name}: the file is damaged or cut short ({cause}).") from error


def _brief(text: str) -> str:
    return " ".join(text.split())[:160]
