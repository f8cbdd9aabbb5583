"""Progress bars on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from napari_mmlbp.core.jobs import Progress


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A callback that shows one bar per task, with the time left.

    Bars appear on a terminal only, so that logs and refusals stay free of them.
    """
    from tqdm import tqdm

    bars: dict[str, tqdm] = {}

    def report(task: str, done: int, total: int) -> None:
        if task not in bars:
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
