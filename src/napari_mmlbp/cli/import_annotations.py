"""`mmlbp import-annotations`: QuPath's regions or a label mask, into a project."""

import argparse
from pathlib import Path
from typing import Any

from napari_mmlbp.core.errors import InputError

_HINT = "See --image, --map, --computed and --offset in 'mmlbp import-annotations --help'."


def add_to(commands: Any) -> None:
    parser = commands.add_parser(
        "import-annotations",
        help="add QuPath annotations or a label mask to a project",
        description="Add QuPath annotations or a label mask to one of a project's images.",
    )
    parser.add_argument("project", type=Path, metavar="PROJECT")
    parser.add_argument("file", type=Path, metavar="FILE", help="GeoJSON, or a PNG or TIFF mask")
    parser.add_argument("--image", help="its name or path, if the project has more than one")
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
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    from napari_mmlbp.export.importing import import_annotations
    from napari_mmlbp.project.project import Project

    classes = dict(map(_pair, options.map))
    with Project(options.project) as project:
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
            raise InputError(f"{error}\n{_HINT}") from error
    print(f"{imported}\n{_HINT}" if imported.skipped else imported)


def _pair(text: str) -> tuple[str, str | None]:
    theirs, equals, ours = text.rpartition("=")
    if not equals:
        raise InputError(f"--map {text}: write the file's class, '=' and ours, such as Tumor=Ca.")
    return theirs, ours.strip() or None
