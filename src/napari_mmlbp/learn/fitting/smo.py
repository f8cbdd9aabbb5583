"""A support vector machine solver for the parameter search.

It solves libsvm's problem by libsvm's rule (Fan, Chen and Lin, JMLR 6, 2005). Unlike `SVC` it
reads a given kernel matrix in place, starts each C from the solution for the last, and runs as
vector instructions, which together make a search many times faster.
"""

import numpy as np

from napari_mmlbp.jit import kernel

_TOLERANCE = 1e-3
_STEPS_PER_TILE = 200


def solve_path(
    similarity: np.ndarray, targets: np.ndarray, costs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One-versus-all SVMs for each of the rising `costs`.

    `similarity` is an RBF kernel matrix and `targets` is `(tile, class)` of ±1. Returns weights
    `(cost, tile, class)` and biases `(cost, class)`, with `score = similarity @ weights + bias`.
    """
    tiles, classes = targets.shape
    weights = np.zeros((classes, len(costs), tiles))
    biases = np.zeros((classes, len(costs)))
    similarity = np.ascontiguousarray(similarity, np.float32)
    for index, target in enumerate(np.ascontiguousarray(targets.T, np.float32)):
        if (target == target[0]).all():
            biases[index] = target[0]
        else:
            _solve(similarity, target, np.asarray(costs, float), weights[index], biases[index])
    return weights.transpose(1, 2, 0), biases.T


@kernel
def _argmax(bits: np.ndarray) -> int:
    """Where the largest float32 is, from its bits: integer maxima vectorise, float ones do not."""
    best = np.int64(-(2**63))
    for index in range(len(bits)):
        ordered = bits[index] ^ ((bits[index] >> 31) & 0x7FFFFFFF)
        best = max(best, (np.int64(ordered) << 32) | index)
    return int(best & 0xFFFFFFFF)


@kernel
def _solve(
    similarity: np.ndarray,
    target: np.ndarray,
    costs: np.ndarray,
    weights: np.ndarray,
    biases: np.ndarray,
) -> None:
    count = len(target)
    weight = np.zeros(count)
    residual = target.copy()
    # 0 where a weight is free to rise or to fall, and minus infinity where it is at its bound.
    may_rise, may_fall = np.empty(count, np.float32), np.empty(count, np.float32)
    work = np.empty(count, np.float32)
    bits = work.view(np.int32)
    for stage, cost in enumerate(costs):
        highest, lowest = cost * (target > 0), -cost * (target < 0)
        for t in range(count):
            may_rise[t] = 0 if weight[t] < highest[t] else -np.inf
            may_fall[t] = 0 if weight[t] > lowest[t] else -np.inf
        for step in range(_STEPS_PER_TILE * count):
            for t in range(count):
                work[t] = residual[t] + may_rise[t]
            i = _argmax(bits)
            top, row_i = residual[i], similarity[i]
            if step % 8 == 0:
                for t in range(count):
                    work[t] = may_fall[t] - residual[t]
                bottom = residual[_argmax(bits)]
                biases[stage] = (top + bottom) / 2
                if top - bottom < _TOLERANCE:
                    break
            for t in range(count):
                gap = top - residual[t]
                work[t] = gap * abs(gap) / (np.float32(1.000001) - row_i[t]) + may_fall[t]
            j = _argmax(bits)
            row_j = similarity[j]
            wanted = max(top - residual[j], 0) / max(2 - 2 * row_i[j], 1e-9)
            move = min(wanted, highest[i] - weight[i], weight[j] - lowest[j])
            weight[i] += move
            weight[j] -= move
            for t in (i, j):
                may_rise[t] = 0 if weight[t] < highest[t] - 1e-12 * cost else -np.inf
                may_fall[t] = 0 if weight[t] > lowest[t] + 1e-12 * cost else -np.inf
            moved = np.float32(move)
            for t in range(count):
                residual[t] -= moved * (row_i[t] - row_j[t])
        for t in range(count):
            weights[stage, t] = weight[t]
