"""What the co-occurrence kernels share: where pairs lie in a flat band, and n log n of counts."""

import math
from functools import lru_cache

import numpy as np
from numba.extending import register_jitable

ENERGY, ENTROPY, INERTIA, HOMOGENEITY, ASYMMETRY, PROMINENCE, CORRELATION, INVERSE = range(8)

N_LOG_N = np.arange(4096) * np.log2(np.arange(4096).clip(1))


def gains_up_to(count: int) -> np.ndarray:
    """How much n log2 n grows from each n to the next, for n up to `count` at least."""
    return _gains(1 << count.bit_length())


@lru_cache(maxsize=4)
def _gains(size: int) -> np.ndarray:
    counts = np.arange(size + 1)
    return np.diff(counts * np.log2(counts.clip(1)))


@register_jitable
def n_log_n(count: np.int64, table: np.ndarray) -> float:
    """`count * log2(count)`, from `N_LOG_N` where it reaches."""
    return table[np.uint64(count)] if count < len(table) else count * math.log2(count)


@register_jitable
def flat_offsets(width: int, distance: int) -> tuple[int, int, int, int]:
    """For each direction, how far before a pixel its partner is in a flattened band."""
    up = distance * width
    return distance, up - distance, up, up + distance


@register_jitable
def wrapped_columns(direction: int, width: int, distance: int) -> tuple[int, int]:
    """The range of columns where that offset runs off the side and into another row."""
    if direction == 1:
        return width - distance, width
    return 0, 0 if direction == 2 else distance
