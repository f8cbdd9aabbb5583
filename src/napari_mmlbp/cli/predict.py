"""`mmlbp predict`: grade cubes into DIR/grades.csv. Run again, it goes on where it stopped."""

import argparse
import sys
import time
from datetime import timedelta
from functools import partial
from pathlib import Path

from napari_mmlbp.cli._learning import add_scheduler_option
from napari_mmlbp.cli._progress import progress_bar
from napari_mmlbp.cli._reading import add_reading_options, source_for
from napari_mmlbp.cli._remarks import MOST_LISTED, print_failures, print_remarks

_FIRST_LOG_SECONDS, _LOG_SECONDS = 3, 30


class _Log:
    """A line now and then, for a long run whose output goes to a file and so shows no bar."""

    def __init__(self) -> None:
        self._task, self._start, self._next = "", 0.0, 0.0

    def __call__(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        if task != self._task:
            self._task, self._start, self._next = task, now, now + _FIRST_LOG_SECONDS
        if now >= self._next and 0 < done < total:
            left = timedelta(seconds=round((now - self._start) * (total - done) / done))
            print(f"{task}: {100 * done // total} %, about {left} left", flush=True)
            self._next = now + _LOG_SECONDS


def add_to(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("predict", help="grade cubes with a model", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a .mmlbp file, or colorectal-he for the starter model")
    add(
        "inputs",
        nargs="+",
        type=Path,
        metavar="INPUT",
        help="a cube, a folder of cubes, or a table with the column path",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for grades.csv")
    add("--overlap", type=int, default=1, metavar="N", help="cells 1/N of a tile wide (default: 1)")
    add_scheduler_option(parser)
    add_reading_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    from napari_mmlbp.batch.cluster import cluster
    from napari_mmlbp.batch.predicting import FAILED, SUMMARY, predict_files

    with cluster(options.scheduler) as mapper, progress_bar() as progress:
        done = predict_files(
            options.model,
            options.inputs,
            options.out,
            overlap=options.overlap,
            source_for=partial(source_for, options=options),
            progress=progress if sys.stderr.isatty() else _Log(),
            mapper=mapper,
        )
    reused = f" ({done.reused:,} finished earlier)" if done.reused else ""
    tiles = ", ".join(f"{count:,} {status}" for status, count in done.tiles.items())
    print(f"Graded {done.graded:,} image(s){reused}. Tiles: {tiles}.")
    print_remarks(done.left_out, done.notes, MOST_LISTED)
    if len(done.left_out) > MOST_LISTED:
        print(f"{options.out / SUMMARY} names every file that was left out.")
    print(f"Wrote {done.table}", flush=True)
    lead = f"failed and are not in that table; {options.out / FAILED} lists them."
    return print_failures(lead, done.failures, MOST_LISTED)
