"""The whole review loop, put together: a window only draws it and passes on the user's wishes."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from napari_mmlbp.errors import InputError
from napari_mmlbp.jobs import Progress
from napari_mmlbp.review.annotating import Annotator, Tool
from napari_mmlbp.review.cubes import Entry
from napari_mmlbp.review.doubts import DoubtQueue
from napari_mmlbp.review.grading import Grader
from napari_mmlbp.review.inspection import Inspector
from napari_mmlbp.review.state import Review
from napari_mmlbp.review.training import Trainer
from napari_mmlbp.source import Source


class Loop:
    def __init__(self, review: Review) -> None:
        self.review = review
        self.grader = Grader(review)
        self.trainer = Trainer(review)
        self.inspector = Inspector(review, self.grader)
        self.annotator = Annotator(review, self.inspector)
        self.queue = DoubtQueue(review, self.inspector)

    def accept(self) -> None:
        self._answer(self.annotator.accept)

    def correct(self, name: str) -> None:
        self._answer(lambda: self.annotator.label_inspected(name))

    def press_class(self, position: int) -> None:
        """A class's key: it labels what is being inspected, or else picks the class to draw in."""
        names = self.review.project.labels.names
        if position >= len(names):
            return
        inspecting = self.inspector.cell is not None or self.inspector.region is not None
        if self.queue.is_at_offer or (inspecting and not self.annotator.tool.labels):
            self.correct(names[position])
        else:
            self.pick_class(names[position])

    def pick_class(self, name: str) -> None:
        """Get ready to draw in a class."""
        self.annotator.set_label(name)
        if not self.annotator.tool.labels:
            self.annotator.set_tool(Tool.BRUSH)

    def next_doubt(self) -> None:
        self.queue.next()
        self.annotator.set_tool(Tool.INSPECT)

    def step_cube(self, by: int) -> None:
        order = [each.id for each in self.review.project.cubes]
        if order:
            entry = self.review.entry
            self.review.go_to(order[(order.index(entry.id) + by) % len(order) if entry else 0])

    def remove_cube(self) -> None:
        review, entry = self.review, self.review.entry
        if entry is not None:
            review.leave_cube()
            review.project.cubes.remove(entry.id)
            self.step_cube(0)
            review.say(f"{entry.name} is off the list. Add it again to get its labels back.")

    def relink(self, path: Path) -> None:
        """Give the current cube's new place. Other missing cubes are looked for beside it."""
        entry, cubes = self.review.entry, self.review.project.cubes
        if entry is None:
            return
        cubes.relink(entry.id, path)
        for other in cubes:
            if (
                cubes.is_missing(other.id)
                and (near := path.with_name(other.source.path.name)).exists()
            ):
                with suppress(InputError):
                    cubes.relink(other.id, near)
        self.review.go_to(entry.id)

    def add_cubes(self, paths: list[Path]) -> None:
        """Add files, and the cubes in folders, in the background."""
        review, cubes = self.review, self.review.project.cubes

        def done(found: tuple[list[Entry], list[str]]) -> None:
            entries, problems = cubes.add_all(found[0]), found[1]
            told = f"Added {len(entries)} image{'s' * (len(entries) != 1)}."
            if problems:
                told += f" {len(problems)} could not be read. {problems[0]}"
            review.say(told, is_error=bool(problems))
            if entries:
                review.go_to(entries[0].id)

        name = f"Adding {', '.join(path.name for path in paths[:3])}"
        review.jobs.start(name, lambda progress: _describe(paths, progress), done)

    def _answer(self, label: Callable[[], None]) -> None:
        queued = self.queue.is_at_offer
        label()
        if queued:
            self.queue.next()


def _describe(paths: list[Path], progress: Progress) -> tuple[list[Entry], list[str]]:
    from napari_mmlbp.formats.folders import find_cubes

    files = [file for path in paths for file in (find_cubes(path) if path.is_dir() else [path])]
    if not files:
        raise InputError(f"There is no image in {paths[0]}.")
    entries, problems = [], []
    for done, file in enumerate(files):
        progress("Adding images", done, len(files))
        try:
            entries.append(Entry.of(Source(file)))
        except (InputError, OSError) as error:
            problems.append(str(error))
    return entries, problems
