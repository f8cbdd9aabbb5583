"""What the benchmarks share: the real data, a timer and a table printer."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def best(
    work: Callable[[], object], repeats: int = 5, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The fewest seconds that `work` takes in `repeats` runs, after one run to warm up."""
    work()
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def medians(
    works: Sequence[Callable[[], object]],
    rounds: int = 5,
    clock: Callable[[], float] = time.perf_counter,
    repeats: int = 1,
) -> list[float]:
    """The median seconds of each of `works`, after one run to warm up.

    They take turns of `repeats` runs, so that a drift in the machine's pace falls on all alike.
    """
    for work in works:
        work()
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, taken in zip(works, times, strict=True):
            for _ in range(repeats):
                start = clock()
                work()
                taken.append(clock() - start)
    return [statistics.median(taken) for taken in times]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
