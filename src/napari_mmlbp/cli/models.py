"""The commands that make and test models: `train` and `evaluate`."""

import argparse
from pathlib import Path

from napari_mmlbp.cli import predict
from napari_mmlbp.cli.options import (
    add_learning_options,
    labelled_tiles,
)
from napari_mmlbp.cli.output import (
    progress_bar,
)
from napari_mmlbp.core.errors import InputError


def add_commands(commands: argparse._SubParsersAction) -> None:
    """Add this module's subcommands to the parser."""
    _add_train(commands)
    _add_evaluate(commands)
    predict.add_commands(commands)


def _add_train(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("train", help="train a model on labelled tiles")
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="a .mmlbp file")
    add_learning_options(parser)
    parser.set_defaults(run=_train)


def _train(options: argparse.Namespace) -> None:
    from napari_mmlbp.api import train
    from napari_mmlbp.batch.cluster import cluster
    from napari_mmlbp.model.metrics import uncertainty

    out = options.out
    if out.is_dir() or (out.exists() and out.stat().st_size and not _is_model(out)):
        raise InputError(f"{out}: exists and is not a model. Give another name for --out.")
    with cluster(options.scheduler) as mapper, progress_bar() as progress:
        tiles = labelled_tiles(options, progress)
        model = train(
            tiles, options.recipe, search=options.search, progress=progress, mapper=mapper
        )
    model.save(out)
    counts = ", ".join(f"{name} {count}" for name, count in model.tile_counts.items())
    cases = f" from {model.case_count} case(s)" if model.case_count else ""
    for note in model.notes:
        print(note)
    total, validation = sum(model.tile_counts.values()), model.validation
    print(f"Trained '{model.recipe}' on {total} tiles of {model.tile_size} pixels{cases}.")
    bands = f"{len(model.band_labels)} of {model.extractor.input_spec.cube_bands}"
    print(f"Tiles: {counts}. Bands: {bands}.")
    print(
        f"Accuracy {validation.caption}: {100 * validation.accuracy:.1f} % ({uncertainty(model)})"
    )
    print(f"Saved {out}")


def _is_model(path: Path) -> bool:
    """Whether a file is a model. A zip's directory may be damaged, so only its start is read."""
    with path.open("rb") as file:
        start = file.read(4096)
    return start.startswith(b"PK") and b"model.json" in start


def _add_evaluate(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("evaluate", help="measure a recipe by cross-validation")
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for metrics.json and report.html")
    add(
        "--split",
        choices=("case", "tile"),
        default="case",
        help="what to hold out; tile overstates accuracy, and is only for comparing with papers",
    )
    add("--folds", type=int, default=10, metavar="K", help="default: 10")
    add("--repeats", type=int, default=3, metavar="N", help="default: 3")
    add(
        "--study",
        action="append",
        default=[],
        choices=("recipes", "resolution", "cooccurrence", "bands", "ranges"),
        help="add one of the papers' studies; may be given several times",
    )
    add_learning_options(parser)
    parser.set_defaults(run=_evaluate)


def _evaluate(options: argparse.Namespace) -> None:
    from napari_mmlbp.api import evaluate
    from napari_mmlbp.batch.cluster import cluster
    from napari_mmlbp.export.evaluation_report import check_evaluation_folder, write_evaluation
    from napari_mmlbp.model.metrics import interval_in_words

    check_evaluation_folder(options.out)
    with cluster(options.scheduler) as mapper, progress_bar() as progress:
        result = evaluate(
            labelled_tiles(options, progress),
            options.recipe,
            split=options.split,
            folds=options.folds,
            repeats=options.repeats,
            search=options.search,
            studies=options.study,
            progress=progress,
            mapper=mapper,
        )
    write_evaluation(result, options.out)
    for note in result.notes:
        print(note)
    spread = f" ± {100 * result.accuracy_sd:.1f}" if result.protocol.repeats > 1 else ""
    print(
        f"Accuracy {result.caption}: {100 * result.accuracy:.1f}{spread} % "
        f"(95 % interval {interval_in_words(result.interval)}; {len(result.tiles)} tiles)"
    )
    for study in result.studies:
        print(study.title)
        for setting, accuracy, sd in study.rows:
            print(f"  {setting}: {100 * accuracy:.1f} ± {100 * sd:.1f} %")
    print(f"Wrote {options.out / 'metrics.json'} and {options.out / 'report.html'}")
