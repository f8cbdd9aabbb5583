"""A project's images with their final grades: what maps, tables and reports are made from.

How much of each grade an image or a case holds.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from napari_mmlbp.core.classes import TissueClass
from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.files import write_csv
from napari_mmlbp.core.grade_map import DOUBTS as DOUBTS
from napari_mmlbp.core.grade_map import GradeMap, square_millimetres
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.export.destination import distinct_names
from napari_mmlbp.project.caveats import model_warnings, unread_images
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.project.project import Project

if TYPE_CHECKING:
    from napari_mmlbp.features.cache import FeatureCache
    from napari_mmlbp.model.model import Model


@dataclass(frozen=True, eq=False)
class Result:
    """One image as the viewer shows it."""

    entry: ImageEntry
    cube: Cube
    grade_map: GradeMap

    @property
    def warnings(self) -> list[str]:
        """What is amiss with this image's result, and what its reader had to assume."""
        return [*self.grade_map.warnings(), *self.cube.assumptions]


@dataclass
class Caveats:
    """What the reader of an export must know. An export fills in the one that it is given."""

    general: list[str] = field(default_factory=list)
    """About the model and the project."""
    of_images: list[str] = field(default_factory=list)
    unread: dict[ImageEntry, str] = field(default_factory=dict)
    """The chosen images that could not be graded, each with the reason."""

    def __iter__(self) -> Iterator[str]:
        yield from map(not_graded, self.unread.values())
        yield from self.general
        yield from self.of_images


def not_graded(reason: str) -> str:
    """The warning for an image that an export had to leave out."""
    return f"An image could not be graded, so these results are incomplete: {reason}"


@dataclass(frozen=True)
class ImageGrader:
    """A model, and how to run it. With a viewer's overlap and cache it gives what that shows."""

    model: "Model"
    overlap: int = 1
    cache: "FeatureCache | None" = None

    @classmethod
    def of(cls, project: Project, model: "Model | ImageGrader | None" = None) -> "ImageGrader":
        """By default, the model that the project has in use."""
        if isinstance(model, ImageGrader):
            return model
        if model is not None:
            return cls(model)
        if project.version is None:
            raise InputError(f"{project.folder.name} has no model yet. Train or load one first.")
        return cls(project.versions.load(project.version))

    def result(
        self, project: Project, entry: ImageEntry, progress: Progress = no_progress
    ) -> Result:
        """Grade one image. Raises `InputError` if it cannot be read, or does not fit the model."""
        cube = project.cubes.open(entry.id)
        grades = self.model.predict(cube, overlap=self.overlap, cache=self.cache, progress=progress)
        return Result(entry, cube, project.grade_map(entry.id, grades))

    def results(
        self, project: Project, entries: Sequence[ImageEntry], caveats: Caveats, progress: Progress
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


def file_names(entries: Iterable[ImageEntry]) -> list[str]:
    """A different name for each image that is safe in a path, without the file's ending."""
    stems = (entry.name.removesuffix(entry.source.path.suffix) for entry in entries)
    return distinct_names(stem.removesuffix(".ome") for stem in stems)


def find_image(project: Project, image: str | Path | ImageEntry | None) -> ImageEntry:
    """The image of that name or path; for None, the only one that the project has."""
    if isinstance(image, ImageEntry):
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
    project: Project, images: Sequence[str | ImageEntry] = (), case: str | None = None
) -> list[ImageEntry]:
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


@dataclass(frozen=True, eq=False)
class Summary:
    """Areas by class. A doubtful cell counts as uncertain or unfamiliar, not as its class."""

    source: str
    case: str | None
    parts: tuple[TissueClass, ...]
    """The classes, then `DOUBTS`; the arrays follow this order."""
    pixels: np.ndarray
    square_mm: np.ndarray | None
    """None unless every pixel size is known."""
    suspected: frozenset[str]
    """The likeliest classes of the doubtful cells."""
    marked: frozenset[str]
    """The classes that a person marked on tissue."""
    unknown: tuple[str, ...]
    """The classes that the model never gives, so that only marks can show them."""
    warnings: tuple[str, ...]
    images: int = 1

    @classmethod
    def of(cls, result: Result) -> "Summary":
        grade_map, size = result.grade_map, result.cube.pixel_size
        pixels = np.array(
            [round(area.pixels) or int(area.pixels > 0) for area in grade_map.areas()]
        )
        return cls(
            str(result.entry.source.path),
            result.entry.case,
            grade_map.legend,
            pixels,
            pixels * square_millimetres(1, size) if size else None,
            frozenset(grade_map.suspected()),
            frozenset(mark.label for mark in grade_map.marks.on_tissue),
            tuple(
                each.name for each in grade_map.classes if each.name not in grade_map.model_classes
            ),
            tuple(result.warnings),
        )

    @classmethod
    def joined(cls, summaries: Sequence["Summary"]) -> "Summary":
        """Several images of one case together."""
        first, sized = summaries[0], [s.square_mm for s in summaries if s.square_mm is not None]
        return cls(
            first.source,
            first.case,
            first.parts,
            np.sum([each.pixels for each in summaries], axis=0),
            np.sum(sized, axis=0) if len(sized) == len(summaries) else None,
            frozenset().union(*(each.suspected for each in summaries)),
            frozenset().union(*(each.marked for each in summaries)),
            first.unknown,
            tuple(dict.fromkeys(warning for each in summaries for warning in each.warnings)),
            len(summaries),
        )

    @property
    def shares(self) -> np.ndarray:
        """Of the tissue: by true area where that is known, else by pixels."""
        areas = self.pixels if self.square_mm is None else self.square_mm
        return areas / (areas.sum() or 1)

    @property
    def doubtful_share(self) -> float:
        return float(self.shares[-len(DOUBTS) :].sum())

    @property
    def highest(self) -> TissueClass | None:
        """The most severe class that a person labelled or the model is confident of."""
        return _most_severe([p for p, area in zip(self.parts, self.pixels, strict=True) if area])

    @property
    def unranked(self) -> list[str]:
        """The classes found that have no severity: any of them may be worse than `highest`."""
        classes = zip(self.parts[: -len(DOUBTS)], self.pixels, strict=False)
        return [each.name for each, area in classes if area and each.severity is None]

    @property
    def highest_suspected(self) -> TissueClass | None:
        """A class above `highest` that doubtful cells lean to, so that it is not overlooked."""
        worst = _most_severe([each for each in self.parts if each.name in self.suspected])
        found = [each for each in (self.highest, worst) if each]
        return worst if worst != self.highest and _most_severe(found) == worst else None


def _most_severe(classes: Sequence[TissueClass]) -> TissueClass | None:
    ranked = [each for each in classes if each.severity is not None]
    return max(ranked, key=lambda each: each.severity or 0, default=None)


def by_case(summaries: Sequence[Summary]) -> list[Summary]:
    """One summary per case. An image without a case stands alone: its patient is not known."""
    groups = defaultdict(list)
    for position, each in enumerate(summaries):
        groups[each.case or position].append(each)
    return [Summary.joined(group) for group in groups.values()]


def write_summaries(
    path: Path, summaries: Sequence[Summary], warnings: Callable[[Summary], list[str]]
) -> None:
    """One row each, with more `warnings`. `source` is empty for a row of several images."""
    parts = summaries[0].parts
    names = [each.name for each in parts[: -len(DOUBTS)]] + [str(status) for status in DOUBTS]
    header = ["case", "source", "images", "highest_grade", "higher_grade_suspected"]
    header += ["unranked_classes", "doubtful_share", "tissue_px", "tissue_mm2"]
    header += [f"{unit}_{name}" for unit in ("share", "px", "mm2") for name in names]
    rows = (
        [*_row(each), "; ".join(each.unknown), " ".join([*warnings(each), *each.warnings])]
        for each in summaries
    )
    write_csv(path, [*header, "never_given", "warnings"], rows)


def _row(summary: Summary) -> list[object]:
    square_mm = summary.square_mm
    return [
        summary.case,
        summary.source if summary.images == 1 else None,
        summary.images,
        *(each and each.name for each in (summary.highest, summary.highest_suspected)),
        "; ".join(summary.unranked),
        round(summary.doubtful_share, 6),
        int(summary.pixels.sum()),
        None if square_mm is None else round(square_mm.sum().item(), 9),
        *summary.shares.round(6).tolist(),
        *summary.pixels.tolist(),
        *([None] * len(summary.parts) if square_mm is None else square_mm.round(9).tolist()),
    ]
