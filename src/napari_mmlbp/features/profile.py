"""The profile of a model's training tiles, which an image is compared with to find its scale."""

import base64
from typing import NamedTuple

import numpy as np

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import single_threaded_algebra

_MOST_ROWS = 4000
_MOST_VALUES = 2**18  # a model file's header has room for these
_FARTHEST = 5.0
"""In spreads. One wild feature must not outweigh all the others."""


class Profile(NamedTuple):
    """Each feature's spread, `(column,)`, and its mean in each class, `(class, column)`."""

    spread: np.ndarray
    means: np.ndarray

    @classmethod
    @single_threaded_algebra()
    def of(cls, rows: np.ndarray, truth: np.ndarray) -> "Profile":
        """The profile of `(tile, column)` features with `(tile,)` class indices."""
        step = 1 + len(rows) // _MOST_ROWS
        rows, truth = rows[::step], truth[::step]
        in_class = np.equal.outer(np.unique(truth), truth).astype(np.float32)
        sums, squares = in_class @ rows, np.zeros(rows.shape[1])
        mean = sums.sum(axis=0) / len(rows)
        for start in range(0, len(rows), 32):  # a few at a time stay in the processor's cache
            gaps = rows[start : start + 32] - mean
            squares += np.einsum("tf,tf->f", gaps, gaps)
        spread = np.sqrt(squares / len(rows)).astype(np.float32)
        return cls(spread, sums / in_class.sum(axis=1, keepdims=True))

    def encoded(self) -> str:
        """The profile as text, with as many of the means as there is room for."""
        values = np.vstack(self)[: _MOST_VALUES // len(self.spread)]
        return base64.b64encode(values.astype("<f4").tobytes()).decode() if len(values) > 1 else ""

    @classmethod
    def decoded(cls, text: str, columns: int) -> "Profile":
        """Undo `encoded`. Raises `InputError` if the text is no profile of so many columns."""
        try:
            spread, first, *more = np.frombuffer(base64.b64decode(text), "<f4").reshape(-1, columns)
        except ValueError as error:
            raise InputError("The model is damaged: its profile does not fit it.") from error
        return cls(spread, np.array([first, *more]))

    def distances(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Each row's mean squared distance from the nearest class, in spreads, over `columns`."""
        return (self._gaps(rows, columns) ** 2).mean(axis=2, dtype=float).min(axis=1)

    def octaves(self, rows: np.ndarray, pyramid: np.ndarray) -> np.ndarray:
        """Roughly how many octaves more magnified than the training tiles each row is.

        At twice the magnification, each level of a pyramid shows what the next finer one showed
        in training. This is how far a row has moved that way from the class that it is most like.

        Parameters
        ----------
        rows : ndarray, shape (tile, column)
        pyramid : ndarray of int, shape (level, feature)
            The columns of the same features at three levels or more, finest first.
        """
        middle, mean = pyramid[1:-1].ravel(), self.means.mean(axis=0)
        octave = (mean[pyramid[:-2]] - mean[pyramid[2:]]).ravel() / (2 * self._spreads(middle))
        gaps, length = self._gaps(rows, middle), octave @ octave + 1e-6
        along = (gaps * octave).sum(axis=2) / length
        across = (gaps**2).sum(axis=2) - length * along**2
        return along[np.arange(len(rows)), across.argmin(axis=1)]

    def _spreads(self, columns: np.ndarray) -> np.ndarray:
        return self.spread[columns] + 0.1 * self.spread[columns].mean() + 1e-6

    def _gaps(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        gaps = (rows[:, None, columns] - self.means[:, columns]) / self._spreads(columns)
        return gaps.clip(-_FARTHEST, _FARTHEST)
