"""File > Open Sample."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QProgressDialog

from napari_mmlbp.core.classes import CLASS_SETS, describe
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Cancelled, Progress, no_progress
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.ui.cube_layers import CLASSES, layer_data

Layers = list[Any]


def colorectal() -> Layers:
    return _synthetic("colorectal")


def prostate() -> Layers:
    return _synthetic("prostate")


def bladder() -> Layers:
    """The real sample, which is downloaded the first time."""
    from napari.utils.notifications import show_info

    from napari_mmlbp.samples.bladder import CREDIT, fetch_bladder

    def fetch(progress: Progress) -> Layers:
        source = ImageRef(fetch_bladder(progress))
        return layer_data(source.open(), source)

    layers = _wait_for(fetch, f"Downloading the bladder sample (57 MB).\n{CREDIT}")
    show_info(CREDIT)
    return _noted(layers, {"credit": CREDIT, CLASSES: describe(["Urothelium", "Stroma"])})


def _synthetic(organ: str) -> Layers:
    def make(_: Progress) -> Layers:
        from napari_mmlbp.samples.phantoms import phantom

        return layer_data(phantom(organ).cube, name=f"Synthetic {organ} biopsy")

    layers = _wait_for(make, f"Making a synthetic {organ} biopsy…")
    return _noted(layers, {CLASSES: CLASS_SETS[organ.title()]})


def _noted(layers: Layers, metadata: dict[str, object]) -> Layers:
    for _, attributes, _ in layers:
        attributes["metadata"].update(metadata)
    return layers


def _wait_for(work: Callable[[Progress], Layers], text: str) -> Layers:
    """napari wants a sample returned at once, so wait for it here and keep the window alive."""
    if QApplication.instance() is None:
        return work(no_progress)
    dialog = QProgressDialog(text, "Cancel", 0, 0, QApplication.activeWindow())
    dialog.setWindowTitle("Open sample")
    dialog.setWindowModality(Qt.WindowModality.ApplicationModal)
    dialog.setAutoReset(False)
    steps, cancelled = (0, 0), False

    def progress(_task: str, done: int, total: int) -> None:
        nonlocal steps
        if cancelled:
            raise Cancelled
        steps = done, total

    pool = ThreadPoolExecutor(1)
    job = pool.submit(work, progress)
    pool.shutdown(wait=False)
    try:
        dialog.show()
        while not wait([job], 0.02).done:
            dialog.setMaximum(steps[1])
            dialog.setValue(steps[0])
            QApplication.processEvents()
            if cancelled := dialog.wasCanceled():
                raise InputError("The sample was not opened: you cancelled it.")
    finally:
        dialog.reset()  # this also stops the timer that would show it again
        dialog.deleteLater()
    return job.result()
