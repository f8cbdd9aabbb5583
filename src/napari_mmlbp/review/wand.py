"""The wand: from a click or a stroke, the connected tissue nearby that looks the same."""

import numpy as np
import shapely
from scipy import ndimage
from shapely.geometry.base import BaseGeometry
from skimage.color import rgb2lab

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.geometry import area_of, bounding_box, outlines, rasterise, rectangle
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.tissue_mask import TissueMask
from napari_mmlbp.spectra.colour import colour_view

REACH = 3
"""How far the wand spreads from the brush, in widths of the brush."""

_SAMPLES = 16  # across the brush, at least, where the image has that many pixels
_BLUR = 0.25  # of the brush's width: tissue is compared, not single nuclei
_LEAST_SPREAD = 1.5  # in CIELAB units, so that an even patch still tolerates a little change
_TOLERANCE = 2.5  # standard deviations of the colours under the brush


def similar_area(
    cube: Cube, tissue: TissueMask | None, touched: BaseGeometry, width: float
) -> BaseGeometry:
    """The tissue around a brush mark that has the colours of the tissue under it.

    Parameters
    ----------
    cube : Cube
    tissue : TissueMask or None
        The area never spreads over glass.
    touched : Polygon
        What the brush covered, in (x, y) pixels; at least partly in the image.
    width : float
        The brush's, in pixels. It sets the reach, and the size of the details that are overlooked.

    Returns
    -------
    Polygon or MultiPolygon
        In (x, y) pixels; empty if the brush touched no tissue.
    """
    near = touched.buffer(REACH * width) & rectangle(Box(0, 0, cube.height, cube.width))
    box, step = bounding_box(near), max(1, int(width / _SAMPLES))
    rows, columns = (np.arange(each.start, each.stop, step) for each in (box.rows, box.columns))
    allowed = rasterise(near, rows, columns) & (tissue.at(rows, columns) if tissue else True)
    if not (seeds := rasterise(touched, rows, columns) & allowed).any():
        return shapely.Polygon()

    blur = max(1, _BLUR * width / step)
    colours = rgb2lab(_picture(cube, rows, columns, step)) * allowed[..., None]
    weights = ndimage.gaussian_filter(allowed.astype(float), blur).clip(min=1e-6)
    colours = ndimage.gaussian_filter(colours, (blur, blur, 0)) / weights[..., None]
    colours -= np.median(colours[seeds], axis=0)
    spread = colours[seeds].T @ colours[seeds] / seeds.sum() + _LEAST_SPREAD**2 * np.eye(3)
    alike = (colours @ np.linalg.inv(spread) * colours).sum(axis=2) < _TOLERANCE**2

    found = ndimage.binary_propagation(seeds & alike, mask=alike & allowed)
    holes, _ = ndimage.label(ndimage.binary_fill_holes(found) & ~found)
    found |= (holes > 0) & (np.bincount(holes.ravel()) < (width / step / 2) ** 2)[holes]
    area = shapely.union_all(outlines(found)[0]).simplify(0.8)
    return area_of(shapely.transform(area, lambda xy: xy * step + (box.x, box.y)) & near)


def _picture(cube: Cube, rows: np.ndarray, columns: np.ndarray, step: int) -> np.ndarray:
    """The colours at pixels that lie `step` apart, from the coarsest level that has them."""
    view = colour_view(cube)
    level = [view, *(each for each in view.levels if each.shape[1] * step >= cube.width)][-1]
    down, across = rows * level.shape[0] // cube.height, columns * level.shape[1] // cube.width
    by = max(1, step * level.shape[1] // cube.width)
    part = level[down[0] : down[-1] + 1 : by, across[0] : across[-1] + 1 : by]
    return part[np.ix_((down - down[0]) // by, (across - across[0]) // by)]
