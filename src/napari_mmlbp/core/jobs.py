"""Long work: reporting progress, cancelling, using every core, and compiling numba kernels."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

from napari_mmlbp.core.threads import thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[str, int, int], None]
"""Called with (what is being done, steps done, steps in all). It raises `Cancelled` to stop."""


class Cancelled(Exception):
    """Raised by a progress callback to end the job that called it."""


def no_progress(task: str, done: int, total: int) -> None:
    """The progress callback for callers that do not watch."""


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], most_threads: int = sys.maxsize
) -> Iterator[Result]:
    """Apply `function` on a thread pool, only a few items ahead so that memory stays flat.

    Parameters
    ----------
    function : callable
    items : iterable
    most_threads : int
        A cap for work that takes so much memory that many cores would exhaust it.

    Yields
    ------
    object
        `function(item)`, in the order of `items`.
    """
    threads = min(thread_count(), most_threads)
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="mmlbp")
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


class _AlgebraLimit:
    """The limit is process-wide, so it is lifted only once no thread needs it."""

    lock = threading.Lock()
    users = 0
    limiter: Any = None


@cache
def _algebra_libraries() -> Any:
    import scipy.linalg  # noqa: F401 (SciPy brings a BLAS of its own, which must be loaded to be seen)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _limit_algebra() -> None:
    _AlgebraLimit.limiter = _algebra_libraries().limit(limits=1, user_api="blas")


def _on_own_thread(work: Callable[[], None]) -> None:
    """threadpoolctl heeds only the thread that set a limit, for as long as that thread lives."""
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@contextmanager
def single_threaded_algebra() -> Iterator[None]:
    """Keep BLAS on the calling thread: its own threads fight ours, and change its rounding."""
    with _AlgebraLimit.lock:
        if not _AlgebraLimit.users:
            _on_own_thread(_limit_algebra)
        _AlgebraLimit.users += 1
    try:
        yield
    finally:
        with _AlgebraLimit.lock:
            _AlgebraLimit.users -= 1
            if not _AlgebraLimit.users:
                _on_own_thread(_AlgebraLimit.limiter.restore_original_limits)


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile `function` with numba on first use: cached on disk, and running without the GIL.

    Kernels never use `parallel=True`: numba's `workqueue` layer aborts the process when two
    threads enter such code. `parallel_map` spreads the work instead.

    numba renews a cached kernel only when the kernel's own file changes. After editing code that a
    kernel in another file calls, delete the `__pycache__` beside that kernel.
    """
    import numba  # slow to import, and most users of this module compile nothing

    from napari_mmlbp.core.kernel_cache import KernelCache

    compiled = numba.njit(**{"nogil": True, "error_model": "numpy", **options})(function)
    with suppress(RuntimeError):  # neither the install folder nor the user's cache is writable
        compiled._cache = KernelCache(function)
    return compiled
