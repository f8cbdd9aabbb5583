"""Texture as pictures: a feature at every place of a cube, computed only where it is read.

`MapPixels` cuts a request into blocks. Within a block, kernels measure many sliding `Windows` at
once; `cooccurrence` and `lbp` define the features.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy import uint64
from numpy.typing import ArrayLike

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress, kernel, no_progress, parallel_map
from napari_mmlbp.io.images.registry import files_of
from napari_mmlbp.io.lazy import Computed, LazyArray
from napari_mmlbp.spectra.bands import spectral_ranges
from napari_mmlbp.spectra.colour import band_limits
from napari_mmlbp.texture.cooccurrence import DIRECTIONS, quantise
from napari_mmlbp.texture.lbp import LARGEST, mmlbp_codes
from napari_mmlbp.texture.map_settings import CODE, FEATURES, PAIRS, PATTERN_GROUPS, MapSettings

NO_CODE = 255
"""In a map of codes: a pixel whose ring or bands touch a missing value."""
_BLOCK_SIDE = 256
_BLOCK_VALUES = 2**22

COUNTED = ("energy", "entropy")
"""The features that need a table of counts. The others are means over pairs."""
_FIXED_POINT = 2**32


def texture_map(
    cube: Cube,
    feature: str = "entropy",
    *,
    bands: Sequence[int] | None = None,
    limits: ArrayLike | None = None,
    **settings: Any,
) -> Cube:
    """Make a lazy map of a feature, with one plane per band or run of bands.

    Parameters
    ----------
    cube : Cube
    feature : str
        A key of `FEATURES`.
    bands : sequence of int, optional
        By default all.
    limits : array_like of shape (2,) or (band, 2), optional
        The low and high values to quantise between. By default they span the central 99.6 % of
        each band.
    **settings
        Fields of `MapSettings`.

    Returns
    -------
    Cube
        Cell `(row, column)` covers `stride` pixels a side, and holds the feature of the window
        centred on it, moved inward at the cube's edges. Where a pixel there is missing it is NaN,
        or `NO_CODE` in a map of codes.

    Raises
    ------
    InputError
        If the settings are out of range, or do not fit the cube.
    """
    pixels = MapPixels(cube, MapSettings(feature, **settings), bands, limits)
    title, how = FEATURES[feature].title, pixels.settings.describe()
    return Cube(
        pixels,
        pixel_size=cube.pixel_size and cube.pixel_size * pixels.settings.step,
        band_names=tuple(f"{title}, {plane.name} ({how})" for plane in pixels.planes),
        nodata=NO_CODE if pixels.settings.family == CODE else None,
    )


def save_map(
    path: Path | str, texture: Cube, progress: Progress = no_progress, *, overwrite: bool = False
) -> None:
    """Compute a map from `texture_map` and write it as OME-TIFF, a part at a time.

    Raises
    ------
    InputError
        If `path` is a file of the image, or exists and `overwrite` is not set.
    """
    from napari_mmlbp.io.images.ome_writer import write_ome_tiff  # tifffile is slow to import

    pixels, done = texture.data, 0
    if not isinstance(pixels, MapPixels):
        raise InputError("Only a map made by texture_map can be saved this way.")
    if (path := Path(path)).exists():
        if pixels.cube.path and any(map(path.samefile, files_of(pixels.cube.path))):
            raise InputError(f"{path} is the image itself. Choose another name for the map.")
        if not overwrite:
            raise InputError(f"{path} already exists. Choose another name, or allow overwriting.")

    def advance(cells: int) -> None:
        nonlocal done
        done += cells
        progress("Mapping texture", done, pixels.size)

    watched = Computed(pixels, len(pixels), pixels.dtype, partial(pixels.compute, advance=advance))
    write_ome_tiff(path, replace(texture, data=watched))


def read_filled(cube: Cube, box: Box, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The values in `box` with 0 for missing ones, and the `(y, x)` places where any is missing."""
    values = cube.read(box, bands)
    missing = np.zeros(values.shape, bool) if cube.nodata is None else values == cube.nodata
    if values.dtype.kind == "f":
        missing |= ~(np.abs(values) < np.float32(LARGEST))
    return np.where(missing, 0, values) if missing.any() else values, np.logical_or.reduce(missing)


class Plane(NamedTuple):
    """One picture of a map: its name, and the bands that it is made from."""

    name: str
    bands: tuple[int, ...]
    """A run; or one band; or one between its two spectral neighbours."""


def planes_of(cube: Cube, settings: MapSettings, bands: Sequence[int] | None = None) -> list[Plane]:
    """One plane per band or run of `bands`, by rising wavelength and never across a gap."""
    chosen = set(range(cube.bands) if bands is None else bands)
    if not chosen or not chosen <= set(range(cube.bands)):
        raise InputError(f"{cube.name}: the chosen bands are not among its {cube.bands} bands.")
    ranges = [
        [band for band in each[:: -1 if cube.rgb else 1].tolist() if band in chosen]
        for each in spectral_ranges(cube.wavelengths, cube.seams, cube.bands)
    ]
    if settings.feature in ("mmlbp", "spectral"):
        return [
            Plane(cube.band_label(band), (each[at - 1], band, each[(at + 1) % len(each)]))
            for each in ranges
            for at, band in enumerate(each)
        ]
    size = settings.subset if settings.family == PAIRS else 1
    if size > (longest := max(map(len, ranges))):
        raise InputError(
            f"{cube.name}: S is {size}, but at most {longest} of the chosen bands lie together."
        )
    runs = (each[at : at + size] for each in ranges for at in range(len(each) - size + 1))
    return [Plane(_name(cube, run), tuple(run)) for run in runs]


def _name(cube: Cube, run: Sequence[int]) -> str:
    first, last = cube.band_label(run[0]), cube.band_label(run[-1])
    return first if len(run) == 1 else f"{first} to {last}"


def plane_showing(planes: Sequence[Plane], band: int) -> int:
    """The index of the plane that has `band` nearest its middle; the first if none has it."""

    def off_centre(bands: tuple[int, ...]) -> int:
        places = (at for at, each in enumerate(bands) if each == band)
        return min((abs(2 * at + 1 - len(bands)) for at in places), default=2 * len(bands))

    return min(range(len(planes)), key=lambda index: off_centre(planes[index].bands))


class Windows(NamedTuple):
    """Windows of one size on a plane. One starts at each of the rows `ys` and columns `xs`."""

    ys: np.ndarray
    """Never falling, like `xs`."""
    xs: np.ndarray
    height: int
    width: int

    def shrunk(self, rows: int, columns: int) -> "Windows":
        """The windows with the same starts, less high and less wide by so many pixels."""
        return self._replace(height=self.height - rows, width=self.width - columns)

    def sums(self, plane: np.ndarray) -> np.ndarray:
        """The `(y, x)` sum over each window, at a cost that does not depend on their size.

        `plane` holds float64, or whole numbers that fit int32.
        """
        return _sums(np.ascontiguousarray(plane, np.int32 if plane.itemsize <= 4 else float), *self)


class MapPixels(LazyArray):
    """`(plane, row, column)` values, computed in blocks that each read the margin they need."""

    def __init__(
        self,
        cube: Cube,
        settings: MapSettings,
        bands: Sequence[int] | None = None,
        limits: ArrayLike | None = None,
    ) -> None:
        self.cube, self.settings = cube, settings
        self.planes = planes_of(cube, settings, bands)
        if settings.family != CODE and min(cube.height, cube.width) < settings.least_side:
            raise InputError(f"{cube.name} is too small for {settings.describe()}.")
        if limits is None:
            limits = band_limits(cube) if settings.family == PAIRS else (0, 1)
        self.limits = np.broadcast_to(limits, (cube.bands, 2))
        """`(band, 2)`: the values that co-occurrence levels span."""
        self.block = self._block_side()
        """The side of a block in the cube's pixels."""
        cells = [-(-side // settings.step) for side in (cube.height, cube.width)]
        dtype = np.uint8 if settings.family == CODE else np.float32
        super().__init__(cube.name, (len(self.planes), *cells), dtype, (1, *cells))

    def compute(
        self,
        planes: Sequence[int],
        rows: range,
        columns: range,
        advance: Callable[[int], object] = lambda cells: None,
    ) -> np.ndarray:
        """The values at these rising positions; `advance` hears of each block's cells."""
        out = np.empty((len(planes), len(rows), len(columns)), self.dtype)
        blocks = list(product(self._cut(rows), self._cut(columns), range(len(planes))))

        def fill(block: tuple[slice, slice, int]) -> int:
            down, across, at = block
            bands = self.planes[planes[at]].bands
            measure = self._codes if self.settings.family == CODE else self._windowed
            out[at, down, across] = values = measure(bands, rows[down], columns[across])
            return values.size

        for cells in parallel_map(fill, blocks) if len(blocks) > 1 else map(fill, blocks):
            advance(cells)
        return out

    def _read(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        return self.compute(bands, rows, columns)

    def _block_side(self) -> int:
        """Means get blocks that grow with the window, so the margin's share stays the same."""
        settings = self.settings
        if settings.family == CODE:
            return 2 * _BLOCK_SIDE
        wanted = settings.window * (2 if settings.feature in COUNTED else 3)
        return max(
            _BLOCK_SIDE, min(wanted, int((_BLOCK_VALUES / len(self.planes[0].bands)) ** 0.5))
        )

    def _cut(self, cells: range) -> Iterator[slice]:
        count = max(1, self.block // (cells.step * self.settings.step))
        return (slice(start, start + count) for start in range(0, len(cells), count))

    def _codes(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        cube, radius = self.cube, self.settings.radius
        reach = 0 if self.settings.feature == "spectral" else radius
        top, left = max(rows[0] - reach, 0), max(columns[0] - reach, 0)
        bottom = min(rows[-1] + reach + 1, cube.height)
        right = min(columns[-1] + reach + 1, cube.width)
        values, missing = read_filled(cube, Box(top, left, bottom - top, right - left), bands)
        codes = mmlbp_codes(values, radius)[len(bands) // 2]
        if self.settings.feature == "spatial":
            codes -= 30  # a band alone is its own neighbour on both sides
        elif self.settings.feature == "spectral":
            codes //= 10
        if missing.any():
            (height, width), side = missing.shape, 2 * reach + 1
            around = Windows(np.arange(height), np.arange(width), side, side)
            codes[around.sums(np.pad(missing, reach)) > 0] = NO_CODE
        wanted = codes[rows[0] - top :: rows.step, columns[0] - left :: columns.step]
        return wanted[: len(rows), : len(columns)]

    def _windowed(self, bands: Sequence[int], rows: range, columns: range) -> np.ndarray:
        cube, settings = self.cube, self.settings
        ys, height = self._starts(rows, cube.height)
        xs, width = self._starts(columns, cube.width)
        box = Box(*map(int, (ys[0], xs[0], ys[-1] - ys[0] + height, xs[-1] - xs[0] + width)))
        values, missing = read_filled(cube, box, bands)
        windows = Windows(ys - box.y, xs - box.x, height, width)
        if settings.family == PAIRS:
            run = quantise(values, settings.levels, *self.limits[list(bands)].T)
            result = pair_feature(run, windows, settings)
        else:
            radius, (first, last) = settings.radius, PATTERN_GROUPS[settings.feature]
            riu2 = mmlbp_codes(values, radius)[0, radius:-radius, radius:-radius] - 30
            inner = windows.shrunk(2 * radius, 2 * radius)
            result = inner.sums((riu2 >= first) & (riu2 <= last)) / (inner.height * inner.width)
        if missing.any():
            result[windows.sums(missing) > 0] = np.nan
        return result

    def _starts(self, cells: range, length: int) -> tuple[np.ndarray, int]:
        """Along one axis: where each cell's window starts, and its side."""
        side, stride = min(self.settings.window, length), self.settings.stride
        centred = np.arange(cells.start, cells.stop, cells.step) * stride - (side - stride) // 2
        return centred.clip(0, length - side), side


def pair_feature(run: np.ndarray, windows: Windows, settings: MapSettings) -> np.ndarray:
    """The `(y, x)` feature of each window of a `(band, y, x)` run of levels."""
    values = _spectra(run) if settings.feature in COUNTED else run.astype(np.int32)
    directions = list(DIRECTIONS) if settings.direction is None else [settings.direction]
    _, height, width = run.shape
    total = np.zeros((len(windows.ys), len(windows.xs)))
    for degrees in directions:
        dy, dx = (settings.distance * step for step in DIRECTIONS[degrees])
        first = values[..., -dy:, max(-dx, 0) : width - max(dx, 0)]
        second = values[..., : height + dy, max(dx, 0) : width - max(-dx, 0)]
        total += _MEASURES[settings.feature](first, second, windows.shrunk(abs(dy), abs(dx)))
    return total / len(directions)


def _spectra(run: np.ndarray) -> np.ndarray:
    """`(y, x)` numbers that are equal just where all the bands are."""
    numbers = run[0].astype(np.int64)
    for start in range(1, len(run), 4):
        for band in run[start : start + 4]:
            numbers = numbers << 8 | band
        numbers = number_keys(numbers.ravel()).reshape(numbers.shape).astype(np.int64)
    return numbers


def _counted(name: str, first: np.ndarray, second: np.ndarray, windows: Windows) -> np.ndarray:
    keys = np.minimum(first, second) << 31 | np.maximum(first, second)
    cells = number_keys(keys.ravel()).reshape(keys.shape)
    pairs = windows.height * windows.width
    starts = np.zeros(cells.max() + 1, np.uint32)
    starts[cells[first == second]] = pairs
    gains, whole = _gains(name, pairs)
    sums = sums_over_counts(cells, starts, gains, windows)
    return sums / whole if name == "energy" else (whole - sums) / (2 * pairs * _FIXED_POINT)


@lru_cache(maxsize=8)
def _gains(name: str, pairs: int) -> tuple[np.ndarray, int]:
    """The steps of Σ n² or Σ n log2 n, and its value on a flat window.

    A pair of unlike spectra adds one to two cells, and a pair of like ones adds two to one cell.
    The latter count through the second half of the table.
    """
    n = np.arange(2 * pairs + 1)
    worth = n * n if name == "energy" else (n * np.log2(n.clip(1)) * _FIXED_POINT).astype(np.int64)
    return np.concatenate([2 * np.diff(worth[: pairs + 1]), np.diff(worth[::2])]), int(worth[-1])


def _mean(plane: np.ndarray, windows: Windows) -> np.ndarray:
    sums = windows.sums(plane)
    sums /= windows.height * windows.width
    return sums


def _squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("kyx,kyx->yx", values, values)


def _inertia(first: np.ndarray, second: np.ndarray, windows: Windows) -> np.ndarray:
    return _mean(_squares(first - second), windows)


def _homogeneity(first: np.ndarray, second: np.ndarray, windows: Windows) -> np.ndarray:
    return _mean(1 / (1 + _squares(first - second)), windows)


def _inverse_difference(first: np.ndarray, second: np.ndarray, windows: Windows) -> np.ndarray:
    return _mean(1 / (1 + np.abs(first - second).sum(axis=0, dtype=np.int32)), windows)


def _correlation(first: np.ndarray, second: np.ndarray, windows: Windows) -> np.ndarray:
    """From whole numbers, so that a flat window is recognised exactly."""
    count = 2 * windows.height * windows.width
    spread = count * windows.sums(_squares(first) + _squares(second))
    for band in first + second:
        spread -= windows.sums(band) ** 2
    unlike = count * windows.sums(_squares(first - second))
    return 1 - unlike / np.where(spread > 0, spread, np.inf)


def _moment(order: int, first: np.ndarray, second: np.ndarray, windows: Windows) -> np.ndarray:
    """The third or fourth central moment of Σ (i + j), from its powers about the block's mean."""
    s = (first + second).sum(axis=0, dtype=np.int32)
    s -= round(s.mean())
    power = np.ones(s.shape)
    mean, two, three = (_mean(np.multiply(power, s, out=power), windows) for _ in range(3))
    if order == 3:
        return three - mean * (3 * two - 2 * mean * mean)
    four = _mean(np.multiply(power, s, out=power), windows)
    return np.maximum(four - mean * (4 * three - mean * (6 * two - 3 * mean * mean)), 0)


_MEASURES: dict[str, Callable[[np.ndarray, np.ndarray, Windows], np.ndarray]] = {
    "energy": partial(_counted, "energy"),
    "entropy": partial(_counted, "entropy"),
    "inertia": _inertia,
    "homogeneity": _homogeneity,
    "asymmetry": partial(_moment, 3),
    "prominence": partial(_moment, 4),
    "correlation": _correlation,
    "inverse_difference": _inverse_difference,
}


@kernel
def _sums(plane: np.ndarray, ys: np.ndarray, xs: np.ndarray, height: int, width: int) -> np.ndarray:
    """Exact for whole numbers, as long as a row of windows sums to less than 2⁵³."""
    out = np.empty((len(ys), len(xs)))
    columns, running = np.zeros(plane.shape[1]), np.zeros(plane.shape[1] + 1)
    top = bottom = 0
    for row, y in enumerate(ys):
        for entering in range(max(bottom, y), y + height):
            for x in range(len(columns)):
                columns[x] += plane[entering, x]
        for leaving in range(top, min(bottom, y)):
            for x in range(len(columns)):
                columns[x] -= plane[leaving, x]
        top, bottom, total = y, y + height, 0.0
        for x in range(len(columns)):
            total += columns[x]
            running[x + 1] = total
        for column in range(len(xs)):
            out[row, column] = running[uint64(xs[column] + width)] - running[uint64(xs[column])]
    return out


@kernel
def number_keys(keys: np.ndarray) -> np.ndarray:
    """Give each distinct one of the flat, non-negative int64 `keys` a small number."""
    bits = 1
    while 1 << bits < 2 * len(keys):
        bits += 1
    slots = np.zeros(1 << bits, np.uint32)  # open addressing: 0 is free, n + 1 is number n
    known, numbers = np.empty(len(keys), np.int64), np.empty(len(keys), np.uint32)
    found = 0
    for i, key in enumerate(keys):
        slot = uint64(key) * uint64(0x9E3779B97F4A7C15) >> uint64(64 - bits)
        while slots[slot] and known[uint64(slots[slot] - 1)] != key:
            slot = (slot + uint64(1)) & uint64(len(slots) - 1)
        if not slots[slot]:
            known[found] = key
            found += 1
            slots[slot] = found
        numbers[i] = slots[slot] - 1
    return numbers


@kernel
def sums_over_counts(
    cells: np.ndarray, starts: np.ndarray, gains: np.ndarray, windows: Windows
) -> np.ndarray:
    """For each window, the sum of `gains[n]` over every step of a cell's count from n to n + 1.

    `cells` names each pair's cell, and `starts` holds where each cell starts counting. Moving a
    window down costs two rows of updates; whole-number gains keep the sum free of drift. Four
    windows move abreast, so that the processor need not wait for one count after another.
    """
    ys, xs, height, width = windows
    last = len(xs) - 1
    out, counts = np.empty((len(ys), last + 4), np.int64), np.empty((len(starts), 4), np.uint32)
    for cell in range(len(starts)):
        for window in range(4):
            counts[cell, window] = starts[cell]
    flat = counts.reshape(counts.size)
    for at in range(0, len(xs), 4):
        lefts = xs[at], xs[min(at + 1, last)], xs[min(at + 2, last)], xs[min(at + 3, last)]
        totals, top, bottom = (0, 0, 0, 0), 0, 0
        for row in range(len(ys) + 1):
            y = ys[row] if row < len(ys) else bottom  # a last step empties the counts
            for leaving in range(top, min(bottom, y)):
                totals = _count_row(cells, leaving, lefts, width, flat, gains, totals, -1)
            if row < len(ys):
                for entering in range(max(bottom, y), y + height):
                    totals = _count_row(cells, entering, lefts, width, flat, gains, totals, 1)
                top, bottom = y, y + height
                for window in range(4):
                    out[row, at + window] = totals[window]
    return out[:, : len(xs)]


@register_jitable(forceinline=True)
def _count_row(
    cells: np.ndarray,
    y: int,
    lefts: tuple,
    width: int,
    counts: np.ndarray,
    gains: np.ndarray,
    totals: tuple,
    step: int,
) -> tuple[int, int, int, int]:
    a, b, c, d = totals
    for x in range(width):
        a += _count(counts, 4 * cells[uint64(y), uint64(lefts[0] + x)], gains, step)
        b += _count(counts, 4 * cells[uint64(y), uint64(lefts[1] + x)] + 1, gains, step)
        c += _count(counts, 4 * cells[uint64(y), uint64(lefts[2] + x)] + 2, gains, step)
        d += _count(counts, 4 * cells[uint64(y), uint64(lefts[3] + x)] + 3, gains, step)
    return a, b, c, d


@register_jitable(forceinline=True)
def _count(counts: np.ndarray, cell: int, gains: np.ndarray, step: int) -> int:
    """Move a count by a `step` of 1 or -1, and return what the sum gains by it."""
    before = counts[uint64(cell)]
    counts[uint64(cell)] = after = np.uint32(before + step)
    return gains[before] if step > 0 else -gains[after]
