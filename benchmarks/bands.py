"""Choosing 5 of 200 bands, beside the same search on `np.unique` entropies.

The 200 bands are the real cube's 41, interpolated, with seeded sensor noise added.
"""

import time
from functools import partial
from itertools import combinations

import numpy as np
import tifffile
from scipy.ndimage import zoom
from threadpoolctl import threadpool_limits
from timing import DATA, best, duration, table

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.io.lazy import Computed
from napari_mmlbp.spectra.mdi import LEVELS, SAMPLE_SIZE, SharedInformation, select_bands, to_levels

timed = partial(best, clock=time.process_time)


def numpy_search(samples: np.ndarray, count: int) -> list[int]:
    wide = samples.astype(np.int32)

    def entropy(bands: list[int]) -> float:
        packed = sum(wide[band] * LEVELS**place for place, band in enumerate(bands))
        p = np.unique(packed, return_counts=True)[1] / wide.shape[1]
        return -p @ np.log2(p)

    def theta(bands: list[int]) -> float:
        return sum(entropy([b for b in bands if b != a]) for a in bands) - (
            len(bands) - 1
        ) * entropy(bands)

    single = [entropy([band]) for band in range(len(wide))]
    pairs = map(list, combinations(range(len(wide)), 2))
    chosen = min(pairs, key=lambda pair: single[pair[0]] + single[pair[1]] - entropy(pair))
    while len(chosen) < count:
        chosen = min(
            ([*chosen, band] for band in range(len(wide)) if band not in chosen), key=theta
        )
    return chosen


def repeated(data: np.ndarray, side: int) -> Cube:
    """A lazy cube of any size, tiled from `data`."""

    def read(bands: list[int], rows: range, columns: range) -> np.ndarray:
        return data[np.ix_(bands, np.mod(rows, data.shape[1]), np.mod(columns, data.shape[2]))]

    return Cube(Computed(np.broadcast_to(0, (1, side, side)), len(data), data.dtype, read))


def main() -> None:
    random = np.random.default_rng(0)
    real = tifffile.imread(DATA / "bladder/bladder.ome.tif")[:, 100:356, 200:456]
    data = zoom(real.astype(np.float32), (200 / 41, 1, 1), order=1)
    data += 30 * random.standard_normal(data.shape, np.float32)
    samples = to_levels(data.reshape(200, -1)[:, random.permutation(256**2)[:SAMPLE_SIZE]])
    assert SharedInformation(samples).search(5) == numpy_search(samples, 5)
    ours = timed(lambda: SharedInformation(samples).search(5))
    peer = timed(lambda: numpy_search(samples, 5), 1)
    table(
        ("work", "napari-mmlbp", "NumPy", "ratio"),
        [("MDI search, 5 of 200 bands", duration(ours), duration(peer), f"{peer / ours:.0f}×")],
    )
    table(
        ("cube of 200 bands", "`select_bands`: sampling, screening and search"),
        (
            (
                f"{side:,} × {side:,}",
                duration(timed(partial(select_bands, repeated(data, side), 5))),
            )
            for side in (256, 2048, 50_000)
        ),
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
