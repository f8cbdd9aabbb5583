"""What a review is looking at. All sections of the panel share one, and follow its signals."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from psygnal import EmitLoopError, Signal

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grade_map import GradeMap
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.core.predictions import Grades
from napari_mmlbp.core.tissue_mask import TissueMask
from napari_mmlbp.features.cache import FeatureCache
from napari_mmlbp.features.tissue_detection import find_tissue
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.project import unnamed
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.project.project import Project
from napari_mmlbp.review.job_runner import Jobs, plain_words

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model

OPENING = "Opening the image"
FINDING_TISSUE = "Finding the tissue"
_KEEPING = "Copying the image into the project"


class Notice(NamedTuple):
    text: str = ""
    is_error: bool = False


class Review:
    """The open project, its current cube, the model in use and what that model says of the cube.

    Use it on the interface thread only, where its signals are emitted. A job may use `project`.
    """

    project_changed = Signal()
    """Another project was opened. The signals below follow."""
    cube_changed = Signal()
    """`entry` or `cube` is another one, or is read in another way."""
    cubes_changed = Signal()
    """The project's list of cubes changed, or a case or review mark in it."""
    labels_changed = Signal()
    """Classes or annotations changed."""
    settings_changed = Signal()
    model_changed = Signal()
    shown_changed = Signal()
    """`grades` or `grade_map` changed."""
    tissue_found = Signal()
    noticed = Signal()

    def __init__(self, project: Project | None = None) -> None:
        self.jobs = Jobs()
        self.jobs.failed.connect(self.complain)
        self.notice = Notice()
        self.cube: Cube | None = None
        """None while there is no current cube, or its file cannot be opened."""
        self.tissue: TissueMask | None = None
        """Of `cube`; None until it has been found."""
        self.model: Model | None = None
        self.grades: Grades | None = None
        """Of `cube`; cells are pending while grading runs."""
        self.graded_by: str | None = None
        """The id of the model behind `grades`, which lag for a moment after a retrain."""
        self._current: int | None = None
        self._shown: GradeMap | None = None
        self.project = project or unnamed.new_project()
        self._follow_project()

    @property
    def entry(self) -> ImageEntry | None:
        return self.project.cubes.get(self._current)

    @property
    def source(self) -> ImageRef | None:
        """The file behind `cube`; None for a cube that came with none."""
        held = self._current in self.project.cubes.held
        return None if self.entry is None or held else self.entry.source

    @property
    def grade_map(self) -> GradeMap | None:
        """The current cube's cells as the overlay shows them."""
        if self._shown is None and self.entry and self.cube:
            self._shown = self.project.grade_map(self.entry.id, self.grades, self.tissue)
        return self._shown

    def need_cube(self) -> tuple[ImageEntry, Cube]:
        if self.entry is None or self.cube is None:
            raise InputError("Open an image first.")
        return self.entry, self.cube

    def need_model(self) -> "Model":
        if self.model is None:
            raise InputError("There is no model yet. Label some tiles and train one, or load one.")
        return self.model

    def say(self, text: str = "", *, is_error: bool = False) -> None:
        """Put a line of plain text at the foot of the panel."""
        if self.notice != (text, is_error):
            self.notice = Notice(text, is_error)
            self.noticed.emit()

    def complain(self, text: str) -> None:
        self.say(text, is_error=True)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Wrap what the user asked for: clear the last notice, and show any error as the next."""
        self.say()
        try:
            yield
        except Exception as error:
            cause = error.__cause__ if isinstance(error, EmitLoopError) else None
            self.complain(plain_words(cause or error))

    def use_project(self, project: Project, *, copied: bool = False) -> None:
        """Put the open project away, and go on in `project` where it was left."""
        self.close(copied=copied)
        self.project = project
        if not copied:
            self.model = None
            self._current = self.cube = self.tissue = self.grades = self._shown = None
        self._follow_project()
        for signal in (
            self.project_changed,
            self.cube_changed,
            self.cubes_changed,
            self.labels_changed,
            self.settings_changed,
            self.model_changed,
            self.shown_changed,
        ):
            signal.emit()

    def open_project(self, folder: Path | str) -> None:
        if Path(folder).resolve() != self.project.folder:
            self.use_project(Project(folder))

    def save_as(self, folder: Path | str) -> None:
        """Go on in a copy of the project, under a name."""
        self.project.copy_to(folder)
        copy = Project(folder)
        copy.cubes.held.update(self.project.cubes.held)
        self.use_project(copy, copied=True)
        self.keep_held_cubes()

    def close(self, *, copied: bool = False) -> None:
        self.jobs.cancel_all()
        self.project.on_change = lambda part: None
        try:
            for cube in () if copied else self._unkept():
                self.project.cubes.keep(cube)
        except (InputError, OSError) as error:
            self.complain(plain_words(error))
        unnamed.put_away(self.project, copied=copied)

    def visit(
        self, cube: Cube, source: ImageRef | None = None, name: str | None = None
    ) -> ImageEntry:
        """Make a cube that is open already the current one, adding it to the project if new."""
        cubes = self.project.cubes
        entry = cubes.add(source, cube=cube) if source else cubes.hold(cube, name or cube.name)
        if source and entry.source != source:
            self._open(entry.id)  # the project knows better how to read it
        else:
            self.jobs.cancel(OPENING)
            self._set_cube(entry.id, cube)
        return entry

    def go_to(self, cube: int, then: Callable[[], object] = lambda: None) -> None:
        """Open one of the project's cubes in the background, and `then` do something on it."""
        if cube == self._current and self.cube is not None:
            self.jobs.cancel(OPENING)
            then()
        else:
            self._open(cube, then)

    def _open(self, cube: int, then: Callable[[], object] = lambda: None) -> None:
        cubes = self.project.cubes

        def opened(pixels: Cube) -> None:
            if cubes.get(cube):
                self._set_cube(cube, pixels)
                then()

        def failed(message: str) -> None:
            self._set_cube(cube, None)
            self.complain(message)

        self.jobs.start(OPENING, lambda _: cubes.open(cube), opened, failed=failed)

    def leave_cube(self) -> None:
        self.jobs.cancel(OPENING)
        self._set_cube(None, None)

    def set_source(self, source: ImageRef) -> None:
        """Read the current cube in another way, as with another calibration. Labels stay."""
        entry, cubes = self.entry or self.need_cube()[0], self.project.cubes

        def opened(cube: Cube) -> None:
            cubes.set_source(entry.id, source, cube)
            self._set_cube(entry.id, cube)

        self.jobs.start(OPENING, lambda _: source.open(), opened)

    def set_model(self, model: "Model | None") -> None:
        self.model = model
        self.model_changed.emit()

    def set_grades(self, grades: Grades | None) -> None:
        self.grades, self._shown = grades, None
        self.graded_by = self.model.id if self.model else None
        self.shown_changed.emit()

    def keep_held_cubes(self) -> None:
        """Copy into the project each labelled cube that has no file, so it outlives the window."""
        cubes, wanted = self.project.cubes, self._unkept()

        def keep(progress: Progress) -> None:
            for cube in wanted:
                cubes.keep(cube, progress)

        if wanted and not self.jobs.is_running(_KEEPING):
            self.jobs.start(_KEEPING, keep, lambda _: self.keep_held_cubes())

    def _unkept(self) -> list[int]:
        cubes, labels = self.project.cubes, self.project.labels
        named = not unnamed.is_unnamed(self.project.folder)
        return [
            each.id
            for each in cubes
            if each.id in cubes.held
            and not (each.fingerprint and each.source.path.exists())
            and (named or labels.annotations(each.id))
        ]

    def _follow_project(self) -> None:
        project = self.project
        self.cache = FeatureCache(project.folder / "cache")
        project.on_change = lambda part: self.jobs.post(lambda: self._relay(project, part))
        if not unnamed.is_unnamed(project.folder):
            unnamed.remember(project.folder)
        last = project.cubes.get(project.settings.cube) or next(iter(project.cubes), None)
        if last and self.cube is None:
            self.go_to(last.id)
        elif self.tissue is None:
            self._find_tissue()

    def _relay(self, project: Project, part: str) -> None:
        if project is not self.project:
            return
        if part in ("cubes", "versions"):
            (self.cubes_changed if part == "cubes" else self.settings_changed).emit()
            return
        if part == "labels":
            self.keep_held_cubes()
        self._shown = None
        (self.labels_changed if part == "labels" else self.settings_changed).emit()
        self.shown_changed.emit()

    def _set_cube(self, current: int | None, cube: Cube | None) -> None:
        if current == self._current and cube is self.cube:
            return
        self._current, self.cube, self.grades, self._shown = current, cube, None, None
        self.tissue = None
        self._find_tissue()
        self.cube_changed.emit()
        self.shown_changed.emit()
        self.keep_held_cubes()
        self.project.configure(cube=current)

    def _find_tissue(self) -> None:
        def found(tissue: TissueMask) -> None:
            self.tissue, self._shown = tissue, None
            self.tissue_found.emit()
            self.shown_changed.emit()

        self.jobs.cancel(FINDING_TISSUE)
        if self.cube is not None:
            self.jobs.start(FINDING_TISSUE, partial(find_tissue, self.cube, self.cache), found)
