"""Many OME-TIFF tiles, quickly."""

import re
import uuid
from pathlib import Path

import numpy as np
import tifffile

_IDENTIFIER = re.compile(rb'UUID="urn:uuid:([-\w]{36})"')


class Stencil:
    """Writes files like an uncompressed example, with other pixels.

    Tiles of one image differ in nothing but their pixels and their OME identifier, and building
    the tags and the XML anew for each takes several times longer than writing it.
    """

    def __init__(self, example: Path) -> None:
        with tifffile.TiffFile(example) as file:
            series = file.series[0]
            self._dtype = series.dtype.newbyteorder(file.byteorder)
            self._interleaved = series.axes.endswith("S")
            start, size = series.dataoffset, series.nbytes
        self.usable = start is not None
        """False for an example so large that it is stored in blocks."""
        if start is not None:
            content = example.read_bytes()
            self._head, self._tail = content[:start], content[start + size :]
            self._identifier = _IDENTIFIER.findall(self._head + self._tail)[0]

    def write(self, path: Path, values: np.ndarray) -> None:
        """`values` is `(band, y, x)`, in the example's shape."""
        values = np.moveaxis(values, 0, -1) if self._interleaved else values
        identifier = str(uuid.uuid4()).encode()
        with path.open("xb") as file:
            file.write(self._head.replace(self._identifier, identifier))
            file.write(np.ascontiguousarray(values, self._dtype).data)
            file.write(self._tail.replace(self._identifier, identifier))
