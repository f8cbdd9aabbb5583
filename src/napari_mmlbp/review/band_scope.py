"""A project's choice of bands, and the pixels that it is made from."""

from collections.abc import Iterable

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.jobs import Progress, no_progress
from napari_mmlbp.project.project import Project
from napari_mmlbp.spectra.screening import SampleBoxes


def scope_of(
    project: Project,
    only: Iterable[int] | None = None,
    *,
    labelled: bool = False,
    progress: Progress = no_progress,
) -> tuple[list[Cube], SampleBoxes | None]:
    """The project's cubes, or `only` those ids, and if `labelled` their labelled tiles."""
    ids = [entry.id for entry in project.cubes] if only is None else list(only)
    boxes: dict[int, list[Box]] = {}
    if labelled:
        for tile in project.labelled_tiles():
            boxes.setdefault(tile.entry.id, []).append(tile.box)
        if not (ids := [cube for cube in ids if cube in boxes]):
            raise InputError("Nothing is labelled there yet, so there are no regions to look in.")
    cubes = []
    for done, cube in enumerate(ids):
        progress("Opening images", done, len(ids))
        cubes.append(project.cubes.open(cube))
    return cubes, [boxes[cube] for cube in ids] if labelled else None


def chosen_bands(project: Project, cube: Cube) -> list[int]:
    """The project's choice of bands, as rising indices into `cube`.

    It is empty if the choice is left to training, or if `cube` lacks any of the bands.
    """
    try:
        return sorted(project.bands_in(cube) or ())
    except InputError:
        return []
