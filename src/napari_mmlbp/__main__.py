"""The `mmlbp` command as a process of its own. `python -m napari_mmlbp` is the same."""

import gc
import sys
import threading

from napari_mmlbp import cli
from napari_mmlbp.compiling import on_two_cores

_STARTING_SECONDS = 3


def main() -> int:
    """Run the command that the process was given, and return its exit status."""
    # Importing makes many objects and little garbage: collecting would add a fifth to a short run.
    gc.disable()
    timer = threading.Timer(_STARTING_SECONDS, gc.enable)
    timer.daemon = True
    timer.start()
    with on_two_cores():
        status = cli.main()
    gc.freeze()  # which spares them the collections at exit, too
    return status


if __name__ == "__main__":
    sys.exit(main())
