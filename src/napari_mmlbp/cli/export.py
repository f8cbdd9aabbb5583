"""`mmlbp export`, `results`, `report`, `export-annotations`: what leaves a project."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_mmlbp.cli._progress import progress_bar

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model
    from napari_mmlbp.project.project import Project


def add_to(commands: Any) -> None:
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


def _choice(options: argparse.Namespace) -> dict[str, Any]:
    return {"images": options.image, "case": options.case, "overwrite": options.overwrite}


def _tiles(options: argparse.Namespace) -> None:
    from napari_mmlbp.export.tile_choice import TileOptions
    from napari_mmlbp.export.tiles import export_tiles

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


def _graded(write: Callable[..., object], options: argparse.Namespace) -> int:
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
            **_choice(options),
        )
    print(f"Wrote {options.out}.")
    for warning in caveats:
        print(f"Warning: {warning}")
    return int(bool(caveats.unread))


def _results(options: argparse.Namespace) -> int:
    from napari_mmlbp.export.folders import export_results

    return _graded(export_results, options)


def _report(options: argparse.Namespace) -> int:
    from napari_mmlbp.export.case_report import write_report

    return _graded(write_report, options)


def _annotations(options: argparse.Namespace) -> None:
    from napari_mmlbp.export.folders import export_annotations

    with _project(options) as project:
        files = export_annotations(project, options.out, **_choice(options))
    print(f"Wrote {len(files)} GeoJSON file(s) to {options.out}.")
