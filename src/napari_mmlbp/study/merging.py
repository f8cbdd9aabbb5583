"""Bringing a colleague's labels back from a copy of a project, without changing anyone else's."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.project.classes import ClassList
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.project.label_tables import Mark
from napari_mmlbp.project.labels import MarkHistory
from napari_mmlbp.project.project import Project
from napari_mmlbp.project.readers import find_reader, reader_name


@dataclass
class Merged:
    """What a merge did. Printing it gives an account for the user."""

    marks: Counter[str] = field(default_factory=Counter)
    """By reader, the marks that are new or changed."""
    withdrawn: int = 0
    """The marks from an earlier merge that their reader has since erased or painted over."""
    unmatched: list[str] = field(default_factory=list)
    """The names of labelled images that this project lacks."""
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} mark(s) of {name}" for name, count in self.marks.items())
        lines = [
            f"Merged {counts}." if counts else "The copy holds no new marks.",
            self.withdrawn and f"Withdrawn in the copy since the last merge: {self.withdrawn:,}.",
            *dict.fromkeys(self.notes),
            self.unmatched
            and f"NOT merged, as this project lacks the images: {', '.join(self.unmatched)}. "
            "Add them, and merge again.",
        ]
        return "\n".join(str(line) for line in lines if line)


def merge_labels(project: Project, copy: Project, reader: str | None = None) -> Merged:
    """Bring in the marks, comments and classes that are new in a copy, as one step of undo.

    A reader's marks on an image follow the copy if they were changed only there. What was done
    there under the name of the reader at work here, or of one who has worked on that image in both
    places, is stored under another name. Merging twice adds nothing.

    Parameters
    ----------
    project : Project
    copy : Project
        From `pack_project`, or any project with the same images. It is only read.
    reader : str, optional
        That other name. By default the reader's own, with that of the copy's folder.

    Returns
    -------
    Merged

    Raises
    ------
    InputError
        If the two are one project, or `reader` is the reader at work.
    """
    if copy.folder == project.folder:
        raise InputError("That is this very project. Choose the folder that your colleague sent.")
    stand_in = None if reader is None else find_reader(reader, project.readers)
    if reader is not None and stand_in in (None, project.labels.reader):
        raise InputError(f"{reader} is at work in this project. Give your colleague's name.")
    merged, matches = Merged(), _matches(project, copy)
    new, old = defaultdict[int, list[Mark]](list), list[Mark]()
    class_ids = _class_ids(project.labels.class_list, copy.labels.class_list)
    readers = _readers(project, copy)
    for entry in copy.cubes:
        theirs = [
            m._replace(class_id=class_ids[m.class_id]) for m in copy.labels.all_marks(entry.id)
        ]
        if (own := matches.get(entry.id)) is None:
            merged.unmatched += [entry.name] * bool(theirs)
            continue
        ours = project.labels.all_marks(own.id)
        for their_name, who in readers.items() if theirs or ours else ():
            here = project.labels.history(own.id, who, {})
            there = copy.labels.history(entry.id, their_name, class_ids)
            wanted, present = _of(their_name, theirs), _of(who, ours)
            is_behind = _is_behind(there.states, here.states)
            if who in (None, project.labels.reader) or here.states[-1] not in there.states:
                name = stand_in or f"{reader_name(their_name)} ({copy.folder.name})"
                ids = {mark_id for mark_id, _ in there.marks}
                if is_behind:  # It has nothing new, but may have lost what was merged before.
                    wanted, ids = [], ids - {each.id for each in wanted}
                wanted = [_given_to(name, each) for each in _news(wanted, present, here)]
                earlier = {_id(mark_id, name) for mark_id in ids}
                present = [each for each in ours if each.id in earlier]
                note = f"Work done in the copy as {reader_name(their_name)} is kept apart"
                merged.notes += [f"{note}, as {name}."] * bool(wanted)
            elif is_behind:
                continue
            elif their_name != who:
                wanted = [m._replace(annotation=replace(m.annotation, reader=who)) for m in wanted]
                merged.notes.append(f"The copy's reader {reader_name(their_name)} is {who} here.")
            same = {_content(each) for each in wanted} & {_content(each) for each in present}
            new[own.id] += [each for each in wanted if _content(each) not in same]
            old += [each for each in present if _content(each) not in same]
            merged.withdrawn += len({each.id for each in present} - {each.id for each in wanted})
    marks = [mark for each in new.values() for mark in each]
    classes, used = project.labels.class_list, {each.class_id for each in marks}
    for each in (each for each in copy.labels.class_list.members if class_ids[each.id] in used):
        if (own_name := classes.names_by_id.get(class_ids[each.id])) is None:
            classes = classes.followed_by(each)
            merged.notes.append(f"New class: {each.tissue.name}.")
        elif own_name != each.tissue.name:
            merged.notes.append(f"The copy's {each.tissue.name} is {own_name} here.")
    if marks or old:
        project.labels.put_marks(new, old, classes, "merge of a colleague's labels")
    merged.marks.update(reader_name(each.annotation.reader) for each in marks)
    return merged


def _readers(project: Project, copy: Project) -> dict[str | None, str | None]:
    """Our name for each of the copy's readers. A mark that both hold tells who was renamed."""
    ours, theirs = project.labels.authors(), copy.labels.authors()
    renamed = {reader: ours[mark_id] for mark_id, reader in theirs.items() if mark_id in ours}
    return {reader: renamed.get(reader, reader) for reader in theirs.values()}


def _is_behind(theirs: Sequence[int], ours: Sequence[int]) -> bool:
    """Whether the copy's marks are as ours are or once were, given both `MarkHistory.states`.

    Erasing can lead back to an earlier state. The side that has gone back and forth more often
    between the two present states is then the newer.
    """
    ends = {theirs[-1], ours[-1]}
    there, here = (len(list(groupby(s for s in states if s in ends))) for states in (theirs, ours))
    return theirs[-1] in ours and there <= here


def _news(theirs: Sequence[Mark], ours: Sequence[Mark], history: MarkHistory) -> Iterator[Mark]:
    """Those of a reader's marks in the copy that say something that was never said here."""
    comments = {each.id: each.annotation.comment for each in ours}
    for mark in theirs:
        comment = mark.annotation.comment
        has_new_comment = comment and comment != comments.get(mark.id, comment)
        if has_new_comment or (mark.id, mark.class_id) not in history.marks:
            yield mark


def _given_to(reader: str, mark: Mark) -> Mark:
    return mark._replace(
        id=_id(mark.id, reader), annotation=replace(mark.annotation, reader=reader)
    )


def _of(reader: str | None, marks: Sequence[Mark]) -> list[Mark]:
    return [each for each in marks if each.annotation.reader == reader]


def _id(mark_id: str, reader: str) -> str:
    return uuid.uuid5(uuid.NAMESPACE_OID, repr((mark_id, reader))).hex


def _content(mark: Mark) -> tuple[object, ...]:
    return mark.id, mark.class_id, mark.annotation.geometry.wkb, mark.annotation.comment


def _matches(project: Project, copy: Project) -> dict[int, ImageEntry]:
    """By id in the copy, the project's image with the same content."""
    alike = defaultdict[str, list[ImageEntry]](list)
    for entry in project.cubes:
        alike[entry.digest()].append(entry)
    originals = {coded: (number, digest) for coded, number, digest in copy.settings.originals}
    theirs = {e.id: originals.get(e.id) or (e.id, e.digest()) for e in copy.cubes}
    matches, repeats = {}, Counter(digest for _, digest in theirs.values())
    for entry in copy.cubes:
        number, digest = theirs[entry.id]
        found = alike[digest]
        if len(found) > 1 or repeats[digest] > 1:  # One picture is there twice; each keeps its id.
            found = [each for each in found if each.id == number]
        if len(found) == 1 and (found[0].height, found[0].width) == (entry.height, entry.width):
            matches[entry.id] = found[0]
    return matches


def _class_ids(ours: ClassList, theirs: ClassList) -> dict[str, str]:
    """Our id for each of their classes: the same, or else that of our class of its name."""
    ids = {class_id: class_id for class_id in theirs.names_by_id}
    for each in theirs.members:
        if each.id not in ours.names_by_id and (known := ours.successor(each.tissue.name)):
            ids[each.id] = known.id
    return ids
