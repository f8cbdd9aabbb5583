"""Going through the project's cubes: adding, stepping, removing and finding them again."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from psygnal import Signal

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images.axes import Ambiguous
from napari_mmlbp.io.images.folders import FolderScan, describe_left_out, grouped, scan_folder
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.review.state import Review

Ask = Callable[[ImageRef], tuple[ImageRef, Cube] | None]
_MOST_SHOWN = 3


@dataclass
class _Found:
    entries: list[ImageEntry] = field(default_factory=list)
    problems: dict[Path, str] = field(default_factory=dict)
    unclear: list[Path] = field(default_factory=list)
    left_out: list[tuple[Path, str]] = field(default_factory=list)
    notes: dict[Path, tuple[str, ...]] = field(default_factory=dict)

    def take(self, source: ImageRef, cube: Cube) -> None:
        self.entries.append(ImageEntry.of(source, cube=cube))
        self.notes[source.path] = cube.assumptions

    def leave_out_references(self) -> None:
        """A file that the user has called a reference is no specimen."""
        chosen = {path for each in self.entries for path in (each.source.white, each.source.dark)}
        paths = [each.source.path for each in self.entries if each.source.path in chosen]
        self.left_out += [(path, "chosen as a reference") for path in paths]
        self.entries = [each for each in self.entries if each.source.path not in chosen]

    def lines(self, most: int | None = None) -> list[str]:
        """What failed, was left out and was assumed: all, or the first `most` of each."""
        paths = (each.source.path for each in self.entries)
        notes = grouped(((path, note) for path in paths for note in self.notes[path]), most)
        kinds = [*self.problems.values()], describe_left_out(self.left_out, most), notes
        return [line for lines in kinds for line in lines[:most]]


class Browser:
    added = Signal()

    def __init__(self, review: Review) -> None:
        self._review = review
        self.ask: Ask = lambda _: None
        """Has the user say how to read an ambiguous file; a window sets it."""
        self.last_added: list[str] = []
        """All that failed, was left out or was assumed when images were last added."""
        self._told = ""
        review.cube_changed.connect(self._tell_assumptions)

    def _tell_assumptions(self) -> None:
        """Say what was assumed in reading the current cube, unless something else is being said."""
        review = self._review
        if review.notice.text in ("", self._told):
            self._told = " ".join(review.cube.assumptions) if review.cube else ""
            review.say(self._told)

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
            if (answer := self.ask(ImageRef(path))) is None:
                break
            found.take(*answer)
            del found.problems[path]
        found.leave_out_references()
        entries, failed = review.project.cubes.add_all(found.entries), len(found.problems)
        self.last_added = found.lines()
        self.added.emit()
        if lines := found.lines(_MOST_SHOWN):
            total = len(entries) + failed
            lead = f"{failed} of {total} images could not be added. " * (failed > 0 and total > 1)
            more = ["The Image tab has the whole list."] * (lines != self.last_added)
            review.say(lead + "\n".join(lines + more), is_error=bool(failed))
        if entries:
            review.go_to(entries[0].id)


def _describe(paths: list[Path], progress: Progress) -> _Found:
    found, files = _Found(), []
    for path in paths:
        scan = scan_folder(path) if path.is_dir() else FolderScan([path])
        files += scan.specimens
        found.left_out += scan.left_out
    if not files:
        raise InputError(" ".join([f"There is no image in {paths[0]}.", *found.lines(_MOST_SHOWN)]))
    for done, file in enumerate(files):
        progress("Adding images", done, len(files))
        try:
            source = ImageRef(file)
            found.take(source, source.open())
        except (InputError, OSError) as error:
            found.problems[file] = str(error)
            if isinstance(error, Ambiguous):
                found.unclear.append(file)
    return found
