"""The options of the commands that read labelled tiles."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from napari_mmlbp.cli._reading import add_reading_options, source_for
from napari_mmlbp.core.jobs import Progress

if TYPE_CHECKING:
    from napari_mmlbp.features.tileset import TileSet


def add_recipe_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--recipe",
        metavar="NAME",
        help="default, mmlbp-glcm, mmlbp, mmlbp-pooled, ssgldm, glcm, lbp-bands or lbp",
    )
    parser.add_argument("--tile", type=int, metavar="PIXELS", help="the side of a tile")
    parser.add_argument(
        "--bands", help="the bands to use, such as 500-650 (default: all good ones)"
    )
    add_reading_options(parser)


def add_scheduler_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="a Dask scheduler, such as tcp://name:8786, whose workers read the images",
    )


def add_learning_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "tiles",
        type=Path,
        metavar="TILES",
        help="a table with the columns path,label,case; a folder per class; or a project",
    )
    parser.add_argument(
        "--search",
        choices=("coarse", "full"),
        default="coarse",
        help="the SVMs' parameter search; full is the paper's, and is slow",
    )
    add_scheduler_option(parser)
    add_recipe_options(parser)


def labelled_tiles(options: argparse.Namespace, progress: Progress) -> "TileSet":
    from napari_mmlbp.api import read_tiles

    return read_tiles(
        options.tiles, options.tile, options.bands, lambda path: source_for(path, options), progress
    )
