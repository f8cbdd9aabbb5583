"""`mmlbp evaluate`."""

import argparse
from pathlib import Path

from napari_mmlbp.cli._learning import add_learning_options, labelled_tiles
from napari_mmlbp.cli._progress import progress_bar


def add_to(commands: argparse._SubParsersAction) -> None:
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
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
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
