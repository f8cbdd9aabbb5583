"""A second process that compiles kernels into their cache, since numba uses one core per process.

This module imports nothing slow, because the command loads it first.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from napari_mmlbp.core.threads import thread_count

_waiting: list[str] = []
_helpers: list[subprocess.Popen[bytes]] = []


@contextmanager
def helper_on_call(script: str) -> Iterator[None]:
    """Let `start_helper` run this Python script. Its process ends with the block at the latest."""
    _waiting.append(script)
    try:
        yield
    finally:
        _waiting.clear()
        while _helpers:  # `KernelCache` stays sound wherever its writer is stopped
            (helper := _helpers.pop()).kill()
            helper.wait()


def start_helper() -> None:
    """Start the script of `helper_on_call`, once, if there is one and a second core to run it.

    Nothing waits for it: whatever it has not cached in time is compiled here as usual.
    """
    try:
        command, quiet = [sys.executable, "-P", "-c", _waiting.pop()], subprocess.DEVNULL
    except IndexError:
        return
    if thread_count() > 1:
        _helpers.append(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))
