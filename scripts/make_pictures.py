"""Make the pictures in docs/pictures by working a real window on the synthetic samples.

`python scripts/make_pictures.py [FOLDER]` writes them elsewhere, to look at first.
Needs a display; on a server, run it under `xvfb-run -s "-screen 0 1366x768x24"`.
"""

import os
import sys
import tempfile
from pathlib import Path

import napari
import numpy as np
import shapely
from PIL import Image
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication, QDockWidget, QToolTip

from napari_mmlbp.core.predictions import Status
from napari_mmlbp.export.demo import PROJECT, make_demo
from napari_mmlbp.samples.phantoms import phantom
from napari_mmlbp.ui.session import close_sessions

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
from driving import User, pause  # noqa: E402

PICTURES = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs" / "pictures"


def capture(user: User, name: str, *, whole: bool = False) -> None:
    """Save the window in 256 colours: `whole`, or without napari's own lists and bars."""
    user.wait()
    QToolTip.hideText()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)  # or an old slider shows too
    pause(0.6)
    picture = Image.fromarray(user.viewer.screenshot(canvas_only=False, flash=False))
    if not whole:
        window, dock = user.dock.window(), user.dock.geometry()
        left = user.canvas.mapTo(window, user.canvas.rect().topLeft()).x()
        box = np.array([left, dock.top(), window.width(), dock.bottom()])
        picture = picture.crop((box * picture.width // window.width()).tolist())
    # The default method gives the small swatches of the classes wrong colours.
    picture = picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1)
    picture.save(PICTURES / f"{name}.png", optimize=True)


def stroke_within(region: shapely.Geometry) -> list[tuple[float, float]]:
    """(y, x) down the middle of an upright strip of tissue."""
    rows = np.linspace(130, 640, 7)
    middles = (region.intersection(shapely.box(0, y, 9999, y + 1)).centroid for y in rows)
    return [(each.y, each.x) for each in middles]


def inspect_surest(user: User, name: str) -> None:
    grade_map = user.state.grade_map
    wanted = grade_map.grade == [each.name for each in grade_map.classes].index(name)
    wanted &= (grade_map.status == Status.OK) & ~grade_map.by_person
    box = grade_map.grid.cell(int(np.argmax(grade_map.confidence * wanted)))
    user.key("Q")
    user.click(box.y + box.height / 2, box.x + box.width / 2)


def first_model(user: User) -> None:
    user.choose(user.panel.start_page.samples, "Synthetic colorectal")
    capture(user, "opened")
    for key, region in enumerate(phantom("colorectal").regions.values(), 1):
        user.key(str(key))
        user.drag(*stroke_within(region))
    user.wait()
    inspect_surest(user, "IN")
    capture(user, "painted")
    for _ in range(40):  # the first ones are half glass, and make a poor picture
        user.key("N")
        user.wait()
        if user.state.grade_map.status[user.state.cell] == Status.UNCERTAIN:
            break
    capture(user, "doubtful")
    user.key("Escape")


def overview(user: User) -> None:
    """The whole window, with napari's own docks closed to leave room for the tissue."""
    window = user.dock.window()
    docks = [each for each in window.findChildren(QDockWidget) if each.isVisible()]
    others = [each for each in docks if each != user.dock]
    for dock in others:
        dock.hide()
    pause(0.5)
    user.key("F")
    capture(user, "overview", whole=True)
    for dock in others:
        dock.show()
    pause(0.5)
    user.key("F")


def demo_study(user: User, folder: Path) -> None:
    make_demo(folder)
    user.controller.open_project(folder / PROJECT)
    user.wait()
    inspect_surest(user, "Ca")
    overview(user)
    user.panel.open("Validate")
    capture(user, "validate")
    bands = user.panel.open("Bands")
    user.wait()
    user.press(bands.picker.pick_button)
    capture(user, "bands")
    user.press(user.panel.open("Texture").show_button)
    capture(user, "texture")


def main() -> None:
    PICTURES.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MMLBP_HOME"] = scratch
        user = User(napari.Viewer(title="MMLBP biopsy grading"))
        first_model(user)
        demo_study(user, Path(scratch, "demo"))
        close_sessions()


if __name__ == "__main__":
    main()
