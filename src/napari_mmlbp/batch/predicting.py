"""Grading files, folders and tables of cubes into one `grades.csv`."""

import filecmp
import itertools
import json
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from napari_mmlbp.batch.grading import grade_all
from napari_mmlbp.batch.inputs import Account, Inputs, find_sources
from napari_mmlbp.batch.journal import Journal, open_journal
from napari_mmlbp.batch.specimen import Specimen
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.files import replacing, write_csv
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.core.predictions import Grades, Status
from napari_mmlbp.export.tables import write_grades
from napari_mmlbp.features.extraction import Mapper
from napari_mmlbp.features.tile_files import ImageRefMaker
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.model.model import Model, check_overlap
from napari_mmlbp.samples.starter import find_model

GRADES, FAILED, SUMMARY, EARLIER = "grades.csv", "failed.csv", "run.json", "earlier"


@dataclass(frozen=True)
class Run:
    """What `predict_files` did."""

    table: Path
    graded: int
    """The images in the table, `reused` of them from an earlier run."""
    reused: int
    tiles: dict[str, int]
    """The number of cells of each status."""
    failures: list[tuple[Path, str]]
    """The images that are not in the table, each with the reason."""
    left_out: list[tuple[Path, str]] = field(default_factory=list)
    """The files in folders that are no specimens, such as references, each with the reason."""
    notes: list[tuple[Path, str]] = field(default_factory=list)
    """Sentences about graded images: what was assumed, and which references were used."""


def predict_files(
    model: Model | str | PathLike[str],
    inputs: Inputs,
    out: str | PathLike[str],
    *,
    overlap: int = 1,
    source_for: ImageRefMaker = ImageRef,
    progress: Progress = no_progress,
    mapper: Mapper | None = None,
) -> Run:
    """Grade cubes, folders of cubes, and tables with a `path` column, into `out/grades.csv`.

    It goes on past a bad file, so look at `Run.failures`; only if nothing could be graded does it
    raise `InputError`. Cubes that were finished in `out` before are not graded again.
    """
    model, out = model if isinstance(model, Model) else find_model(model), Path(out)
    check_overlap(overlap)
    if out.exists() and not out.is_dir():
        raise InputError(f"{out}: is a file. Give a folder for the grades.")
    one_band = model.extractor.intake.cube_bands == 1
    account = Account()
    sources = find_sources(inputs, source_for, single_band_images=one_band, account=account)
    specimens = []
    for source in sources:
        specimens.append(Specimen.of(source))
        progress("Looking at files", len(specimens), len(sources))

    with open_journal(out, model, overlap) as journal:
        wanted = [specimen for specimen in specimens if specimen not in journal]
        problems: dict[Specimen, str] = {}
        earlier = None
        for outcomes in grade_all(model, wanted, overlap, progress, mapper):
            problems |= {each: why for each, why in outcomes if isinstance(why, str)}
            journal.add((each, grades) for each, grades in outcomes if not isinstance(grades, str))
            if len(specimens) == len(problems) == 1:
                raise InputError(*problems.values())
            earlier = earlier or _set_aside(out)
        earlier = earlier or _set_aside(out)
        failures = [(each.source.path, problems[each]) for each in wanted if each in problems]
        _write_failures(out, failures, len(specimens))
        graded = [specimen for specimen in specimens if specimen not in problems]
        tiles = _write_table(out / GRADES, model, journal, graded, account)
        reused = len(specimens) - len(wanted)
        run = Run(
            out / GRADES, len(graded), reused, tiles, failures, account.left_out, account.notes
        )
        _write_summary(out / SUMMARY, model, overlap, run)
        if earlier:
            _drop_if_same(earlier, out)
    return run


def _set_aside(out: Path) -> Path | None:
    """Move an earlier run's results, which must neither be lost nor pass for this run's."""
    if not (names := [name for name in (GRADES, FAILED, SUMMARY) if (out / name).is_file()]):
        return None
    folders = (out / EARLIER / str(number) for number in itertools.count(1))
    folder = next(folder for folder in folders if not folder.exists())
    folder.mkdir(parents=True)
    for name in names:
        (out / name).replace(folder / name)
    return folder


def _drop_if_same(earlier: Path, out: Path) -> None:
    _, *unlike = filecmp.cmpfiles(earlier, out, [f.name for f in earlier.iterdir()], shallow=False)
    if not any(unlike):
        shutil.rmtree(earlier)
        if not any(earlier.parent.iterdir()):
            earlier.parent.rmdir()


def _write_failures(out: Path, failures: list[tuple[Path, str]], images: int) -> None:
    if failures:
        write_csv(out / FAILED, ["path", "problem"], [(str(path), why) for path, why in failures])
    if len(failures) == images:
        first = " ".join(failures[0][1].splitlines())
        raise InputError(
            f"None of the {images} images could be graded; see {out / FAILED}.\n{first}"
        )


def _write_table(
    path: Path, model: Model, journal: Journal, specimens: Sequence[Specimen], account: Account
) -> dict[str, int]:
    counts = Counter[int]()

    def counted() -> Iterator[tuple[Path, Grades]]:
        for specimen in specimens:
            grades = journal.grades(specimen)
            counts.update(grades.status.tolist())
            account.notes += [(specimen.source.path, note) for note in grades.notes]
            yield specimen.source.path, grades

    write_grades(path, model.classes, counted())
    return {str(Status(status)): count for status, count in sorted(counts.items())}


def _write_summary(path: Path, model: Model, overlap: int, run: Run) -> None:
    notes: dict[str, list[str]] = {}
    for image, note in run.notes:
        notes.setdefault(note, []).append(str(image))
    summary = {
        "model": model.id,
        "recipe": model.recipe,
        "classes": model.classes,
        "overlap": overlap,
        "images_graded": run.graded,
        "images_failed": len(run.failures),
        "tiles": run.tiles,
        "failed": [{"path": str(file), "problem": why} for file, why in run.failures],
        "left_out": [{"path": str(file), "reason": why} for file, why in run.left_out],
        "notes": [{"note": note, "images": images} for note, images in notes.items()],
    }
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
