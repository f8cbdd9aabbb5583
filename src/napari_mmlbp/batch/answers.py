"""What a batch writes beside its tiles' grades: an answer for each image and case, and maps."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from napari_mmlbp.core.case_answer import Evidence
from napari_mmlbp.core.files import write_csv
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.core.predictions import Grades
from napari_mmlbp.export.tables import ANSWER_COLUMNS, answer_cells
from napari_mmlbp.image_ref import ImageRef

if TYPE_CHECKING:
    from napari_mmlbp.model.model import Model

IMAGE_ANSWERS, CASE_ANSWERS, MAPS = "image_answers.csv", "case_answers.csv", "maps"


def write_answers(
    out: Path,
    images: Mapping[Path, Evidence],
    failed: Collection[Path],
    cases: Mapping[Path, str],
) -> None:
    """Write `IMAGE_ANSWERS`, and `CASE_ANSWERS` if any image has a case.

    Where an image `failed`, wholly or in part, only the most severe answer can be `ok`.
    """
    by_case: dict[str, list[Path]] = defaultdict(list)
    rows = []
    for image in dict.fromkeys([*images, *failed]):
        if case := cases.get(image):
            by_case[case].append(image)
        if image in images:
            rows.append([str(image), case, *_answer([images[image]], image in failed)])
    write_csv(out / IMAGE_ANSWERS, ["source", "case", *ANSWER_COLUMNS], rows)
    rows = []
    for case, own in by_case.items():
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
    cases: Mapping[Path, str],
    progress: Progress,
) -> None:
    """Write `MAPS`: for each of the images `names`, the files that a project's results have.

    Raises
    ------
    InputError
        If an image can no longer be read. Earlier maps then stay as they were.
    """
    from napari_mmlbp.core.annotations import label_cells
    from napari_mmlbp.core.grade_map import make_grade_map
    from napari_mmlbp.export.destination import distinct_names, new_folder
    from napari_mmlbp.export.results import GradedImage, write_image, write_legend
    from napari_mmlbp.export.tables import AreaSummary, write_summaries
    from napari_mmlbp.features.cache import FeatureCache
    from napari_mmlbp.features.tissue_detection import find_tissue
    from napari_mmlbp.project.images import ImageEntry

    folders, summaries = distinct_names(name.name for name in names), list[AreaSummary]()
    with new_folder(out / MAPS, overwrite=True) as stage:
        for name, folder, (image, grades) in zip(names, folders, graded, strict=True):
            progress("Writing maps", len(summaries), len(names))
            cube, cache = image.open(), FeatureCache()
            grades = replace(grades, tissue=find_tissue(cube, cache))
            grade_map = make_grade_map(
                (),
                (),
                label_cells((), replace(grades.grid, overlap=1)),
                grades.grid,
                grades=grades,
                fine=model.fine_map(cube, grades, cache=cache),
                given=model.classes,
            )
            entry = ImageEntry(0, name.name, image, "", cube.height, cube.width, cases.get(name))
            write_image(
                stage / "images" / folder, result := GradedImage(entry, cube, grade_map), model.id
            )
            summaries.append(replace(result.summary, source=str(name)))
        write_summaries(stage / "images.csv", summaries, lambda _: [])
        write_legend(stage / "legend.csv", summaries[0].legend)
