"""One co-occurrence feature for many windows at once; `cooccurrence.py` defines the features."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from napari_mmlbp.texture.cooccurrence import DIRECTIONS
from napari_mmlbp.texture.maps.features import MapSettings
from napari_mmlbp.texture.maps.sliding import Windows, number_keys, sums_over_counts

COUNTED = ("energy", "entropy")
"""The features that need a table of counts. The others are means over pairs."""
_FIXED_POINT = 2**32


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
