"""Labelling whole images and cases, and commenting on a region."""

from collections.abc import Iterable
from dataclasses import replace

from shapely.geometry.base import BaseGeometry

from napari_mmlbp.core.annotations import Annotation, under
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.geometry import rectangle
from napari_mmlbp.core.grid import Box
from napari_mmlbp.core.names import name_key
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.project.project import Project
from napari_mmlbp.project.snapshot import ProjectReader


def whole_image(entry: ImageEntry, label: str) -> Annotation:
    """An outline of one class around all of an image."""
    return Annotation(rectangle(Box(0, 0, entry.height, entry.width)), label)


def label_images(project: Project, images: Iterable[int], label: str) -> list[Annotation]:
    """Give all the tissue of some images one class, as one step of undo.

    Parameters
    ----------
    project : Project
    images : iterable of int
        Their ids.
    label : str

    Returns
    -------
    list of Annotation
        The reader's small marks of a more severe class, which stay as under any outline.
    """
    new = {cube: [whole_image(project.cubes[cube], label)] for cube in images}
    what = "label of the whole image" if len(new) == 1 else f"label of {len(new):,} images"
    return project.labels.annotate_images(new, what)


def images_of_case(project: ProjectReader, case: str) -> list[int]:
    """The ids of a case's images, whatever the capitals and spaces of its name."""
    return [each.id for each in project.cubes if name_key(each.case or "") == name_key(case)]


def comment_on(project: Project, image: int, region: BaseGeometry, comment: str) -> None:
    """Leave a comment on a region that the reader at work has labelled; an empty one clears it.

    The part of their newest mark that lies in `region` becomes a mark of its own, with the comment.

    Raises
    ------
    InputError
        If the reader has no mark there.
    """
    labels = project.labels
    own = [each for each in labels.marks(image) if each.annotation.reader == labels.reader]
    if not (touched := under([each.annotation for each in own], region)):
        raise InputError("A comment belongs to a label of your own. Label this place first.")
    mark = own[touched[-1]]
    if region.covers(mark.annotation.geometry) or not comment:
        labels.set_comment(image, mark.id, comment)
    else:
        part = replace(mark.annotation, geometry=mark.annotation.geometry & region, comment=comment)
        labels.annotate(image, [part], "comment")
