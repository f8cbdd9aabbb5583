"""`mmlbp demo`: train on synthetic biopsies and show the grades of another."""

import argparse
from pathlib import Path
from typing import Any

from napari_mmlbp.cli._progress import progress_bar
from napari_mmlbp.core.files import user_folder
from napari_mmlbp.ui.display import window_obstacle


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "demo",
        help="train on synthetic biopsies and show the grades of another",
        description="Train on synthetic biopsies and show the grades of another. "
        "Run again, it reopens the same demo with your edits.",
    )
    parser.add_argument("--no-window", action="store_true", help="only write the files")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: the user's data folder")
    parser.add_argument("--organ", choices=("colorectal", "prostate"), default="colorectal")
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    from napari_mmlbp.export.demo import GRADES, MODEL, OVERLAY, PROJECT, make_demo

    folder = (options.out or user_folder() / f"demo-{options.organ}").resolve()
    with progress_bar() as progress:
        is_new = make_demo(folder, options.organ, progress)
    print(
        "Trained on four synthetic biopsies and graded a fifth; that proves no accuracy."
        if is_new
        else "This synthetic demo was made earlier, and is kept as you left it."
    )
    files = {"Picture": OVERLAY, "Grades": GRADES, "Model": MODEL, "Project": PROJECT}
    for what, name in files.items():
        print(f"  {what + ':':9}{folder / name}", flush=True)
    if options.no_window:
        return
    if obstacle := window_obstacle():
        print(f"No window was opened: {obstacle}.")
        return
    from napari_mmlbp.ui.window import show

    show(folder / PROJECT)
