"""The demo: a project of synthetic biopsies, with a model and the grades of an unseen one."""

import tempfile
from pathlib import Path

from napari_mmlbp.core.annotations import Annotation
from napari_mmlbp.core.classes import CLASS_SETS
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.files import replacing
from napari_mmlbp.core.jobs import Progress, no_progress, parallel_map
from napari_mmlbp.export.destination import is_occupied
from napari_mmlbp.export.results import ImageGrader
from napari_mmlbp.export.tables import write_grades
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images.ome_writer import write_ome_tiff
from napari_mmlbp.model.training import train
from napari_mmlbp.project.images import OWN_CUBES, ImageEntry
from napari_mmlbp.project.project import Project, is_project
from napari_mmlbp.samples.phantoms import Phantom, phantom

PROJECT, MODEL, GRADES, OVERLAY = "project", "model.mmlbp", "grades.csv", "overlay.png"
TILE_SIZE = 96
_UNSEEN, _LABELLED = 0, (1, 2, 3, 4)  # seeds


def make_demo(folder: Path, organ: str = "colorectal", progress: Progress = no_progress) -> bool:
    """Write whichever of the demo's files `folder` lacks.

    Nothing that exists is replaced, so an earlier demo keeps its user's edits.

    Parameters
    ----------
    folder : Path
    organ : {"colorectal", "prostate"}
    progress : callable, optional

    Returns
    -------
    bool
        Whether the project is new.

    Raises
    ------
    InputError
        If `folder` holds other files under the demo's names.
    """
    is_new = not is_project(folder / PROJECT)
    if is_new:
        for name in (PROJECT, MODEL, GRADES, OVERLAY):
            if is_occupied(folder / name):
                raise InputError(f"{folder / name} is in the way. Choose another --out.")
        folder.mkdir(parents=True, exist_ok=True)
        with (
            tempfile.TemporaryDirectory(".unfinished", ".", folder) as scratch,
            Project.create(Path(scratch, PROJECT)) as project,
        ):
            _fill(project, organ, progress)
            project.copy_to(folder / PROJECT)
    with Project(folder / PROJECT, read_only=True) as project:
        ours = [each for each in project.cubes if each.name.startswith(f"synthetic-{organ}-")]
        if not ours:
            raise InputError(f"{folder / PROJECT} is not the {organ} demo. Choose another --out.")
        if not all((folder / name).exists() for name in (MODEL, GRADES, OVERLAY)):
            _write_missing(folder, project, ours[0], progress)
    return is_new


def _fill(project: Project, organ: str, progress: Progress) -> None:
    def make(seed: int) -> tuple[Phantom, Path]:
        made = phantom(organ, seed)
        write_ome_tiff(path := project.folder / OWN_CUBES / f"{made.name}.ome.tif", made.cube)
        return made, path

    seeds, task = (_UNSEEN, *_LABELLED), "Making synthetic biopsies"
    project.labels.set_classes(CLASS_SETS[organ.title()])
    project.configure(tile_size=TILE_SIZE)
    progress(task, 0, len(seeds))
    for seed, (made, path) in zip(seeds, parallel_map(make, seeds), strict=True):
        entry = project.cubes.add(ImageRef(path), case=f"synthetic-{seed}")
        if seed != _UNSEEN:
            marks = [Annotation(region, name) for name, region in made.regions.items()]
            project.labels.annotate(entry.id, marks, "synthetic labels")
        progress(task, len(project.cubes), len(seeds))
    project.use_model(train(project.tiles(), progress=progress))


def _write_missing(folder: Path, project: Project, entry: ImageEntry, progress: Progress) -> None:
    grader = ImageGrader.of(project)
    image = grader.grade(project, entry, progress)
    if not (folder / MODEL).exists():
        grader.model.save(folder / MODEL)
    if not (folder / GRADES).exists() and image.grade_map.grades:
        graded = [(entry.source.path, image.grade_map.grades)]
        write_grades(folder / GRADES, image.grade_map.grades.classes, graded)
    if not (folder / OVERLAY).exists():
        with replacing(folder / OVERLAY) as scratch:
            image.overlay().save(scratch, "PNG")
