"""The top of the stack: logistic regression from the members' scores to probabilities."""

from dataclasses import dataclass

import numpy as np

_TYPICAL_WEIGHT = 3.0
"""The total weight that members have before any tile is seen."""
_EVEN_PULL, _TOTAL_PULL = 1.0, 0.1


@dataclass(frozen=True, eq=False)
class Blend:
    """`probabilities = softmax(scores @ weights + bias)` for `(tile, member, class)` scores."""

    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return softmax(np.einsum("tmc,mck->tk", scores, self.weights) + self.bias)

    @property
    def influence(self) -> np.ndarray:
        """Each member's share of the weight."""
        sizes = np.linalg.norm(self.weights, axis=(1, 2)) + 1e-9
        return sizes / sizes.sum()


def softmax(logits: np.ndarray) -> np.ndarray:
    raised = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return raised / raised.sum(axis=-1, keepdims=True)


def fit_free(scores: np.ndarray, truth: np.ndarray) -> Blend:
    """The paper's blend: every score may speak for every class."""
    from sklearn.linear_model import LogisticRegression

    _, members, classes = scores.shape
    weights, bias = np.zeros((members * classes, classes)), np.full(classes, -30.0)
    present = np.unique(truth)
    bias[present[0]] = 0
    if len(present) > 1:
        fitted = LogisticRegression(max_iter=1000).fit(scores.reshape(len(scores), -1), truth)
        modelled = present[-len(fitted.coef_) :]  # with two classes, only the second
        weights[:, modelled], bias[modelled] = fitted.coef_.T, fitted.intercept_
    return Blend(weights.reshape(members, classes, classes), bias)


def fit_tied(scores: np.ndarray, truth: np.ndarray) -> Blend:
    """One weight per member, never negative, and no bias.

    So few parameters can be learned from five tiles a class. Out-of-fold scores lean away from
    the classes of the case that is held out; a bias or a negative weight would mistake that for
    a signal. Targets stop short of certainty, as in Platt's scaling.
    """
    tiles, members, classes = scores.shape
    doubt = 1 / (tiles + 2)
    targets = np.eye(classes)[truth] * (1 - doubt) + doubt / classes
    design = np.ascontiguousarray(scores.transpose(1, 2, 0))  # (member, class, tile)
    flat = design.reshape(members, -1)
    prior = np.full(members, _TYPICAL_WEIGHT / members)
    pull = _EVEN_PULL * (np.eye(members) - 1 / members) + _TOTAL_PULL

    def fit_at(weights: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = softmax((weights @ flat).reshape(classes, tiles).T)
        penalty = (weights - prior) @ pull @ (weights - prior) / 2
        return penalty - (targets * np.log(probabilities + 1e-300)).sum(), probabilities.T

    weights = prior
    loss, probabilities = fit_at(weights)
    for _ in range(50):  # Newton's method, projected onto the bound
        gradient = flat @ (probabilities - targets.T).ravel() + pull @ (weights - prior)
        weighted = design * probabilities
        means = weighted.sum(axis=1)
        hessian = weighted.reshape(flat.shape) @ flat.T - means @ means.T + pull
        free = (weights > 0) | (gradient < 0)
        step = np.zeros(members)
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        if step @ gradient < 1e-6:
            break
        for length in 0.5 ** np.arange(20):
            trial = (weights - length * step).clip(min=0)
            trial_loss, probabilities = fit_at(trial)
            if trial_loss <= loss:
                break
        weights, loss = trial, trial_loss
    return Blend(weights[:, None, None] * np.eye(classes), np.zeros(classes))
