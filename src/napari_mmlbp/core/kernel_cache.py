"""numba's disk cache, without the wait for numba's compiler when the code is already there."""

from typing import Any

from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from napari_mmlbp.core.compile_helper import start_helper


class KernelCache(FunctionCache):
    """Loads a compiled kernel without importing all that numba can compile.

    numba's own cache does that first, and with it SciPy's linear algebra, which takes longer than
    grading an image. The compiler imports them by itself when there is something to compile.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """The compiled kernel for a signature, or None if it is not cached."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            if (compiled := self._load_overload(sig, target_context)) is not None:
                return compiled
        start_helper()
        return None
