"""The `--scale` option of the commands that use a finished model."""

import argparse


def add_scale_option(parser: argparse.ArgumentParser) -> None:
    """Add `--scale`, whose value `load_model` takes."""
    parser.add_argument(
        "--scale",
        type=float,
        metavar="FACTOR",
        help="the images' magnification as a multiple of the model's, such as 2 "
        "(default: from the pixel sizes, or else found from each image)",
    )
