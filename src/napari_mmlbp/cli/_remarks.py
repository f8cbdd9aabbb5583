"""Printing what a command left out or assumed."""

import sys
from collections.abc import Iterable
from pathlib import Path

MOST_LISTED = 20


def print_remarks(
    left_out: Iterable[tuple[Path, str]],
    notes: Iterable[tuple[Path, str]],
    most: int | None = None,
) -> None:
    """Name the files that were left out, and the images behind each note, the first few at least.

    `most` limits the names for each reason, where a file has them all.
    """
    from napari_mmlbp.io.images.folders import describe_left_out, grouped

    for line in describe_left_out(left_out, most):
        print(line)
    for line in grouped(notes, most=3):
        print(f"Note: {line}")


def print_failures(lead: str, failures: list[tuple[Path, str]], most: int | None = None) -> int:
    """List the images that failed on standard error, and give the exit status."""
    if not failures:
        return 0
    sys.stdout.flush()
    problems = (f"  {' '.join(problem.splitlines())}" for _, problem in failures[:most])
    print(f"mmlbp: {len(failures):,} image(s) {lead}", *problems, sep="\n", file=sys.stderr)
    return 1
