"""How good predictions are, from the true classes and the predicted probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_mmlbp.classes import describe

CALIBRATION_BINS = 10


@dataclass(frozen=True, eq=False)
class Curve:
    """A ROC curve."""

    false_positive: np.ndarray
    true_positive: np.ndarray
    auc: float


@dataclass(frozen=True, eq=False)
class Reliability:
    """Mean confidence, share right and tile count in each confidence bin that holds tiles."""

    confidence: np.ndarray
    accuracy: np.ndarray
    count: np.ndarray


@dataclass(frozen=True, eq=False)
class Scores:
    """Every tile counts by its likeliest class, whatever its status."""

    classes: tuple[str, ...]
    accuracy: float
    balanced_accuracy: float
    kappa: float
    """Cohen's kappa, unweighted."""
    weighted_kappa: float
    """With quadratic weights, by rising severity; NaN unless each class has its own severity."""
    calibration_error: float
    confusion: np.ndarray
    """`(true class, predicted class)` counts."""
    roc: dict[str, Curve]
    """Each class against all others."""
    lesion_roc: Curve | None
    """Premalignant and malignant against benign lesions, where the classes say which is which."""
    reliability: Reliability


def score(truth: np.ndarray, probabilities: np.ndarray, classes: Sequence[str]) -> Scores:
    """Score `(tile, class)` probabilities against `(tile,)` class indices."""
    truth, probabilities = np.asarray(truth), np.asarray(probabilities, float)
    predicted = probabilities.argmax(axis=1)
    confusion = confusion_counts(truth, predicted, len(classes))
    present = confusion.sum(axis=1) > 0
    reliability = _reliability(probabilities.max(axis=1), predicted == truth)
    gaps = np.abs(reliability.accuracy - reliability.confidence)
    curves = {name: _roc(truth == k, probabilities[:, k]) for k, name in enumerate(classes)}
    return Scores(
        classes=tuple(classes),
        accuracy=float(np.mean(predicted == truth)),
        balanced_accuracy=float(np.mean(confusion.diagonal()[present] / confusion[present].sum(1))),
        kappa=kappa(truth, predicted, len(classes)),
        weighted_kappa=_kappa_by_severity(truth, predicted, classes),
        calibration_error=float(np.average(gaps, weights=reliability.count)),
        confusion=confusion,
        roc={name: curve for name, curve in curves.items() if curve},
        lesion_roc=_lesion_roc(truth, probabilities, classes),
        reliability=reliability,
    )


def confusion_counts(first: np.ndarray, second: np.ndarray, class_count: int) -> np.ndarray:
    pairs = np.asarray(first, np.intp) * class_count + np.asarray(second, np.intp)
    return np.bincount(pairs, minlength=class_count**2).reshape(class_count, class_count)


def kappa(first: np.ndarray, second: np.ndarray, class_count: int) -> float:
    """Cohen's kappa of two raters' class indices; NaN where both use one and the same class."""
    return _kappa(confusion_counts(first, second, class_count), 1 - np.eye(class_count))


def weighted_kappa(first: np.ndarray, second: np.ndarray, class_count: int) -> float:
    """`kappa` with quadratic weights, for classes whose indices are their ranks."""
    steps = np.arange(class_count)
    weights = np.subtract.outer(steps, steps) ** 2
    return _kappa(confusion_counts(first, second, class_count), weights)


def _kappa_by_severity(truth: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> float:
    severities = [each.severity for each in describe(classes) if each.severity is not None]
    if len(set(severities)) < len(classes):
        return float("nan")
    ranks = np.argsort(np.argsort(severities))
    return weighted_kappa(ranks[truth], ranks[predicted], len(classes))


def _kappa(observed: np.ndarray, weights: np.ndarray) -> float:
    by_chance = (weights * np.outer(observed.sum(axis=1), observed.sum(axis=0))).sum()
    if not by_chance:
        return float("nan")
    return float(1 - (weights * observed).sum() * observed.sum() / by_chance)


def _roc(positive: np.ndarray, evidence: np.ndarray) -> Curve | None:
    from sklearn.metrics import auc, roc_curve

    if positive.all() or not positive.any():
        return None
    false_positive, true_positive, _ = roc_curve(positive, evidence)
    return Curve(false_positive, true_positive, float(auc(false_positive, true_positive)))


def _lesion_roc(
    truth: np.ndarray, probabilities: np.ndarray, classes: Sequence[str]
) -> Curve | None:
    severity = np.array([described.severity or 0 for described in describe(classes)])
    lesions = severity[truth] > 0
    worse = probabilities[lesions][:, severity > 1].sum(axis=1)
    any_lesion = probabilities[lesions][:, severity > 0].sum(axis=1)
    return _roc(severity[truth[lesions]] > 1, worse / np.maximum(any_lesion, 1e-12))


def _reliability(confidence: np.ndarray, right: np.ndarray) -> Reliability:
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    _, bins, count = np.unique(bins, return_inverse=True, return_counts=True)
    return Reliability(
        np.bincount(bins, confidence) / count, np.bincount(bins, right) / count, count
    )
