"""Pictures of tissue and its grades, coloured as in the viewer."""

import math
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from napari_mmlbp.cube import Cube
from napari_mmlbp.export.pages import percent
from napari_mmlbp.export.results import Result
from napari_mmlbp.export.summary import Summary
from napari_mmlbp.jobs import Progress, no_progress
from napari_mmlbp.learn.grades import Status
from napari_mmlbp.review.colouring import Look, cell_colours
from napari_mmlbp.review.shown import Shown
from napari_mmlbp.spectra.colour import ColourView, colour_view
from napari_mmlbp.tiles import Box

_SMALLEST, _LARGEST = 800, 1600  # the longer side of an overview
_THUMBNAIL = 256
_STRIP = 128  # rows of an overview that are read at once


class Overview:
    """A whole cube at a size for a page, with a scale bar."""

    def __init__(self, cube: Cube, progress: Progress = no_progress) -> None:
        view, longer = colour_view(cube), max(cube.height, cube.width)
        self.colours = view.name
        self._cube = cube
        self._zoom = min(_LARGEST / longer, math.ceil(_SMALLEST / longer))
        size = [max(1, round(side * self._zoom)) for side in (cube.width, cube.height)]
        enough = [each for each in view.levels if max(each.shape) >= _LARGEST]
        level = enough[-1] if enough else view
        step = max(1, max(level.shape) // _LARGEST)
        strips, tall = [], _STRIP * step
        for top in range(0, level.shape[0], tall):
            progress("Drawing the image", top, level.shape[0])
            strips.append(level[top : top + tall : step, ::step])
        self._tissue = Image.fromarray(np.concatenate(strips)).resize((size[0], size[1]))

    def plain(self) -> Image.Image:
        return self._with_scale_bar(self._tissue.copy())

    def graded(self, shown: Shown) -> Image.Image:
        grid, picture = shown.grid, self._tissue.copy()
        colours = (255 * cell_colours(shown) * (1, 1, 1, Look().opacity)).round().astype(np.uint8)
        rows, columns = (
            ((np.arange(shown_side) + 0.5) * side / shown_side).astype(int) // grid.step
            for shown_side, side in ((picture.height, grid.height), (picture.width, grid.width))
        )
        tint = Image.fromarray(colours.reshape(*grid.shape, 4)[rows][:, columns])
        picture.paste(tint, mask=tint)
        draw, line = ImageDraw.Draw(picture), max(1, round(0.03 * grid.step * self._zoom))
        for cell in np.flatnonzero(shown.status == Status.UNFAMILIAR).tolist():
            left, top, right, bottom = self._corners(grid.cell(cell))
            draw.line((left, bottom, right, top), "white", line)
        for cell in np.flatnonzero(shown.tile_labels >= 0).tolist():
            colour = shown.classes[shown.tile_labels[cell]].colour
            draw.rectangle(self._corners(shown.tiles.cell(cell)), outline=colour, width=line)
        return self._with_scale_bar(picture)

    def _corners(self, box: Box) -> tuple[float, float, float, float]:
        left, top = box.x * self._zoom, box.y * self._zoom
        width, height = (max(0, side * self._zoom - 1) for side in (box.width, box.height))
        return left, top, left + width, top + height

    def _with_scale_bar(self, picture: Image.Image) -> Image.Image:
        pixels, text = scale_bar(self._cube.width, self._cube.pixel_size)
        unit = max(picture.size) // 60
        draw, length, bottom = ImageDraw.Draw(picture), pixels * self._zoom, picture.height - unit
        right = 2 * unit + max(length, draw.textlength(text, _font(unit)))
        draw.rectangle((unit, bottom - 2.6 * unit, right, bottom), "white", "grey")
        left, top = 1.5 * unit, bottom - 0.8 * unit
        draw.rectangle((left, top, left + max(0, length - 1), top + unit / 3), "black")
        draw.text((left, top - unit / 3), text, "black", _font(unit), anchor="ls")
        return picture


def scale_bar(width: int, pixel_size: float | None) -> tuple[float, str]:
    """The pixels and the caption of a round length, at most a fifth of `width`."""
    most = width / 5 * (pixel_size or 1)
    power = 10.0 ** math.floor(math.log10(most))
    length = max((digit for digit in (2, 5) if digit * power <= most), default=1) * power
    if not pixel_size:
        return length, f"{length:g} pixels"
    return length / pixel_size, f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"


def overlay_picture(result: Result, progress: Progress = no_progress) -> Image.Image:
    """The graded image above its name and a legend with each grade's share of the tissue."""
    image, summary = Overview(result.cube, progress).graded(result.shown), Summary.of(result)
    width, unit = max(image.width, _SMALLEST), max(image.size) // 65
    columns = width // (22 * unit)
    height = image.height + 2 * unit * (2 + math.ceil(len(summary.parts) / columns))
    picture = Image.new("RGB", (width, height), "white")
    picture.paste(image)
    draw, font = ImageDraw.Draw(picture), _font(unit)
    title = f"{result.entry.name} · For research use only"
    draw.text((unit, image.height + unit), " ".join(title.split()), "black", font)
    for index, (part, share) in enumerate(zip(summary.parts, summary.shares, strict=True)):
        row, column = divmod(index, columns)
        x, y = unit + column * (width // columns), image.height + unit * (3 + 2 * row)
        draw.rectangle((x, y, x + unit, y + unit), part.colour, "grey")
        draw.text((x + 1.5 * unit, y), f"{part.name[:28]}  {percent(share)}", "black", font)
    return picture


def tile_picture(view: ColourView, box: Box) -> Image.Image:
    picture = Image.fromarray(view[box.rows, box.columns])
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    return picture


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's font: Pillow's own has no µ and few accents."""
    import matplotlib

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
