"""`mmlbp view`: the napari window with the panel."""

import argparse
from pathlib import Path
from typing import Any


def add_to(commands: Any) -> None:
    parser = commands.add_parser("view", help="open napari with the review panel")
    parser.add_argument(
        "path", nargs="?", type=Path, metavar="PATH", help="a project, a cube or a folder of cubes"
    )
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    from napari_mmlbp.ui.window import show

    show(options.path)
