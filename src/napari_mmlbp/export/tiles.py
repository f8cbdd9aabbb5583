"""Labelled tiles as files: a folder per class and a manifest, ready for `mmlbp train`."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate, islice
from pathlib import Path
from typing import TYPE_CHECKING, cast

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.files import write_csv
from napari_mmlbp.core.jobs import Progress, no_progress, parallel_map
from napari_mmlbp.export import codes
from napari_mmlbp.export.destination import check_free, class_folders, new_folder
from napari_mmlbp.export.results import ImageGrader, file_names, image_names, inputs
from napari_mmlbp.export.splits import split_cases
from napari_mmlbp.export.tile_bands import Cutter
from napari_mmlbp.export.tile_choice import PREDICTED, Pick, Picks, TileOptions
from napari_mmlbp.export.tile_pixels import TileWriter
from napari_mmlbp.features.tile_files import MANIFEST
from napari_mmlbp.features.tileset import Settings
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.project.project import Project

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model

_COLUMNS = (
    *("path", "label", "case", "source", "y", "x", "height", "width"),
    *("origin", "model", "confidence", "split"),
)
_BATCH = 32

_Batch = tuple[TileWriter, ImageEntry, list[Pick]]


@dataclass(frozen=True)
class ExportedTiles:
    """What was written. Printing it gives an account for the user."""

    manifest: Path
    origins: Counter[str]
    key: Path | None
    notes: tuple[str, ...]

    def __str__(self) -> str:
        origins = ", ".join(f"{count} {origin}" for origin, count in self.origins.items())
        lines = [f"Exported {self.origins.total()} tiles ({origins}) to {self.manifest.parent}."]
        lines += [f"The key to the codes is {self.key}; do not share it."] if self.key else []
        return "\n".join([*lines, *self.notes])


def export_tiles(
    project: Project,
    out: str | Path,
    options: TileOptions | None = None,
    *,
    model: "Model | ImageGrader | None" = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> ExportedTiles:
    """Write the project's labelled tiles to the folder `out`.

    With the default options, training on the export gives the same model as training on the
    project. `model` gives the predictions, if those are asked for; by default the project's.
    """
    out, options = Path(out), options or TileOptions()
    _check(project, options)
    check_free(out, overwrite)
    if options.anonymise:
        codes.key_path(out, options.key)  # refuses a bad place before the work begins
    picks = {entry: Picks(project, entry) for entry in project.cubes}
    if options.predictions is not None:
        grader = ImageGrader.of(project, model)
        for own in picks.values():
            own.add_predictions(grader, options.predictions, progress)
    on_glass = sum(own.on_glass for own in picks.values())
    left_out = [f"Labelled tiles left out as mostly glass: {on_glass}."] if on_glass else []
    picks = {entry: own for entry, own in picks.items() if own}
    if not picks:
        problem = "There are no labelled tiles to export. Label or accept some first."
        raise InputError(" ".join([problem, *left_out]))
    layout = _Layout(project, picks, options)
    cutter = Cutter(project, list(picks), options)
    keeps_bands = not (options.png or options.chosen_bands)
    bands = cutter.chosen_in_first() if keeps_bands else None
    key = None
    try:
        with new_folder(out, overwrite, inputs(project), anonymous=options.anonymise) as stage:
            _write_tiles(stage, layout, cutter, progress)
            settings = Settings(project.settings.recipe, bands, tuple(layout.folders))
            layout.write_tables(stage, settings)
            if options.anonymise:  # before the tiles appear, so that they are never without it
                free = codes.key_path(out, options.key)
                codes.write_key(free, list(picks), layout.sources, layout.cases)
                key = free
    except BaseException:
        if key and not any((out / path).exists() for path in layout.paths()):
            key.unlink()
        raise
    origins = Counter(pick.origin for own in picks.values() for pick in own)
    notes = (*left_out, *_notes(project, picks, options), *cutter.notes())
    return ExportedTiles(out / MANIFEST, origins, key, notes)


def _check(project: Project, options: TileOptions) -> None:
    if options.predictions is not None and not 0 <= options.predictions <= 1:
        raise InputError("The least confidence of predictions must lie from 0 to 1, such as 0.9.")
    if options.chosen_bands and project.settings.bands is None:
        raise InputError("No bands have been chosen in this project. Choose some, or export all.")
    if options.png and (options.raw or options.chosen_bands):
        raise InputError("PNG tiles are colour pictures: they hold no raw values or chosen bands.")
    if options.key and not options.anonymise:
        raise InputError("Only an export with codes in place of names (--anonymise) has a key.")


def _notes(project: Project, picks: dict[ImageEntry, Picks], options: TileOptions) -> Iterator[str]:
    if options.split and (unknown := sum(entry.case is None for entry in picks)):
        yield (
            f"Images without a case: {unknown}. Each was kept whole, "
            "but one patient may be in two parts of the split."
        )
    if project.settings.tile_folder:
        yield f"The tiles in {project.settings.tile_folder} are not included."


class _Layout:
    """The name of every file and folder, and the tables that list them."""

    def __init__(
        self, project: Project, picks: dict[ImageEntry, Picks], options: TileOptions
    ) -> None:
        self.picks = picks
        used = dict.fromkeys(pick.label for own in picks.values() for pick in own)
        self.folders = class_folders(
            name for name in (*project.labels.names, *used) if name in used
        )
        self.sources = image_names(project)
        self.cases = {entry.case: entry.case for entry in picks if entry.case}
        names = file_names(picks)
        if options.anonymise:
            self.sources = {entry.id: codes.code("image") for entry in picks}
            self.cases = {case: codes.code("case") for case in self.cases}
            names = list(self.sources.values())
        self._stems = {entry.id: name for entry, name in zip(picks, names, strict=True)}
        self._ending = ".png" if options.png else ".ome.tif"
        self._parts = _split(picks, options.split) if options.split else {}

    def path(self, entry: ImageEntry, pick: Pick) -> str:
        """Relative to the export; named as QuPath names tiles."""
        y, x, height, width = pick.box
        mark = "predicted " if pick.origin == PREDICTED else ""
        name = f"{mark}{self._stems[entry.id]} [x={x},y={y},w={width},h={height}]{self._ending}"
        return "/".join(filter(None, (self._parts.get(entry.id), self.folders[pick.label], name)))

    def paths(self) -> Iterator[str]:
        return (self.path(entry, pick) for entry, own in self.picks.items() for pick in own)

    def write_tables(self, folder: Path, settings: Settings) -> None:
        """A manifest of everything, and one in each part of a split."""
        for part in {"", *self._parts.values()}:
            write_csv(folder / part / MANIFEST, _COLUMNS, self._rows(part))
            settings.save(folder / part)

    def _rows(self, only: str) -> Iterator[list[object]]:
        for entry, own in self.picks.items():
            part, case = self._parts.get(entry.id), self.cases.get(entry.case or "")
            for pick in own if only in ("", part) else ():
                path = self.path(entry, pick).removeprefix(f"{only}/")
                confidence = None if pick.confidence is None else round(pick.confidence, 6)
                yield [
                    *(path, pick.label, case, self.sources[entry.id], *pick.box),
                    *(pick.origin, pick.model, confidence, part),
                ]


def _split(picks: dict[ImageEntry, Picks], shares: Sequence[float]) -> dict[int, str]:
    counts: dict[str | int, Counter[str]] = {}
    for entry, own in picks.items():
        counts.setdefault(entry.case or entry.id, Counter()).update(pick.label for pick in own)
    parts = split_cases(counts, shares)
    return {entry.id: parts[entry.case or entry.id] for entry in picks}


def _write_tiles(folder: Path, layout: _Layout, cutter: Cutter, progress: Progress) -> None:
    def write(batch: _Batch) -> int:
        writer, entry, picks = batch
        for pick in picks:
            writer.write(pick.box, folder / layout.path(entry, pick))
        return len(picks)

    def batches() -> Iterator[_Batch]:
        for entry, own in layout.picks.items():
            for pick in {pick.label: pick for pick in own}.values():
                (folder / layout.path(entry, pick)).parent.mkdir(parents=True, exist_ok=True)
            writer, rest = cutter.writer(entry), iter(own)
            while picks := list(islice(rest, _BATCH)):
                yield writer, entry, picks

    total, counts = sum(map(len, layout.picks.values())), parallel_map(write, batches())
    # Closing stops the threads before a cancelled export is cleared away.
    with closing(cast("Generator[int]", counts)):
        for done in accumulate(counts):
            progress("Writing tiles", done, total)
