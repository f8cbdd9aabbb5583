"""The texture definitions written out plainly, to hold the kernels to."""

from collections import Counter

import numpy as np


def codes(data, radius):
    data = np.asarray(data, float)
    _, height, width = data.shape
    reach = radius + 1
    padded = np.pad(data, ((0, 0), (reach, reach), (reach, reach)), mode="edge")

    def difference(dy, dx):
        return padded[:, reach + dy :, reach + dx :][:, :height, :width] - data

    bits = []
    for p in range(8):
        angle = 2 * np.pi * p / 8
        y, x = np.round([-radius * np.sin(angle), radius * np.cos(angle)], 14)
        (top, v), (left, u) = divmod(y, 1), divmod(x, 1)
        top, left = int(top), int(left)
        sample = (1 - v) * ((1 - u) * difference(top, left) + u * difference(top, left + 1))
        sample += v * ((1 - u) * difference(top + 1, left) + u * difference(top + 1, left + 1))
        bits.append(sample >= -1e-12)
    transitions = (np.array(bits) != np.roll(bits, 1, axis=0)).sum(axis=0)
    riu2 = np.where(transitions <= 2, np.sum(bits, axis=0), 9)
    spectral = (np.roll(data, 1, axis=0) >= data) + 2 * (np.roll(data, -1, axis=0) >= data)
    return riu2 + 10 * spectral


def histograms(data, radius):
    inner = codes(data, radius)[:, radius:-radius, radius:-radius]
    return np.array([np.bincount(band.ravel(), minlength=40) / band.size for band in inner])


def cooccurrence(run, dy, dx):
    """The eight features of one `(band, y, x)` run of bands in one direction."""
    _, height, width = run.shape
    counts = Counter()
    for y, x in np.ndindex(height, width):
        if 0 <= y + dy < height and 0 <= x + dx < width:
            first, second = tuple(run[:, y, x]), tuple(run[:, y + dy, x + dx])
            counts.update([(first, second), (second, first)])
    p = np.array(list(counts.values())) / counts.total()
    i, j = np.array(list(counts), float).transpose(1, 0, 2)
    mean = p @ i
    variance = (p @ (i - mean) ** 2).sum()
    square, s = ((i - j) ** 2).sum(axis=1), (i + j - 2 * mean).sum(axis=1)
    return [
        p @ p,
        -p @ np.log2(p),
        p @ square,
        p @ (1 / (1 + square)),
        p @ s**3,
        p @ s**4,
        p @ ((i - mean) * (j - mean)).sum(axis=1) / variance if variance > 1e-12 else 1,
        p @ (1 / (1 + np.abs(i - j).sum(axis=1))),
    ]
