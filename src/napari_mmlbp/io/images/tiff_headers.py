"""Opening a small TIFF without parsing it, where one with the very same header was just opened.

Parsing a tile's header takes longer than measuring its texture, and the tiles of a folder
usually differ in their pixels alone.
"""

import re
import threading
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.io.images.axes import Answers, Raw

_SMALL_BYTES = 4 * 2**20
_UUID = re.compile(rb'UUID="urn:uuid:[0-9a-f-]{36}"')  # OME gives each file its own


class _Known(NamedTuple):
    header: bytes
    pixels: Raw
    cube: Cube


_BY_SIZE: LRUCache[tuple[int, str, Answers], _Known] = LRUCache(16)
_LOCK = threading.Lock()


def remember(path: Path, answers: Answers, cube: Cube) -> None:
    """Keep a cube that was just read from `path`, if its header alone decides how it is read."""
    pixels, size = cube.data, path.stat().st_size
    # Whether the last of two or four bands is opacity depends on its values.
    if size > _SMALL_BYTES or not isinstance(pixels, Raw) or cube.levels or cube.bands in (2, 4):
        return
    header = _header(path, pixels)
    if b"FileName" not in header and b"MetadataFile" not in header:  # as OME names other files
        with _LOCK:
            _BY_SIZE[size, path.suffix, answers] = _Known(header, pixels, cube)


def recall(path: Path, answers: Answers) -> Cube | None:
    """The cube in `path`, if all but its pixels equals a file that is remembered."""
    size = path.stat().st_size
    with _LOCK:
        known = _BY_SIZE.get((size, path.suffix, answers))
    if known is None or _header(path, known.pixels) != known.header:
        return None
    return replace(known.cube, data=known.pixels.in_file(path))


def _header(path: Path, pixels: Raw) -> bytes:
    """All of a file before and behind its pixels."""
    with path.open("rb") as file:
        before = file.read(pixels.stored_bytes.start)
        file.seek(pixels.stored_bytes.stop)
        return _UUID.sub(b"", before + file.read(), count=1)
