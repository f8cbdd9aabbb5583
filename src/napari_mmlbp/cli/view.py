"""`mmlbp view`: the napari window with the panel."""

import argparse
from pathlib import Path
from typing import Any

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.ui.display import window_obstacle


def add_to(commands: Any) -> None:
    parser = commands.add_parser("view", help="open napari with the review panel")
    parser.add_argument(
        "path", nargs="?", type=Path, metavar="PATH", help="a project, a cube or a folder of cubes"
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    if obstacle := window_obstacle():
        raise InputError(f"No window can open: {obstacle}.")
    from napari_mmlbp.ui.window import show

    show(options.path)
