"""How many threads, or processes, may work at once."""

import os

from napari_mmlbp.core.errors import InputError


def thread_count() -> int:
    """`MMLBP_THREADS` where set, otherwise the cores that this process may use."""
    if chosen := os.environ.get("MMLBP_THREADS"):
        if not chosen.strip().isdecimal():
            raise InputError(f"MMLBP_THREADS must be a whole number, not {chosen!r}.")
        return max(1, int(chosen))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
