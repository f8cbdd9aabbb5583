"""What `mmlbp evaluate` writes: `metrics.json` and a self-contained `report.html`."""

import io
import json
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from napari_mmlbp.classes import describe
from napari_mmlbp.errors import InputError
from napari_mmlbp.export import plots
from napari_mmlbp.export.evaluation_metrics import MISTAKES, metrics
from napari_mmlbp.export.pages import Thumbnail, data_uri, embedded, percent, render
from napari_mmlbp.export.pictures import tile_picture
from napari_mmlbp.files import replacing
from napari_mmlbp.learn.evaluation import Evaluation
from napari_mmlbp.learn.folds import UNSEEN_CASES
from napari_mmlbp.learn.tileset import opened
from napari_mmlbp.spectra.colour import colour_view

METRICS, REPORT = "metrics.json", "report.html"

_SIGNS = {METRICS: b'"accuracy_interval_95"', REPORT: b"<title>Evaluation of the recipe"}
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def check_evaluation_folder(folder: Path) -> None:
    """Refuse unless writing there would replace nothing but an earlier evaluation."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; give the name of a folder.")
    for name, sign in _SIGNS.items():
        if (folder / name).exists() and sign not in (folder / name).read_bytes():
            raise InputError(f"{folder / name} exists and is no evaluation. Choose another folder.")


def write_evaluation(evaluation: Evaluation, folder: str | Path) -> None:
    """Write both files to `folder`, in place of any earlier evaluation."""
    folder = Path(folder)
    check_evaluation_folder(folder)
    figures, scores = metrics(evaluation), evaluation.scores
    confusion = partial(plots.plot_confusion, repeats=evaluation.protocol.repeats)
    page = render(
        "evaluation.html",
        metrics=figures,
        unseen=evaluation.caption == UNSEEN_CASES,
        classes=describe(evaluation.tiles.classes),
        confusion=_plot(partial(confusion, scores=scores)),
        roc=_plot(partial(plots.plot_roc, scores=scores)),
        reliability=_plot(partial(plots.plot_reliability, scores=scores)),
        studies=evaluation.studies,
        mistakes=_mistakes(evaluation),
    )
    with replacing(folder / METRICS) as numbers, replacing(folder / REPORT) as report:
        numbers.write_text(json.dumps(figures, indent=1, allow_nan=False), "utf-8")
        report.write_bytes(page)


def _plot(paint: Callable[[Axes], None]) -> str:
    with rc_context(_STYLE):
        figure = Figure(figsize=(3.2, 3.1), layout="constrained")
        paint(figure.add_subplot())
        figure.savefig(drawing := io.BytesIO(), format="svg")
    return data_uri(drawing.getvalue(), "image/svg+xml")


def _mistakes(evaluation: Evaluation) -> list[Thumbnail]:
    colours = lru_cache(maxsize=1)(lambda image: colour_view(opened(image)))
    thumbnails = []
    for index, grade, confidence, status in evaluation.mistakes(MISTAKES):
        tile = evaluation.tiles.tiles[index]
        place = f" x {tile.box.x}, y {tile.box.y}" if tile.box.x or tile.box.y else ""
        lines = f"{percent(confidence)}, {status}", f"{Path(tile.name).name}{place}"
        picture = embedded(tile_picture(colours(tile.image), tile.box))
        thumbnails.append(Thumbnail(-confidence, f"{tile.label} graded {grade}", lines, picture))
    return thumbnails
