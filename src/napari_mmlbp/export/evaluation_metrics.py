"""An evaluation as plain data, for `metrics.json`. Shares run from 0 to 1."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from napari_mmlbp.learn.evaluation import Evaluation
from napari_mmlbp.learn.metrics import Curve

MISTAKES = 24


def metrics(evaluation: Evaluation) -> dict[str, Any]:
    """Every figure of the report. One that is undefined is None."""
    scores, tiles = evaluation.scores, evaluation.tiles
    return {
        "accuracy": evaluation.accuracy,
        "measured": evaluation.caption,
        "accuracy_sd": evaluation.accuracy_sd,
        "accuracy_interval_95": evaluation.interval,
        "accuracy_by_repeat": evaluation.right.mean(axis=1).tolist(),
        "balanced_accuracy": scores.balanced_accuracy,
        "kappa": None if math.isnan(scores.kappa) else scores.kappa,
        "weighted_kappa": None if math.isnan(scores.weighted_kappa) else scores.weighted_kappa,
        "calibration_error": scores.calibration_error,
        "recipe": evaluation.recipe,
        "protocol": asdict(evaluation.protocol),
        "tiles": len(tiles),
        "cases": tiles.case_count,
        "groups": evaluation.grouping.count,
        "notes": evaluation.notes,
        "classes": tiles.classes,
        "confusion": (scores.confusion / evaluation.protocol.repeats).tolist(),
        "by_class": _by_class(evaluation),
        "by_status": {
            str(status): {"share": share, "accuracy": right}
            for status, (share, right) in evaluation.by_status().items()
        },
        "studies": {
            study.name: [
                {"setting": setting, "accuracy": accuracy, "accuracy_sd": spread}
                for setting, accuracy, spread in study.rows
            ]
            for study in evaluation.studies
        },
        "by_case": [result._asdict() for result in evaluation.by_case()],
        "worst_mistakes": _mistakes(evaluation),
        "reliability": {name: bins.tolist() for name, bins in asdict(scores.reliability).items()},
        "roc": {name: _curve(curve) for name, curve in scores.roc.items()},
        "lesion_roc": _curve(scores.lesion_roc) if scores.lesion_roc else None,
    }


def _by_class(evaluation: Evaluation) -> dict[str, dict[str, float | None]]:
    scores = evaluation.scores
    hits, labelled, graded = scores.confusion.diagonal(), *map(scores.confusion.sum, (1, 0))
    others = labelled.sum() - labelled
    return {
        name: {
            "tiles": count,
            "sensitivity": float(hits[k] / labelled[k]),
            "specificity": float(1 - (graded[k] - hits[k]) / others[k]),
            "precision": float(hits[k] / graded[k]) if graded[k] else None,
            "auc": scores.roc[name].auc,
        }
        for k, (name, count) in enumerate(evaluation.tiles.counts.items())
    }


def _mistakes(evaluation: Evaluation) -> list[dict[str, Any]]:
    rows = []
    for index, grade, confidence, status in evaluation.mistakes(MISTAKES):
        tile = evaluation.tiles.tiles[index]
        rows.append(
            {"image": tile.name, "y": int(tile.box.y), "x": int(tile.box.x), "case": tile.case}
            | {"label": tile.label, "grade": grade, "confidence": confidence, "status": str(status)}
        )
    return rows


def _curve(curve: Curve) -> dict[str, Any]:
    return {
        "auc": curve.auc,
        "false_positive": np.round(curve.false_positive, 5).tolist(),
        "true_positive": np.round(curve.true_positive, 5).tolist(),
    }
