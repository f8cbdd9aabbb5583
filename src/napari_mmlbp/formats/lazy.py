"""Arrays that read only what is indexed. All of them may be read from many threads at once."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from napari_mmlbp.cube import Pixels
from napari_mmlbp.formats.limits import check_memory, refusing


class LazyArray:
    """A `(band, y, x)` array in native byte order; subclasses say how to read a window of it.

    `chunks` is the shape of the parts that are stored together: windows aligned to it read
    each part of the file once.
    """

    ndim = 3

    def __init__(
        self, name: object, shape: Sequence[int], dtype: Any, chunks: Sequence[int]
    ) -> None:
        self.name = str(name)
        self.shape = tuple(map(int, shape))
        self.dtype: np.dtype = np.dtype(dtype).newbyteorder("=")
        self.chunks = tuple(
            max(1, min(int(chunk), side)) for chunk, side in zip(chunks, self.shape, strict=True)
        )

    def _read(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        """The values at these positions, which rise, lie inside the array and are never empty."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __deepcopy__(self, memo: dict[int, Any]) -> "LazyArray":
        return self  # It cannot be written to, and may hold an open file.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> Any:
        band, row, column = full_key(key, 3)
        bands, band_pick = _span(band, self.shape[0], scattered=True)
        rows, row_pick = _span(row, self.shape[1])
        columns, column_pick = _span(column, self.shape[2])
        if bands and rows and columns:
            values = self.read(bands, rows, columns)
        else:
            values = np.empty((len(bands), len(rows), len(columns)), self.dtype)
        return values[band_pick, row_pick, column_pick]

    def read(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        """`_read`, within the limit on memory and with any failure as a refusal."""
        check_memory(self.name, len(bands) * len(rows) * len(columns) * self.dtype.itemsize)
        with refusing(self.name):
            return self._read(bands, rows, columns)


def full_key(key: Any, ndim: int) -> tuple[Any, ...]:
    """An index with one entry for each axis."""
    parts = key if isinstance(key, tuple) else (key,)
    at = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
    given = parts[:at] + parts[at + 1 :]
    if len(given) > ndim:
        raise IndexError(f"{len(given)} indices for {ndim} axes")
    return given[:at] + (slice(None),) * (ndim - len(given)) + given[at:]


def _span(index: Any, length: int, scattered: bool = False) -> tuple[Any, Any]:
    """The rising positions to read along an axis, and the index that then gives NumPy's answer."""
    if isinstance(index, slice):
        span = range(length)[index]
        return (span, slice(None)) if span.step > 0 else (span[::-1], slice(None, None, -1))
    if np.ndim(index) == 0:
        position = range(length)[operator.index(index)]
        return range(position, position + 1), 0
    positions = np.arange(length)[index]
    if scattered or not positions.size:
        distinct, order = np.unique(positions, return_inverse=True)
        is_rising = np.array_equal(distinct, positions)
        return tuple(distinct.tolist()), slice(None) if is_rising else order
    return range(positions.min(), positions.max() + 1), positions - positions.min()


def as_index(positions: Sequence[int]) -> Any:
    """Rising positions as a slice where they have no gaps or are a range, else as a list."""
    if isinstance(positions, range):
        return slice(positions.start, positions[-1] + 1, positions.step)
    if positions[-1] - positions[0] + 1 == len(positions):
        return slice(positions[0], positions[-1] + 1)
    return list(positions)


def window(pixels: Pixels, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
    """Read rising positions from any `(band, y, x)` array."""
    if isinstance(pixels, LazyArray):
        return pixels.read(bands, rows, columns)
    return np.asarray(pixels[as_index(bands), as_index(rows), as_index(columns)])


def chunks_of(pixels: Pixels) -> tuple[int, ...]:
    """The shape of the parts that `pixels` is stored in; single rows for an array in memory."""
    return pixels.chunks if isinstance(pixels, LazyArray) else (1, 1, pixels.shape[2])


class Computed(LazyArray):
    """An array on the pixel grid of `like`, whose windows a function computes."""

    def __init__(
        self,
        like: Pixels,
        bands: int,
        dtype: Any,
        compute: Callable[[Sequence[int], range, range], np.ndarray],
    ) -> None:
        name = getattr(like, "name", "the image")
        super().__init__(name, (bands, *like.shape[1:]), dtype, chunks_of(like))
        self._compute = compute

    def _read(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        return self._compute(bands, rows, columns)


class Stacked(LazyArray):
    """The bands of several arrays of one height and width, one after the other."""

    def __init__(self, name: object, parts: Sequence[Pixels]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()
        dtype = np.result_type(*{part.dtype for part in parts})
        super().__init__(name, (self._starts[-1], *parts[0].shape[1:]), dtype, chunks_of(parts[0]))

    def _read(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        out = np.empty((len(bands), len(rows), len(columns)), self.dtype)
        cuts = np.searchsorted(bands, self._starts).tolist()
        for part, start, first, end in zip(self._parts, self._starts, cuts, cuts[1:], strict=False):
            if end > first:
                own = [band - start for band in bands[first:end]]
                out[first:end] = window(part, own, rows, columns)
        return out
