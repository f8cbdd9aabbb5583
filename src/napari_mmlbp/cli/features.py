"""`mmlbp features`: write a table of named texture features, with one row per tile."""

import argparse
from functools import partial
from pathlib import Path

from napari_mmlbp.cli._learning import add_recipe_options, add_scheduler_option
from napari_mmlbp.cli._progress import progress_bar
from napari_mmlbp.cli._reading import source_for
from napari_mmlbp.cli._remarks import print_failures, print_remarks


def add_to(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("features", help="write features per tile", description=__doc__)
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        type=Path,
        metavar="INPUT",
        help="cubes, folders of cubes, a table with the column path, or a project",
    )
    add("--out", type=Path, required=True, metavar="CSV", help="the table to write")
    add("--model", help="use this model's recipe, bands and tile size")
    add("--labelled", action="store_true", help="the folder's subfolders are classes")
    add("--overwrite", action="store_true", help="replace CSV if it exists")
    add_scheduler_option(parser)
    add_recipe_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from napari_mmlbp.batch.cluster import cluster
    from napari_mmlbp.batch.features import write_features
    from napari_mmlbp.batch.inputs import Account

    account = Account()
    with cluster(options.scheduler) as mapper, progress_bar() as progress:
        tiles, features = write_features(
            options.inputs,
            options.out,
            options.recipe,
            model=options.model,
            tile=options.tile,
            bands=options.bands,
            labelled=options.labelled,
            overwrite=options.overwrite,
            source_for=partial(source_for, options=options),
            progress=progress,
            mapper=mapper,
            account=account,
        )
    print_remarks(account.left_out, account.notes)
    print(f"Wrote {options.out}: {features:,} features of {tiles:,} tile(s).")
    return print_failures("failed and are not in that table.", account.failures)
