"""Looking over files and folders that are to join a project, and giving an account of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from napari_mmlbp.core.cube import Cube
from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import Progress
from napari_mmlbp.image_ref import ImageRef
from napari_mmlbp.io.images.axes import Ambiguous
from napari_mmlbp.io.images.folders import FolderScan, describe_left_out, grouped, scan_folder
from napari_mmlbp.project.images import ImageEntry
from napari_mmlbp.review.state import Notice

_MOST_SHOWN = 3


@dataclass
class FoundImages:
    """The images among some paths, and what became of the other files."""

    entries: list[ImageEntry] = field(default_factory=list)
    problems: dict[Path, str] = field(default_factory=dict)
    unclear: list[Path] = field(default_factory=list)
    """Those of `problems` that the user can settle by answering a question."""
    left_out: list[tuple[Path, str]] = field(default_factory=list)
    notes: dict[Path, tuple[str, ...]] = field(default_factory=dict)
    annotations: dict[Path, list[Path]] = field(default_factory=dict)
    """For each image, the annotation files that lie beside it."""

    def take(self, source: ImageRef, cube: Cube) -> None:
        """Count in an image that has opened."""
        self.entries.append(ImageEntry.of(source, cube=cube))
        self.notes[source.path] = cube.assumptions
        self.annotations[source.path] = annotations_beside(source.path)
        self.problems.pop(source.path, None)

    def leave_out_references(self) -> None:
        """Drop the files that the user has called a reference: they are no specimens."""
        chosen = {path for each in self.entries for path in (each.source.white, each.source.dark)}
        paths = [each.source.path for each in self.entries if each.source.path in chosen]
        self.left_out += [(path, "chosen as a reference") for path in paths]
        self.entries = [each for each in self.entries if each.source.path not in chosen]

    def lines(self, most: int | None = None) -> list[str]:
        """What failed, was left out, was assumed and is offered: all, or `most` of each."""
        paths = (each.source.path for each in self.entries)
        notes = grouped(((path, note) for path in paths for note in self.notes[path]), most)
        offers = [
            f"{each.name} has annotations beside it: {', '.join(file.name for file in files)}. "
            "Import them in the Image tab."
            for each in self.entries
            if (files := self.annotations.get(each.source.path))
        ]
        kinds = [*self.problems.values()], describe_left_out(self.left_out, most), notes, offers
        return [line for lines in kinds for line in lines[:most]]

    def notice(self) -> Notice:
        """The account, short enough for the foot of the panel."""
        failed, lines = len(self.problems), self.lines(_MOST_SHOWN)
        total = len(self.entries) + failed
        lead = f"{failed} of {total} images could not be added. " * (failed > 0 and total > 1)
        more = ["The Image tab has the whole list."] * (lines != self.lines())
        return Notice(lead + "\n".join(lines + more), bool(failed))


def annotations_beside(image: Path) -> list[Path]:
    """`annotation_files_beside`, whose readers are imported only now: they are slow to load."""
    from napari_mmlbp.io.annotations import annotation_files_beside

    return annotation_files_beside(image)


def find_images(paths: Sequence[Path], progress: Progress) -> FoundImages:
    """Open each file, and each image in each folder. Raises `InputError` if there is none."""
    found, files = FoundImages(), []
    for path in paths:
        scan = scan_folder(path) if path.is_dir() else FolderScan([path])
        files += scan.specimens
        found.left_out += scan.left_out
    beside = {each for file in files for each in annotations_beside(file)} - set(paths)
    found.left_out = [(file, why) for file, why in found.left_out if file not in beside]
    found.left_out += [(f, "the label mask of another image") for f in files if f in beside]
    files = [file for file in files if file not in beside]
    if not files:
        raise InputError(" ".join([f"There is no image in {paths[0]}.", *found.lines(_MOST_SHOWN)]))
    for done, file in enumerate(files):
        progress("Adding images", done, len(files))
        try:
            for source in ImageRef(file).each_image():
                found.take(source, source.open())
        except (InputError, OSError) as error:
            found.problems[file] = str(error)
            if isinstance(error, Ambiguous):
                found.unclear.append(file)
    return found
