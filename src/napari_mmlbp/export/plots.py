"""Plots of how good a model is, each drawn on the given axes in their own style."""

from typing import TYPE_CHECKING, Any

import numpy as np

from napari_mmlbp.core.classes import BLUE, describe
from napari_mmlbp.model.metrics import Scores

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHANCE: dict[str, Any] = {"color": "grey", "linestyle": ":", "linewidth": 1}


def short(name: str, length: int = 16) -> str:
    return name if len(name) <= length else name[: length - 1] + "…"


def plot_confusion(axes: "Axes", scores: Scores, repeats: int = 1) -> None:
    """Tile counts, shaded by their share of the row. Cell (true, predicted) lies at (y, x).

    For scores pooled over `repeats`, it shows the mean counts.
    """
    counts, names = scores.confusion, [short(name) for name in scores.classes]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    for (row, column), count in np.ndenumerate(counts):
        ink = "white" if shares[row, column] > 0.55 else "black"
        axes.text(
            column, row, f"{round(count / repeats, 1):g}", ha="center", va="center", color=ink
        )
    slanted = len(names) * max(map(len, names)) > 30
    slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if slanted else {}
    axes.set_xticks(range(len(names)), names, parse_math=False, **slant)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel="Model's grade", ylabel="Label")
    axes.tick_params(length=0)


def plot_roc(axes: "Axes", scores: Scores) -> None:
    """Each class against the rest, and worse lesions against benign ones."""
    colours = {each.name: each.colour for each in describe(scores.classes)}
    curves = [(short(name), curve, colours[name], "-") for name, curve in scores.roc.items()]
    if scores.lesion_roc:
        curves.append(("worse vs benign", scores.lesion_roc, "grey", "--"))
    axes.plot([0, 1], [0, 1], **_CHANCE)
    lines = [
        axes.plot(curve.false_positive, curve.true_positive, style, color=colour)[0]
        for _, curve, colour, style in curves
    ]
    names = [f"{name}  {curve.auc:.3f}" for name, curve, *_ in curves]
    legend = axes.legend(lines, names, loc="lower right", title="AUC", fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)
    axes.set(xlabel="False positive rate", ylabel="Sensitivity")


def plot_reliability(axes: "Axes", scores: Scores) -> None:
    """How often the model is right at each confidence. Larger dots hold more tiles."""
    bins = scores.reliability
    axes.plot([0, 1], [0, 1], **_CHANCE)
    axes.plot(bins.confidence, bins.accuracy, color=BLUE, linewidth=1)
    sizes = 8 + 110 * bins.count / bins.count.max()
    axes.scatter(bins.confidence, bins.accuracy, sizes, BLUE, clip_on=False, zorder=3)
    axes.set(xlabel="Confidence", ylabel="Share right", xlim=(0, 1.03), ylim=(0, 1.03))
