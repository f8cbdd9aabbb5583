"""What commands print besides their results: progress, notes and failures."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from napari_mmlbp.core.jobs import Progress

MOST_LISTED = 20  # files named on the screen, where a table names them all
_FIRST_LOG_SECONDS, _LOG_SECONDS = 3, 30


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A callback that shows one bar per task, with the time left.

    Bars appear on a terminal only, so that logs and refusals stay free of them.
    """
    bars: dict[str, Any] = {}

    def report(task: str, done: int, total: int) -> None:
        if task not in bars:
            from tqdm import tqdm

            while bars:
                bars.popitem()[1].close()
            bars[task] = tqdm(desc=task, total=total, leave=False, disable=None)
        bars[task].total = total
        bars[task].update(done - bars[task].n)

    try:
        yield report
    finally:
        for bar in bars.values():
            bar.close()


class ProgressLog:
    """A progress callback that prints a line now and then, for output that goes to a file."""

    def __init__(self) -> None:
        self._task, self._start, self._next = "", 0.0, 0.0

    def __call__(self, task: str, done: int, total: int) -> None:
        """Print the share done and the time left, if a line is due."""
        now = time.monotonic()
        if task != self._task:
            self._task, self._start, self._next = task, now, now + _FIRST_LOG_SECONDS
        if now >= self._next and 0 < done < total:
            left = timedelta(seconds=round((now - self._start) * (total - done) / done))
            print(f"{task}: {100 * done // total} %, about {left} left", flush=True)
            self._next = now + _LOG_SECONDS


def print_remarks(
    left_out: Iterable[tuple[Path, str]],
    notes: Iterable[tuple[Path, str]],
    most: int | None = None,
) -> None:
    """Print the files that were left out and the notes on images, grouped by their text.

    Parameters
    ----------
    left_out, notes : iterable of (Path, str)
        Each file with its reason or note.
    most : int, optional
        How many left-out files to name for each reason. By default all.
    """
    from napari_mmlbp.io.images.folders import describe_left_out, grouped

    for line in describe_left_out(left_out, most):
        print(line)
    for line in grouped(notes, most=3):
        print(f"Note: {line}")


def print_failures(lead: str, failures: list[tuple[Path, str]], most: int | None = None) -> int:
    """List the first `most` failures on standard error, after "N image(s)" and `lead`.

    Returns
    -------
    int
        The exit status: 1 if any image failed, otherwise 0.
    """
    if not failures:
        return 0
    sys.stdout.flush()
    problems = (f"  {' '.join(problem.splitlines())}" for _, problem in failures[:most])
    print(f"mmlbp: {len(failures):,} image(s) {lead}", *problems, sep="\n", file=sys.stderr)
    return 1
