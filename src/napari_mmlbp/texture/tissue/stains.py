"""Any number of bands as the two planes that structure is measured on."""

import numpy as np

from napari_mmlbp.core.jit import kernel
from napari_mmlbp.texture.tissue.filters import halved, standardise
from napari_mmlbp.texture.tissue.responses import WIDEST

_EOSIN_NM, _HAEMATOXYLIN_NM = (490, 570), (570, 690)
_SHORT_SHARE = 0.4


def brightness_and_tint(values: np.ndarray, wavelengths: np.ndarray | None) -> np.ndarray:
    """Two standardised planes from a square `(band, y, x)` tile, by rising wavelength.

    Brightness is mostly the red, where only haematoxylin absorbs. Tint is the red against the
    green, less what brightness explains, so it follows eosin. No stain vectors are needed. The
    planes are halved until they fit `structure_maps`, and trimmed evenly to a multiple of 8.
    """
    planes = np.empty((2, *values.shape[1:]), np.float32)
    for plane, bands in zip(planes, _long_and_short(len(values), wavelengths), strict=True):
        values[bands].sum(axis=0, dtype=np.float32, out=plane)
    while planes.shape[-1] > WIDEST:
        planes = halved(planes)
    side = planes.shape[-1] // 8 * 8
    middle = slice(margin := (planes.shape[-1] - side) // 2, margin + side)
    planes = np.ascontiguousarray(planes[:, middle, middle])
    standardise(planes)
    _unmix(*planes.reshape(2, -1))
    if standardise(planes)[1, 1] < 1e-3:  # one band, or bands that differ by rounding alone
        planes[1] = 0
    return planes


def _to_brightness_and_tint(long: np.ndarray, short: np.ndarray) -> None:
    shared = own = 0.0
    for i in range(len(long)):
        long[i] += np.float32(_SHORT_SHARE) * short[i]
        shared += long[i] * short[i]
        own += long[i] * long[i]
    explained = np.float32(shared / max(own, 1e-12))
    for i in range(len(long)):
        short[i] = long[i] * explained - short[i]


_unmix = kernel(_to_brightness_and_tint, fastmath=True)


def _long_and_short(count: int, wavelengths: np.ndarray | None) -> tuple[slice, slice]:
    """The red and green bands; where there are none, the last third and the middle third."""
    if wavelengths is not None:
        long, short = (
            slice(*np.searchsorted(wavelengths, nm)) for nm in (_HAEMATOXYLIN_NM, _EOSIN_NM)
        )
        if long.start < long.stop and short.start < short.stop:
            return long, short
    first, second = count // 3, count * 2 // 3
    return slice(second, count), slice(first, max(second, 1))
