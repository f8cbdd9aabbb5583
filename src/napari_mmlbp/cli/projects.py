"""The commands that work on a project: `demo`, `view`, the import and the exports."""

import argparse
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_mmlbp.cli.options import mapped_classes
from napari_mmlbp.cli.output import progress_bar
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.files import user_folder
from napari_mmlbp.ui.window import window_obstacle

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model
    from napari_mmlbp.project.project import Project

_IMPORT_HINT = "See --image, --map, --computed and --offset in 'mmlbp import-annotations --help'."


def add_commands(commands: argparse._SubParsersAction) -> None:
    """Add this module's subcommands to the parser."""
    _add_demo(commands)
    _add_view(commands)
    _add_import(commands)
    _add_exports(commands)


def _add_demo(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "demo",
        help="train on synthetic biopsies and show the grades of another",
        description="Train on synthetic biopsies and show the grades of another. "
        "Run again, it reopens the same demo with your edits.",
    )
    parser.add_argument("--no-window", action="store_true", help="only write the files")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: the user's data folder")
    parser.add_argument("--organ", choices=("colorectal", "prostate"), default="colorectal")
    parser.set_defaults(run=_demo)


def _demo(options: argparse.Namespace) -> None:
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


def _add_view(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("view", help="open napari with the review panel")
    parser.add_argument(
        "path", nargs="?", type=Path, metavar="PATH", help="a project, a cube or a folder of cubes"
    )
    parser.set_defaults(run=_view)


def _view(options: argparse.Namespace) -> None:
    if obstacle := window_obstacle():
        raise InputError(f"No window can open: {obstacle}.")
    from napari_mmlbp.ui.window import show

    show(options.path)


def _add_import(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "import-annotations",
        help="add another program's outlines or a label mask to a project",
        description="Add outlines or a label mask to one of a project's images.",
    )
    parser.add_argument("project", type=Path, metavar="PROJECT")
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="from QuPath, ImageScope, NDP.view, ASAP, HALO or ImageJ, or a PNG or TIFF mask",
    )
    parser.add_argument("--image", help="its name or path, if the project has more than one")
    parser.add_argument(
        "--reader", metavar="NAME", help="who drew them (default: the last at work)"
    )
    parser.add_argument(
        "--map",
        action="append",
        default=[],
        metavar="THEIRS=OURS",
        help="such as Tumor=Ca, 1=BH or Ink=Ignore; Other= skips a class; may be repeated",
    )
    parser.add_argument(
        "--computed", action="store_true", help="also take detections and a model's grades"
    )
    parser.add_argument(
        "--offset",
        type=float,
        nargs=2,
        default=(0, 0),
        metavar=("X", "Y"),
        help="where the image's corner lies on the annotated slide",
    )
    parser.add_argument(
        "--downsample", type=float, default=1, help="the slide's pixels per pixel of the image"
    )
    parser.set_defaults(run=_import)


def _import(options: argparse.Namespace) -> None:
    from napari_mmlbp.project.importing import import_annotations
    from napari_mmlbp.project.project import Project
    from napari_mmlbp.project.readers import find_reader

    classes = mapped_classes(options)
    with Project(options.project) as project, ExitStack() as stack:
        if options.reader:
            reader = find_reader(options.reader, project.readers)
            stack.enter_context(project.labels.on_behalf_of(reader))
        try:
            imported = import_annotations(
                project,
                options.file,
                options.image,
                classes=classes,
                computed=options.computed,
                offset=options.offset,
                downsample=options.downsample,
            )
        except InputError as error:
            raise InputError(f"{error}\n{_IMPORT_HINT}") from error
    print(f"{imported}\n{_IMPORT_HINT}" if imported.skipped else imported)


def _add_exports(commands: argparse._SubParsersAction) -> None:
    def command(name: str, run: Callable[..., int | None], out: str, text: str) -> Any:
        parser = commands.add_parser(name, help=text, description=text[0].upper() + text[1:] + ".")
        parser.add_argument("project", type=Path, metavar="PROJECT")
        parser.add_argument("--out", type=Path, required=True, metavar=out)
        parser.add_argument(
            "--overwrite", action="store_true", help="replace an earlier export at --out"
        )
        parser.set_defaults(run=run)
        return parser

    tiles = command("export", _tiles, "DIR", "write a project's labelled tiles and their manifest")
    results = command("results", _results, "DIR", "write a project's grades as tables and maps")
    report = command("report", _report, "FILE", "write the HTML report of one case")
    marks = command("export-annotations", _annotations, "DIR", "write annotations for QuPath")
    report.add_argument(
        "--each",
        action="store_true",
        help="--out is a folder: write a report for each case, and an index",
    )
    _add_tile_options(tiles)
    for parser in (tiles, results, report):
        parser.add_argument("--model", help="grade with this model, not the project's own")
    for parser in (results, report, marks):
        parser.add_argument("--case", help="only the images of this case")
        parser.add_argument(
            "--image", action="append", default=[], help="only this image; may be repeated"
        )


def _add_tile_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--predictions",
        type=float,
        metavar="CONFIDENCE",
        help="add the model's grades of at least this confidence (0 to 1), marked as predicted",
    )
    parser.add_argument("--raw", action="store_true", help="stored values, without calibration")
    parser.add_argument("--chosen-bands", action="store_true", help="only the project's bands")
    parser.add_argument("--png", action="store_true", help="colour pictures, not OME-TIFF")
    parser.add_argument(
        "--split",
        type=float,
        nargs=3,
        metavar=("TRAIN", "VALIDATION", "TEST"),
        help="split whole cases in these shares, such as 70 15 15",
    )
    parser.add_argument(
        "--anonymise", "--anonymize", action="store_true", help="codes for file and case names"
    )
    parser.add_argument(
        "--key", type=Path, metavar="FILE", help="the key to those codes (default: DIR-key.csv)"
    )


def _project(options: argparse.Namespace) -> "Project":
    from napari_mmlbp.project.project import Project

    return Project(options.project, read_only=True)


def _model(options: argparse.Namespace) -> "Model | None":
    if options.model is None:
        return None
    from napari_mmlbp.samples.starter import find_model

    return find_model(options.model)


def _image_options(options: argparse.Namespace) -> dict[str, Any]:
    return {"images": options.image, "case": options.case, "overwrite": options.overwrite}


def _tiles(options: argparse.Namespace) -> None:
    from napari_mmlbp.export.tiles import TileOptions, export_tiles

    wanted = TileOptions(**{name: getattr(options, name) for name in TileOptions.__match_args__})
    with _project(options) as project, progress_bar() as progress:
        exported = export_tiles(
            project,
            options.out,
            wanted,
            model=_model(options),
            overwrite=options.overwrite,
            progress=progress,
        )
    print(exported)


def _export_graded(write: Callable[..., object], options: argparse.Namespace) -> int:
    """Run an export that grades images, and print its warnings. 1 if an image was left out."""
    from napari_mmlbp.export.results import Caveats

    caveats, model = Caveats(), _model(options)
    with _project(options) as project, progress_bar() as progress:
        write(
            project,
            options.out,
            model=model,
            caveats=caveats,
            progress=progress,
            **_image_options(options),
        )
    print(f"Wrote {options.out}.")
    for warning in caveats:
        print(f"Warning: {warning}")
    return int(bool(caveats.unread))


def _results(options: argparse.Namespace) -> int:
    from napari_mmlbp.export.results import export_results

    return _export_graded(export_results, options)


def _report(options: argparse.Namespace) -> int:
    from napari_mmlbp.export.case_report import write_report, write_reports

    return _export_graded(write_reports if options.each else write_report, options)


def _annotations(options: argparse.Namespace) -> None:
    from napari_mmlbp.export.results import export_annotations

    with _project(options) as project:
        files = export_annotations(project, options.out, **_image_options(options))
    print(f"Wrote {len(files)} GeoJSON file(s) to {options.out}.")
