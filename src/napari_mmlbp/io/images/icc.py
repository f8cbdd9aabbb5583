"""ICC profiles, which say what colours a picture's values stand for."""

import functools
import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageCms

from napari_mmlbp.core.cube import Cube, Pixels
from napari_mmlbp.io.images.conversions import noting
from napari_mmlbp.io.lazy import Computed, as_index, window


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform:
    screen = ImageCms.createProfile("sRGB")
    flags = ImageCms.Flags.NOCACHE  # Threads would share its memory of the last pixel.
    return ImageCms.buildTransform(io.BytesIO(profile), screen, "RGB", "RGB", flags=flags)


def with_checked_profile(cube: Cube) -> Cube:
    """The cube, without its profile unless that can be applied to its values."""
    if cube.icc_profile is None:
        return cube
    plain = replace(cube, icc_profile=None)
    if not cube.rgb:
        return plain
    try:
        _to_srgb(cube.icc_profile)
    except ImageCms.PyCMSError:
        return noting(plain, "Its colour profile cannot be used, so colours show as stored.")
    return cube


def in_srgb(pixels: Pixels, profile: bytes | None) -> Pixels:
    """Lazy uint8 `(3, y, x)` colours for a screen. Without a profile they are so already."""
    if profile is None:
        return pixels

    def compute(channels: Sequence[int], rows: range, columns: range) -> np.ndarray:
        stored = Image.fromarray(np.dstack(list(window(pixels, range(3), rows, columns))))
        return np.asarray(_to_srgb(profile).apply(stored)).transpose(2, 0, 1)[as_index(channels)]

    return Computed(pixels, 3, np.uint8, compute)
