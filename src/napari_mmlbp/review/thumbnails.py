"""Small colour pictures of images and tiles, read only when they are asked for."""

import time
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.project.images import ImageEntry, ImageList
from napari_mmlbp.spectra.colour import ColourView, colour_view

_BATCH_SECONDS = 0.15
_OVERSAMPLING = 2  # pixels read for each one shown, along a side, so that nuclei do not flicker


class Thumbnail(NamedTuple):
    """A request for a picture of `box`, at most `side` pixels a side."""

    image: ImageEntry | ImageRef
    """One of the project's images, or a file outside it."""
    box: Box
    side: int


def reduced(view: ColourView, box: Box, side: int) -> np.ndarray:
    """The `(y, x, 3)` uint8 picture of `box`, at most `side` pixels a side.

    It is read from the coarsest level of a pyramid that is fine enough.
    """
    most = max(box.height, box.width) / (_OVERSAMPLING * side)
    level = [view, *(each for each in view.levels if view.shape[0] / each.shape[0] <= most)][-1]
    zoom = level.shape[0] / view.shape[0]
    y, x, height, width = (int(each * zoom) for each in box)
    step = max(1, int(most * zoom))
    picture = Image.fromarray(level[y : y + max(height, 1) : step, x : x + max(width, 1) : step])
    picture.thumbnail((side, side))
    return np.asarray(picture)


def read_thumbnails(
    images: ImageList, wanted: Iterable[Thumbnail]
) -> dict[Thumbnail, np.ndarray | str]:
    """Read the first of `wanted`, and as many more as fit in a moment.

    Returns
    -------
    dict
        For each that was reached, its `reduced` picture, or why its image cannot be read.
    """

    @cache
    def view_of(image: ImageEntry | ImageRef) -> ColourView:
        return colour_view(images.open(image.id) if isinstance(image, ImageEntry) else image.open())

    end = time.monotonic() + _BATCH_SECONDS
    found: dict[Thumbnail, np.ndarray | str] = {}
    for each in wanted:
        try:
            found[each] = reduced(view_of(each.image), each.box, each.side)
        except InputError as error:
            found[each] = str(error)
        if time.monotonic() > end:
            break
    return found
