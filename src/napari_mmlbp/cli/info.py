"""`mmlbp info`: what was read from a cube's file, and what had to be assumed."""

import argparse
import json
from typing import Any

from napari_mmlbp.cli._progress import progress_bar
from napari_mmlbp.cli._reading import add_reading_options, source_for


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "info", help="show a cube's size, wavelengths and calibration", description=__doc__
    )
    parser.add_argument("cube", metavar="CUBE", help="an image file, or a folder of bands")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--check",
        action="store_true",
        help="read every pixel, to find damage and count unusable pixels (small cubes: always)",
    )
    add_reading_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from napari_mmlbp.spectra.facts import check_pixels, facts, in_words, is_quick_to_check

    source = source_for(options.cube, options)
    cube = source.open()
    with progress_bar() as progress:
        unusable = (
            check_pixels(cube, progress) if options.check or is_quick_to_check(cube) else None
        )
    if options.json:
        stored = source.stored().open() if cube.calibrated else cube
        described = facts(cube, unusable) | {"dtype": stored.data.dtype.name}
        print(json.dumps(described, allow_nan=False))
        return
    print(source.path)
    for label, text in in_words(cube, unusable):
        print(f"  {label:<13}{text}")
    for note in cube.assumptions:
        print(f"  {'Note':<13}{note}")
