"""Going through the project's cubes: adding, stepping, removing and finding them again."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.formats.folders import find_cubes
from napari_mmlbp.formats.questions import Ambiguous
from napari_mmlbp.jobs import Progress
from napari_mmlbp.review.cubes import Entry
from napari_mmlbp.review.state import Review
from napari_mmlbp.source import Source

Ask = Callable[[Source], tuple[Source, Cube] | None]


@dataclass
class _Found:
    entries: list[Entry] = field(default_factory=list)
    problems: dict[Path, str] = field(default_factory=dict)
    unclear: list[Path] = field(default_factory=list)


class Browser:
    def __init__(self, review: Review) -> None:
        self._review = review
        self.ask: Ask = lambda _: None
        """Has the user say how to read an ambiguous file; a window sets it."""

    def step(self, by: int) -> None:
        order, entry = [each.id for each in self._review.project.cubes], self._review.entry
        if order:
            self._review.go_to(order[(order.index(entry.id) + by) % len(order) if entry else 0])

    def remove(self) -> None:
        """Take the current cube off the list."""
        review, entry = self._review, self._review.entry
        if entry is not None:
            review.leave_cube()
            review.project.cubes.remove(entry.id)
            self.step(0)
            review.say(f"{entry.name} is off the list. Add it again to get its labels back.")

    def relink(self, path: Path) -> None:
        """Give the current cube's new place. Other missing cubes are looked for beside it."""
        entry, cubes = self._review.entry, self._review.project.cubes
        if entry is None:
            return
        cubes.relink(entry.id, path)
        for other in cubes:
            near = path.with_name(other.source.path.name)
            if cubes.is_missing(other.id) and near.exists():
                with suppress(InputError):
                    cubes.relink(other.id, near)
        self._review.go_to(entry.id)

    def add(self, paths: list[Path]) -> None:
        """Add files, and the cubes in folders, in the background."""
        name = f"Adding {', '.join(map(str, paths))}"
        self._review.jobs.start(
            name, lambda progress: _describe(paths, progress), self._enter, task="Adding images"
        )

    def _enter(self, found: _Found) -> None:
        review = self._review
        for path in found.unclear:
            if (answer := self.ask(Source(path))) is None:
                break
            found.entries.append(Entry.of(answer[0], cube=answer[1]))
            del found.problems[path]
        entries, problems = review.project.cubes.add_all(found.entries), [*found.problems.values()]
        if problems:
            total = len(entries) + len(problems)
            lead = f"{len(problems)} of {total} images could not be added. " * (total > 1)
            review.complain(lead + problems[0])
        if entries:
            review.go_to(entries[0].id)


def _describe(paths: list[Path], progress: Progress) -> _Found:
    files = [file for path in paths for file in (find_cubes(path) if path.is_dir() else [path])]
    if not files:
        raise InputError(f"There is no image in {paths[0]}.")
    found = _Found()
    for done, file in enumerate(files):
        progress("Adding images", done, len(files))
        try:
            found.entries.append(Entry.of(Source(file)))
        except (InputError, OSError) as error:
            found.problems[file] = str(error)
            if isinstance(error, Ambiguous):
                found.unclear.append(file)
    return found
