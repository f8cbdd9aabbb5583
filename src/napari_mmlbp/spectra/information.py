"""The MDI criterion Θ and its search, after Sotoca and others and Khelifi and others (2012).

`samples` are always `(band, pixel)` uint8 levels.
"""

from collections.abc import Sequence

import numpy as np

from napari_mmlbp.core.jit import kernel
from napari_mmlbp.spectra.variance import VarianceGuard


class SharedInformation:
    """Θ = H(A1..An) - Σ H(Ai | the others), in bits, for sets of the bands of one sample."""

    def __init__(self, samples: np.ndarray) -> None:
        self._samples = np.ascontiguousarray(samples, np.uint8)
        self._levels = int(self._samples.max()) + 1
        counts = np.arange(self._samples.shape[1] + 1)
        self._n_log_n = counts * np.log2(np.maximum(counts, 1))
        self._single = self._entropies((), np.arange(len(samples)))

    def theta(self, bands: Sequence[int]) -> float:
        """Θ of `bands`; 0 for one band, and their mutual information for two."""
        return float(self._thetas(bands[:-1], np.array(bands[-1:]))[0])

    def search(self, count: int, guard: VarianceGuard | None = None) -> list[int]:
        """`count` bands in the order found: the pair of least Θ, then the best band to add.

        A single band has no Θ, so the one of most entropy is taken.
        """
        everything = np.arange(len(self._samples))
        if min(count, len(everything)) == 1:
            allowed = guard.additions([]) if guard else everything
            return [int(allowed[self._single[allowed].argmax()])]
        chosen = self._best_pair(guard.pairs() if guard else everything[:, None] < everything)
        while len(chosen) < min(count, len(everything)):
            allowed = guard.additions(chosen) if guard else np.setdiff1d(everything, chosen)
            chosen.append(int(allowed[self._thetas(chosen, allowed).argmin()]))
        return chosen

    def _best_pair(self, allowed: np.ndarray) -> list[int]:
        """The pair of least Θ among those marked in a `(band, band)` mask."""
        shared = np.full(allowed.shape, np.inf)
        for band in np.flatnonzero(allowed.any(axis=1)).tolist():
            others = np.flatnonzero(allowed[band])
            joint = self._entropies([band], others)
            shared[band, others] = self._single[band] + self._single[others] - joint
        return [int(band) for band in np.unravel_index(shared.argmin(), shared.shape)]

    def _thetas(self, bands: Sequence[int], candidates: np.ndarray) -> np.ndarray:
        """Θ of `bands` plus each candidate, as Σ H(all but one) - (n - 1) H(all)."""
        if not len(bands):
            return np.zeros(len(candidates))
        without_candidate = self._entropies(bands[:-1], np.array(bands[-1:]))
        thetas = without_candidate - len(bands) * self._entropies(bands, candidates)
        for left_out in range(len(bands)):
            thetas += self._entropies([*bands[:left_out], *bands[left_out + 1 :]], candidates)
        return thetas

    def _entropies(self, bands: Sequence[int], candidates: np.ndarray) -> np.ndarray:
        """The joint entropy of `bands` with each candidate in turn."""
        known = np.array(bands, np.int64)
        return _joint_entropies(
            self._samples, self._levels, known, candidates.astype(np.int64), self._n_log_n
        )


@kernel
def _joint_entropies(
    samples: np.ndarray, levels: int, known: np.ndarray, candidates: np.ndarray, n_log_n: np.ndarray
) -> np.ndarray:
    count = samples.shape[1]
    rows, cells = _number_groups(samples, levels, known)
    table = np.zeros(cells, np.uint32)
    entropies = np.empty(len(candidates))
    for at in range(len(candidates)):
        band = samples[candidates[at]]
        for pixel in range(count):
            table[rows[pixel] + band[pixel]] += 1
        total = 0.0
        for index in range(min(cells, count)):
            cell = np.uint64(index) if cells <= count else rows[index] + band[index]
            total += n_log_n[table[cell]]
            table[cell] = 0
        entropies[at] = (n_log_n[count] - total) / count
    return entropies


@kernel
def _number_groups(samples: np.ndarray, levels: int, known: np.ndarray) -> tuple[np.ndarray, int]:
    """Give pixels that agree in the `known` bands one row of a table, `levels` cells wide.

    Returns where each pixel's row starts, and the size of the table.
    """
    rows = np.zeros(samples.shape[1], np.uint32)
    cells = levels
    for band in known:
        new_rows = np.full(cells, -1, np.int32)
        cells = 0
        for pixel in range(len(rows)):
            cell = rows[pixel] + samples[band, pixel]
            if new_rows[cell] < 0:
                new_rows[cell] = cells
                cells += levels
            rows[pixel] = new_rows[cell]
    return rows, cells
