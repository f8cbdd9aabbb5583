"""Packing a project with its images into one folder, for a colleague to label."""

import random
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.files import write_csv
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images.registry import files_of
from napari_mmlbp.project.images import OWN_CUBES, ImageEntry, with_paths
from napari_mmlbp.project.project import Project
from napari_mmlbp.project.readers import find_reader
from napari_mmlbp.spectra.stains import stains_for

_IMAGES = "images"
_PACKING = "Packing the images"


def pack_project(
    project: Project,
    folder: Path | str,
    *,
    reader: str | None = None,
    blind: bool = True,
    anonymise: bool = False,
    progress: Progress = no_progress,
) -> str:
    """Write a copy of a project that holds its own images. `merge_labels` brings work back.

    Parameters
    ----------
    project : Project
    folder : Path or str
        New or empty. It appears only once it is complete.
    reader : str, optional
        Who is at work when the copy opens; by default a new reader.
    blind : bool
        Whether the copy opens blind.
    anonymise : bool
        Write each image's pixels to a new file, under a code and in a shuffled order. Cases get
        codes too. Comments, history and models stay behind. The key is written beside `folder`.
    progress : callable

    Returns
    -------
    str
        An account for the user.

    Raises
    ------
    InputError
        If an image is missing or changed, or the folder or the key's file is taken.
    """
    folder = Path(folder).resolve()
    key = folder.with_name(f"{folder.name}-key.csv")
    with project.folder_for_copy(folder, "packed") as scratch:
        if anonymise and key.exists():
            raise InputError(f"{key} exists already. Choose another name for the folder.")
        colleague = find_reader(reader or suggested_reader(project.readers), project.readers)
        sources = {entry.id: project.cubes.image(entry.id) for entry in project.cubes}
        rows = (_anonymised if anonymise else _copied)(project, sources, scratch, progress)
        with Project(scratch) as copy:
            copy.configure(reader=colleague, view="blind" if blind else "everyone")
        if anonymise:
            write_csv(key, ["code", "case code", "name", "case", "path"], rows)
    account = f"Packed {len(sources):,} image(s) in {folder}, for {colleague}."
    if anonymise:
        account += (
            f" Comments and models stay here. Keep {key.name}, the key to the codes, to yourself."
            " Writing that shows in the pixels is not removed."
        )
    return account


def suggested_reader(known: tuple[str | None, ...]) -> str:
    """A name for a colleague that is none of the `known` readers'."""
    names = ["Second reader", *(f"Reader {number}" for number in range(3, len(known) + 3))]
    return next(name for name in names if name not in known)


def _copied(
    project: Project, sources: dict[int, ImageRef], folder: Path, progress: Progress
) -> list[list[object]]:
    """Copy the project and its images' files. Each folder that they lie in gets a number."""
    project.copy_to(folder)
    places: dict[Path, Path] = {}

    def copy_files(path: Path, images: Path) -> Path:
        if path.parent == project.folder / OWN_CUBES:
            return folder / OWN_CUBES / path.name
        place = places.setdefault(path.parent, images / str(len(places) + 1))
        for file in files_of(path):
            if not (target := place / file.relative_to(path.parent)).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)
        return place / path.name

    copies, copy_here = {}, partial(copy_files, images=folder / _IMAGES)
    for done, (number, source) in enumerate(sources.items()):
        progress(_PACKING, done, len(sources))
        if source.in_memory:
            raise InputError(f"{project.cubes[number].name} has no file yet. Save the project.")
        copies[number] = with_paths(_with_references(source), copy_here)
        if source.infrared:
            for reference in filter(None, ImageRef(source.infrared).references()):
                copy_here(reference)
    with Project(folder) as copy:
        copy.cubes.set_sources(copies)
        copy.configure(tile_folder=None)
    return []


def _with_references(source: ImageRef) -> ImageRef:
    """`source` with the references that it is calibrated with named, so that they are copied."""
    if not source.open().calibrated or source.stored().open().calibrated:
        return source
    white, dark = source.references()
    return replace(source, white=white, dark=dark)


def _anonymised(
    project: Project, sources: dict[int, ImageRef], folder: Path, progress: Progress
) -> list[list[object]]:
    """Build a new project from pixels, classes and shapes alone. Returns the rows of the key."""
    from napari_mmlbp.io.images.ome_writer import write_ome_tiff

    # The order of the images could tell their diagnosis, as with a folder for each class.
    entries = random.sample(list(project.cubes), len(sources))
    cases = [case for case in dict.fromkeys(each.case for each in entries) if case]
    codes = {case: f"case-{number:04}" for number, case in enumerate(cases, 1)}
    entries.sort(key=lambda each: codes.get(each.case or "", ""))
    with Project.create(folder) as copy:
        new = []
        for done, entry in enumerate(entries):
            progress(_PACKING, done, len(entries))
            path = folder / OWN_CUBES / f"image-{done + 1:04}.ome.tif"
            cube = sources[entry.id].open()
            # The bands of a folder are named after their files.
            names = None if entry.source.path.is_dir() else cube.band_names
            write_ome_tiff(path, replace(cube, band_names=names))
            new.append(ImageEntry.of(ImageRef(path), codes.get(entry.case or "")))
        pairs = list(zip(entries, copy.cubes.add_all(new), strict=True))
        marks = {
            coded.id: [
                mark._replace(annotation=replace(mark.annotation, comment=""))
                for mark in project.labels.all_marks(entry.id)
            ]
            for entry, coded in pairs
        }
        copy.labels.put_marks(marks, (), project.labels.class_list, "packing")
        settings = project.settings
        # Spectra for band names that the copy has dropped would give those names away.
        stains = (
            record
            for record in settings.stains
            if any(stains_for(copy.cubes.open(coded.id), [record]) for _, coded in pairs)
        )
        copy.configure(
            tile_size=project.tile_size,
            recipe=settings.recipe,
            stains=tuple(stains),
            held_back=tuple(coded.id for entry, coded in pairs if entry.id in settings.held_back),
            originals=tuple((coded.id, entry.id, entry.digest()) for entry, coded in pairs),
        )
    return [[new.name, new.case, old.name, old.case, str(old.source.path)] for old, new in pairs]
