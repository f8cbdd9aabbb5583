"""What a batch writes beside its tiles' grades: an answer for each image and case, and maps."""

import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from napari_mmlbp.core.case_answer import Evidence
from napari_mmlbp.core.files import write_csv
from napari_mmlbp.core.jobs import Progress, parallel_map
from napari_mmlbp.core.predictions import Grades
from napari_mmlbp.export.stain_table import FIRST_IMAGES, StainMeter, write_libraries
from napari_mmlbp.export.tables import (
    ANSWER_COLUMNS,
    AreaSummary,
    answer_cells,
    by_case,
    write_summaries,
)
from napari_mmlbp.features.extraction import Mapper
from napari_mmlbp.image_ref import ImageRef

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model

IMAGE_ANSWERS, CASE_ANSWERS, MAPS = "image_answers.csv", "case_answers.csv", "maps"
_LOST = "An image of this case could not be graded whole, so these results are incomplete."
_MAPS_AT_ONCE = 4  # a slide's take some 300 MB


def write_answers(
    out: Path,
    images: Mapping[Path, Evidence],
    failed: Collection[Path],
    cases: Mapping[Path, str],
) -> None:
    """Write `IMAGE_ANSWERS`, and `CASE_ANSWERS` if any image has a case.

    Where an image `failed`, wholly or in part, only the most severe answer can be `ok`.
    """
    images_of: dict[str, list[Path]] = defaultdict(list)
    rows = []
    for image in dict.fromkeys([*images, *failed]):
        if case := cases.get(image):
            images_of[case].append(image)
        if image in images:
            rows.append([str(image), case, *_answer([images[image]], image in failed)])
    write_csv(out / IMAGE_ANSWERS, ["source", "case", *ANSWER_COLUMNS], rows)
    rows = []
    for case, own in images_of.items():
        graded, lost = [images[n] for n in own if n in images], sum(n in failed for n in own)
        rows.append([case, len(own), lost, *_answer(graded, lost > 0)])
    if rows:
        write_csv(out / CASE_ANSWERS, ["case", "images", "images_failed", *ANSWER_COLUMNS], rows)


def _answer(parts: Sequence[Evidence], is_incomplete: bool) -> list[object]:
    if not parts:
        return ["Not graded", 0, "failed"]
    joined = Evidence.joined(parts)
    return answer_cells((joined.incomplete() if is_incomplete else joined).answer())


def write_maps(
    out: Path,
    model: "Model",
    names: Sequence[Path],
    graded: Iterable[tuple[ImageRef, Grades]],
    failed: Collection[Path],
    cases: Mapping[Path, str],
    progress: Progress,
    mapper: Mapper | None = None,
) -> None:
    """Write `MAPS`: for each of the images `names`, the files that a project's results have.

    Parameters
    ----------
    out : Path
    model : Model
    names : sequence of Path
    graded : iterable of (ImageRef, Grades)
        For each of `names`. The grades must have their tissue mask.
    failed : collection of Path
        The images that failed, wholly or in part. Their cases count as incomplete.
    cases : mapping
        The case of each image, where known.
    progress : Progress
    mapper : Mapper, optional
        A cluster's workers make the files and send them back, so they need not see `out`.

    Raises
    ------
    InputError
        If an image can no longer be read. Earlier maps then stay as they were.
    """
    from napari_mmlbp.export.destination import distinct_names, new_folder
    from napari_mmlbp.export.results import write_legend

    first = list(islice(rest := iter(graded), FIRST_IMAGES))
    meter, graded = StainMeter.of(image for image, _ in first), chain(first, rest)
    tasks = ((name, cases.get(name), *each) for name, each in zip(names, graded, strict=True))
    mapper = mapper or partial(parallel_map, most_threads=_MAPS_AT_ONCE)
    folders, summaries = distinct_names(name.name for name in names), list[AreaSummary]()
    progress("Writing maps", 0, len(names))
    with new_folder(out / MAPS, overwrite=True) as stage:
        made = mapper(partial(_map_files, model, meter), tasks)
        for folder, (files, summary) in zip(folders, made, strict=True):
            (stage / "images" / folder).mkdir(parents=True)
            for file, content in files.items():
                (stage / "images" / folder / file).write_bytes(content)
            summaries.append(summary)
            progress("Writing maps", len(summaries), len(names))
        write_summaries(stage / "images.csv", summaries, lambda _: [])
        if any(cases.values()):
            lost = {cases.get(name) for name in failed} - {None, ""}
            joined = [s.incomplete() if s.case in lost else s for s in by_case(summaries)]
            write_summaries(stage / "cases.csv", joined, lambda s: [_LOST] * (s.case in lost))
        write_legend(stage / "legend.csv", summaries[0].legend)
        write_libraries(stage, (each.stains for each in summaries))


def _map_files(
    model: "Model", meter: StainMeter, task: tuple[Path, str | None, ImageRef, Grades]
) -> tuple[dict[str, bytes], AreaSummary]:
    """The content of one image's files by name, and its areas."""
    from napari_mmlbp.core.annotations import label_cells
    from napari_mmlbp.core.grade_map import make_grade_map
    from napari_mmlbp.export.results import GradedImage, fine_map_of, write_image
    from napari_mmlbp.project.images import ImageEntry

    name, case, image, grades = task
    cube = image.open()
    grade_map = make_grade_map(
        (),
        (),
        label_cells((), replace(grades.grid, overlap=1)),
        grades.grid,
        grades=grades,
        fine=fine_map_of(model, cube, grades),
        given=model.classes,
    )
    entry = ImageEntry(0, name.name, image, "", cube.height, cube.width, case)
    with tempfile.TemporaryDirectory() as scratch:
        folder, result = Path(scratch, MAPS), GradedImage(entry, cube, grade_map)
        write_image(folder, result, model.id)
        files = {file.name: file.read_bytes() for file in folder.iterdir()}
    return files, replace(result.summary, source=str(name), stains=meter.measure(cube, grade_map))
