"""The options of every command that reads cubes."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from napari_mmlbp.image_ref import ImageRef

_OPTIONS = (
    "axes", "variable", "plane", "wavelengths", "pixel_size", "rgb",
    "calibrate", "white", "dark", "glass", "infrared", "confirmed",
)  # fmt: skip


def _box(text: str) -> tuple[int, ...]:
    parts = text.replace(",", " ").split()
    if len(parts) != 4 or not all(part.isdecimal() for part in parts):
        raise argparse.ArgumentTypeError("expected four whole numbers, as in 0,0,50,50")
    return tuple(map(int, parts))


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading").add_argument
    add("--axes", help="order of the axes if a file does not say: YXC has the bands last")
    add("--variable", metavar="NAME", help="the array to read from a file that holds several")
    add("--plane", type=int, metavar="N", help="the focal plane or time point, counted from 1")
    add("--wavelengths", metavar="NM", help="500:10:650, a list, or a text file")
    add("--pixel-size", metavar="UM", help="micrometres per pixel")
    add("--rgb", action=argparse.BooleanOptionalAction, help="whether three bands are colours")
    add = parser.add_argument_group("calibration").add_argument
    add("--white", type=Path, metavar="CUBE", help="white reference (default: beside the cube)")
    add("--dark", type=Path, metavar="CUBE", help="dark reference (default: beside the cube)")
    add("--glass", type=_box, metavar="Y,X,HEIGHT,WIDTH", help="bare glass to use as white")
    add("--no-calibration", dest="calibrate", action="store_false", help="use the stored values")
    add(
        "--strict-references",
        dest="confirmed",
        action="store_const",
        const=(),
        help="take a file such as White.tif or Dark.tif for a specimen, without asking",
    )
    add("--infrared", type=Path, metavar="CUBE", help="a second cube of the same field to join")


def source_for(path: Path | str, options: argparse.Namespace) -> "ImageRef":
    """How to get the cube at `path`, by the options of `add_reading_options`."""
    from napari_mmlbp.image_ref import ImageRef

    return ImageRef(Path(path), **{name: getattr(options, name) for name in _OPTIONS})
