"""How every numba kernel is compiled."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile `function` on first use: cached on disk, and running without the GIL.

    Kernels never use `parallel=True`: numba's `workqueue` layer aborts the process when two
    threads enter such code. `jobs.parallel_map` spreads the work instead.
    """
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the install folder nor the user's cache folder is writable
        return numba.njit(**options)(function)
