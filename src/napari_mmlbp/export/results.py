"""A project's images with their final grades: what maps, tables and reports are made from."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from napari_mmlbp.cube import Cube
from napari_mmlbp.errors import InputError
from napari_mmlbp.export.destination import distinct_names
from napari_mmlbp.jobs import Progress, no_progress
from napari_mmlbp.review.caveats import model_warnings, unread_images
from napari_mmlbp.review.cubes import Entry
from napari_mmlbp.review.project import Project
from napari_mmlbp.review.shown import DOUBTS as DOUBTS
from napari_mmlbp.review.shown import Shown, show

if TYPE_CHECKING:
    from napari_mmlbp.learn.cache import FeatureCache
    from napari_mmlbp.learn.model import Model


@dataclass(frozen=True, eq=False)
class Result:
    """One image as the viewer shows it."""

    entry: Entry
    cube: Cube
    shown: Shown

    @property
    def warnings(self) -> list[str]:
        """What is amiss with this image's result, and what its reader had to assume."""
        return [*self.shown.warnings(), *self.cube.assumptions]


@dataclass
class Caveats:
    """What the reader of an export must know. An export fills in the one that it is given."""

    general: list[str] = field(default_factory=list)
    """About the model and the project."""
    of_images: list[str] = field(default_factory=list)
    unread: dict[Entry, str] = field(default_factory=dict)
    """The chosen images that could not be graded, each with the reason."""

    def __iter__(self) -> Iterator[str]:
        yield from map(not_graded, self.unread.values())
        yield from self.general
        yield from self.of_images


def not_graded(reason: str) -> str:
    """The warning for an image that an export had to leave out."""
    return f"An image could not be graded, so these results are incomplete: {reason}"


@dataclass(frozen=True)
class Grader:
    """A model, and how to run it. With a viewer's overlap and cache it gives what that shows."""

    model: "Model"
    overlap: int = 1
    cache: "FeatureCache | None" = None

    @classmethod
    def of(cls, project: Project, model: "Model | Grader | None" = None) -> "Grader":
        """By default, the model that the project has in use."""
        if isinstance(model, Grader):
            return model
        if model is not None:
            return cls(model)
        if project.version is None:
            raise InputError(f"{project.folder.name} has no model yet. Train or load one first.")
        return cls(project.versions.load(project.version))

    def result(self, project: Project, entry: Entry, progress: Progress = no_progress) -> Result:
        """Grade one image. Raises `InputError` if it cannot be read, or does not fit the model."""
        cube = project.cubes.open(entry.id)
        grades = self.model.predict(cube, overlap=self.overlap, cache=self.cache, progress=progress)
        return Result(entry, cube, show(project, entry.id, grades))

    def results(
        self, project: Project, entries: Sequence[Entry], caveats: Caveats, progress: Progress
    ) -> Iterator[Result]:
        """Grade one image at a time, going on past those that fail, unless all do."""
        classes, chosen = project.labels.classes, {entry.id for entry in entries}
        caveats.general += model_warnings(project, self.model)
        caveats.general += [
            f"A labelled image cannot be read, so training leaves it out: {problem}"
            for cube, problem in unread_images(project).items()
            if cube not in chosen
        ]
        for entry in entries:
            try:
                result = self.result(project, entry, progress)
            except InputError as error:
                caveats.unread[entry] = str(error)
                continue
            if project.labels.classes != classes:
                raise InputError("The classes were changed during the export. Export again.")
            caveats.of_images += [f"{entry.name}: {warning}" for warning in result.warnings]
            yield result
        if len(caveats.unread) == len(entries):
            raise InputError(caveats.unread[entries[0]])


def image_names(project: Project) -> dict[int, str]:
    """A different name for each image: its own, or its path where two have the same."""
    repeats = Counter(entry.name for entry in project.cubes)
    return {
        entry.id: entry.name
        if repeats[entry.name] == 1
        else ":".join(map(str, filter(None, entry.identity)))
        for entry in project.cubes
    }


def inputs(project: Project) -> Iterator[Path]:
    """The images and the folder of tiles that a project reads."""
    yield from (entry.source.path for entry in project.cubes)
    if project.settings.tile_folder:
        yield project.folder / project.settings.tile_folder


def file_names(entries: Iterable[Entry]) -> list[str]:
    """A different name for each image that is safe in a path, without the file's ending."""
    stems = (entry.name.removesuffix(entry.source.path.suffix) for entry in entries)
    return distinct_names(stem.removesuffix(".ome") for stem in stems)


def find_image(project: Project, image: str | Path | Entry | None) -> Entry:
    """The image of that name or path; for None, the only one that the project has."""
    if isinstance(image, Entry):
        return image
    matches = [
        entry
        for entry in project.cubes
        if image is None
        or str(image) == entry.name
        or Path(image).resolve() == entry.source.path.resolve()
    ]
    if len(matches) != 1:
        problem = "Say which image" if matches or not image else f"There is no image '{image}'"
        raise InputError(f"{problem}. {_offer(project, image_names(project).values())}")
    return matches[0]


def choose_images(
    project: Project, images: Sequence[str | Entry] = (), case: str | None = None
) -> list[Entry]:
    """The named images, or else all; of those, the ones that belong to `case` if it is given."""
    entries = [find_image(project, image) for image in images] or list(project.cubes)
    if not entries:
        raise InputError(f"{project.folder.name} has no images yet.")
    entries = list({entry.id: entry for entry in entries}.values())
    if case is None:
        return entries
    if of_case := [e for e in entries if e.case and e.case.casefold() == case.strip().casefold()]:
        return of_case
    cases = (entry.case for entry in entries if entry.case)
    raise InputError(f"There is no case '{case}'. {_offer(project, cases)}")


def _offer(project: Project, names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    listed = ", ".join(names[:8]) + (", …" if len(names) > 8 else "")
    return f"{project.folder.name} has: {listed or 'none'}."
