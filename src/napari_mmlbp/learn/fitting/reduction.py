"""Ways to learn a member's `Space` from its training features."""

import numpy as np

from napari_mmlbp.learn.fitting.member import STEPS_PER_SD, Space, pick

_SAMPLE = 4000
"""Spaces are learned from at most about this many evenly spaced tiles."""


def standardise(features: np.ndarray, columns: np.ndarray) -> Space:
    """Unit spread for each feature, short of blowing up those that barely vary."""
    chosen = _sample(features, columns)
    spread = chosen.std(axis=0)
    scale = STEPS_PER_SD / (spread + 0.1 * spread.mean() + 1e-6)
    return Space(columns, chosen.mean(axis=0), scale)


def whiten(features: np.ndarray, columns: np.ndarray, count: int, min_max: bool) -> Space:
    """Up to `count` principal components of unit variance, largest first.

    Unit-variance ICA is a rotation of these, so an RBF kernel cannot tell the two apart.
    """
    chosen = _sample(features, columns)
    centre = chosen.mean(axis=0)
    scale = 1 / _nonzero(np.ptp(chosen, axis=0)) if min_max else np.ones_like(centre)
    centred = ((chosen - centre) * scale).astype(float)
    wide = centred.shape[1] > len(centred)
    energy, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    kept = np.clip((energy > 1e-9 * energy[-1]).sum(), 1, count)
    energy, vectors = _nonzero(energy[::-1][:kept]), vectors[:, ::-1][:, :kept]
    if wide:
        vectors = centred.T @ vectors / np.sqrt(energy)
    return Space(columns, centre, scale, (vectors * np.sqrt(len(centred) / energy)).astype("f4"))


def select(features: np.ndarray, columns: np.ndarray, truth: np.ndarray, count: int) -> Space:
    """The `count` features that mRMR picks, or all where there are no more, at unit variance."""
    if len(columns) > count:
        columns = columns[mrmr(_sample(features, columns), _thinned(truth), count)]
    chosen = _sample(features, columns)
    axes = np.eye(len(columns), dtype=np.float32)
    return Space(columns, chosen.mean(axis=0), 1 / _nonzero(chosen.std(axis=0)), axes)


def mrmr(features: np.ndarray, truth: np.ndarray, count: int) -> list[int]:
    """Minimum-redundancy, maximum-relevance features (Peng, Long and Ding, 2005), best first.

    Each feature is cut into three states at half a standard deviation either side of its mean.
    """
    centred, margin = features - features.mean(axis=0), features.std(axis=0) / 2
    states = 1 + (centred > margin).astype(np.intp) - (centred < -margin)
    indicators = np.eye(3, dtype=np.float32)[states]
    relevance = _information(indicators, truth)
    relevance[margin == 0] = -np.inf
    redundancy = np.zeros_like(relevance)
    chosen: list[int] = []
    while len(chosen) < count:
        merit = np.maximum(relevance - redundancy / max(len(chosen), 1), -1e9)
        merit[chosen] = -np.inf
        chosen.append(int(merit.argmax()))
        redundancy += _information(indicators, states[:, chosen[-1]])
    return chosen


def _information(indicators: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Mutual information of each one-hot `(tile, feature, state)` feature with `other`."""
    one_hot = np.eye(other.max() + 1, dtype=np.float32)[other]
    joint = np.tensordot(indicators, one_hot, (0, 0)).astype(float) / len(other)
    independent = joint.sum(axis=2, keepdims=True) * joint.sum(axis=1, keepdims=True)
    ratio = np.divide(joint, independent, out=np.ones_like(joint), where=joint > 0)
    return (joint * np.log(ratio)).sum(axis=(1, 2))


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + len(rows) // _SAMPLE]


def _sample(features: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return pick(_thinned(features), columns)


def _nonzero(values: np.ndarray) -> np.ndarray:
    return np.where(values > 1e-20, values, 1)
