"""What the texture functions ask of their input. Kernels check no bounds, so these come first."""

import numpy as np
from numpy.typing import ArrayLike

from napari_mmlbp.core.errors import InputError

NOT_FINITE = "Texture cannot be measured on missing (NaN) or infinite values."


def as_bands(data: ArrayLike) -> np.ndarray:
    """`data` as a `(band, y, x)` array of real numbers."""
    if type(data) is not np.ndarray and np.ma.is_masked(data):  # `np.ma` is slow to import
        raise InputError("Texture cannot be measured on masked pixels.")
    array = np.asarray(data)
    if array.ndim != 3 or array.size == 0:
        raise InputError(f"Texture needs (band, y, x) pixels, not the shape {array.shape}.")
    if array.dtype.kind not in "buif":
        raise InputError(f"Texture needs real numbers, not {array.dtype.name}.")
    return array


def require_side(array: np.ndarray, side: int, purpose: str) -> None:
    """Raise `InputError`, naming `purpose`, if a tile is under `side` pixels high or wide."""
    height, width = array.shape[-2:]
    if min(height, width) < side:
        raise InputError(
            f"A tile of {height} × {width} pixels is too small for {purpose}: "
            f"it needs at least {side} × {side}."
        )


def require_finite(array: np.ndarray) -> None:
    """Raise `InputError` if any value is NaN or infinite."""
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(NOT_FINITE)
