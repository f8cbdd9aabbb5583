"""How the window responds, in steps of napari's own band slider.

The project has five synthetic 16 x 2048 x 2048 cubes of five cases, with 200 labelled tiles of 128
pixels on each; the last rows are of a new project with one such cube and a few strokes.
Every time runs from the mouse or key event until the canvas has been painted.
Needs a display; on a server, run it under `xvfb-run -s "-screen 0 1366x768x24"`.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import napari
import numpy as np
import shapely
from qtpy.QtCore import QTimer
from timing import duration, table

from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.core.geometry import rectangle
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images.ome_writer import write_ome_tiff
from napari_mmlbp.project.project import Project
from napari_mmlbp.samples.phantoms import phantom
from napari_mmlbp.ui.session import close_sessions

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from driving import User, pause

CUBES, LABELLED, SIDE, TILE = 5, 200, 2048, 128
REGIONS = phantom("colorectal", 0, (SIDE, SIDE)).regions


def build(folder: Path) -> None:
    with Project.create(folder) as project:
        project.configure(tile_size=TILE, live=False)
        for seed in range(CUBES):
            made, path = phantom("colorectal", seed, (SIDE, SIDE)), folder / f"{seed}.ome.tif"
            write_ome_tiff(path, made.cube, compress=False)
            entry = project.cubes.add(ImageRef(path), case=f"case {seed}")
            grid = project.grid(entry.id)
            tiles = [
                max(
                    (region.intersection(box).area, name, cell)
                    for name, region in made.regions.items()
                )
                for cell, box in enumerate(map(rectangle, map(grid.cell, range(len(grid)))))
            ]
            project.labels.annotate(
                entry.id,
                [
                    Annotation(rectangle(grid.cell(cell)), name, "tile")
                    for _, name, cell in sorted(tiles)[-LABELLED:]
                ],
            )


class Stopwatch:
    def __init__(self, user: User) -> None:
        self._user, self._painted, self._ticks = user, 0.0, []
        user.canvas.frameSwapped.connect(self._on_painted)
        self._timer = QTimer()
        self._timer.timeout.connect(lambda: self._ticks.append(time.perf_counter()))
        self._timer.start(2)

    def _on_painted(self) -> None:
        self._painted = time.perf_counter()

    def time(self, action: Callable[[], object]) -> tuple[float, float]:
        """Seconds to the last paint that `action` and its jobs cause, and their longest freeze."""
        pause(0.2)
        self._ticks = [start := time.perf_counter()]
        action()
        self._user.wait()
        pause(0.05)
        assert self._painted > start and not self._user.controller.state.notice.is_error
        return self._painted - start, float(np.diff(self._ticks).max())

    def time_to_new(self, field: str, action: Callable[[], object]) -> tuple[float, float, float]:
        """Seconds to the first paint with another value in a field of the state, then as `time`."""
        controller, paints = self._user.controller, []
        before = getattr(controller.state, field)

        def note() -> None:
            if getattr(controller.state, field) not in (before, None):
                paints.append(time.perf_counter())

        self._user.canvas.frameSwapped.connect(note)
        last, freeze = self.time(action)
        self._user.canvas.frameSwapped.disconnect(note)
        return paints[0] - self._ticks[0], last, freeze

    def median(self, action: Callable[[int], object], runs: int = 9) -> tuple[float, float]:
        """The median time, and the longest freeze of any run."""
        times, freezes = zip(*(self.time(lambda n=n: action(n)) for n in range(runs)), strict=True)
        return statistics.median(times), max(freezes)


def start_stroke(user: User, name: str, place: int) -> Callable[[], None]:
    """Paint down the first cube's strip of a class; the function returned lets the button go."""
    rows = (400 + 300 * place, 550 + 300 * place)
    middles = [REGIONS[name].intersection(shapely.box(0, y, SIDE, y + 1)).centroid for y in rows]
    user.controller.pick_class(name)
    return user.hold(*((each.y, each.x) for each in middles))


def strokes(user: User, watch: Stopwatch) -> tuple[float, float]:
    """The median time from a stroke's end to the retrained fine map, and the longest freeze."""
    runs = [
        watch.time_to_new("fine_map", start_stroke(user, name, place))
        for place in (1, 2, 3)
        for name in REGIONS
    ]
    user.key("Escape")
    first, _, freezes = zip(*runs, strict=True)
    return statistics.median(first), max(freezes)


def measure(user: User) -> Iterator[tuple[str, float, float]]:
    watch, controller = Stopwatch(user), user.controller
    yield (
        "one step of the band slider",
        *watch.median(lambda n: user.viewer.dims.set_current_step(0, n)),
    )
    as_live = partial(controller._train, None, live=True)
    yield "train as Live does and grade, first in this process", *watch.time(as_live)
    controller.cache = FeatureCache(controller.state.project.folder / "cold")
    yield "the same from cold", *watch.time(as_live)
    yield "click → grade shown", *watch.median(lambda n: user.click(300 + 128 * n, 1000))
    controller.set_live(False)

    def correct(n: int) -> None:
        controller.inspect(300 + 128 * n, 1000)
        user.key(str((controller.state.grade_map.grade[controller.state.cell] + 1) % 3 + 1))

    yield "correction → own label shown", *watch.median(correct, 5)
    controller.set_live(True)
    user.wait()
    runs = [watch.time_to_new("grades", partial(correct, n)) for n in range(7)]
    first, last, freezes = zip(*runs, strict=True)
    yield "correction → first tiles of the retrained model", statistics.median(first), max(freezes)
    yield "correction → overlay of the retrained model", statistics.median(last), max(freezes)
    yield "stroke → fine map repainted in sight, 5 cubes", *strokes(user, watch)
    yield "next doubtful tile, first time", *watch.time(lambda: user.key("N"))
    yield "next cube, graded", *watch.median(lambda _: user.key("PageDown"), 3)

    first = user.state.project.cubes[1].source
    controller.use_project(Project.create(user.state.project.folder.with_name("strokes")))
    controller.add_images([first.path])
    user.wait()
    for name in REGIONS:
        start_stroke(user, name, 0)()
    user.wait()
    yield "stroke → fine map repainted in sight, 1 cube", *strokes(user, watch)
    yield "Train, with altered copies, 1 cube", *watch.time(controller.train)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MMLBP_HOME"] = scratch
        build(folder := Path(scratch, "project"))
        user = User(napari.Viewer())
        user.controller.open_project(folder)
        user.wait()
        assert user.state.project.tile_counts().total() == CUBES * LABELLED
        rows = []
        for row in measure(user):
            print(row, file=sys.stderr, flush=True)
            rows.append(row)
        close_sessions()
    step, cold = rows[0][1], rows[2][1]
    table(
        ["action", "time", "slider steps", "of cold", "longest freeze", "in steps"],
        [
            (
                name,
                duration(took),
                f"{took / step:.1f}",
                f"1/{cold / took:.3g}" if name.startswith("correction") else "",
                duration(freeze),
                f"{freeze / step:.1f}",
            )
            for name, took, freeze in rows
        ],
    )


if __name__ == "__main__":
    main()
