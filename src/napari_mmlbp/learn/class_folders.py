"""Labelled images in a folder per class, laid out as people and public data sets do it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from napari_mmlbp.formats.band_folder import image_files
from napari_mmlbp.formats.folders import describe_left_out, scan_folder
from napari_mmlbp.formats.listing import entries

_OF_IMAGES = "(?:[ _-]?(?:set|data|images?|tiles))?"
_TRAINING = re.compile(f"train(?:ing)?{_OF_IMAGES}", re.I)
_HELD_BACK = re.compile(f"(?:test(?:ing)?|val(?:id(?:ation)?)?|hold[ _-]?out){_OF_IMAGES}", re.I)
_IMAGES = re.compile("images?|imgs?|tiles|patches", re.I)
_MASK_WORDS = (
    "masks?|labels?|labell?ed|annotations?|anno|seg(?:mentations?)?|gt|ground[ _-]?truths?"
)
_MASKS = re.compile(f"(?:{_MASK_WORDS})|.*[ _-]masks?", re.I)
_MASK_FILE = re.compile("(?<![a-z])masks?(?![a-z])", re.I)
_MASK_OF = re.compile(f"(.+)[ _.-](?:{_MASK_WORDS})|(?:{_MASK_WORDS})[ _.-](.+)", re.I)


class FiledImage(NamedTuple):
    """An image, with the class and the case that its folders name."""

    path: Path
    label: str
    case: str | None


def read_class_folders(root: Path) -> tuple[list[FiledImage], list[str]]:
    """The images in `root/CLASS/` or `root/CLASS/CASE/`.

    Folders such as `train/` and `images/`, at any depth, name neither a class nor a case. Folders
    such as `test/` and `val/` are left out, and so are masks.

    Parameters
    ----------
    root : Path
        An existing folder.

    Returns
    -------
    images : list of FiledImage
        In natural order.
    notes : list of str
        Sentences that name every file or folder that was left out.
    """
    folders = [root / entry.name for entry in entries(root) if entry.is_dir()]
    training = [folder for folder in folders if _TRAINING.fullmatch(folder.name)]
    paths, left_out = [], [(path, "in no class folder") for path in image_files(root)]
    unread: dict[Path, str] = {}
    for folder in folders:
        if reason := _why_unread(folder.name):
            unread[folder] = reason
        elif training and folder not in training:
            unread[folder] = f"beside {training[0].name}/, which holds the classes"
        else:
            scan = scan_folder(folder, single_band_images=True)
            paths += scan.specimens
            left_out += scan.left_out
    images, stems = [], {_stem(path) for path in paths}
    for path in paths:
        above = list(_folders_above(path, root))
        names = [
            f.name for f in above if not (_TRAINING.fullmatch(f.name) or _IMAGES.fullmatch(f.name))
        ]
        if reasons := [(f, reason) for f in above if (reason := _why_unread(f.name))]:
            unread.setdefault(*reasons[0])
        elif _is_mask(_stem(path), stems):
            left_out.append((path, "named as a mask"))
        elif not names:
            left_out.append((path, "in no class folder"))
        else:
            images.append(FiledImage(path, names[0], names[1] if names[1:] else None))
    return images, [*_folder_notes(root, unread), *describe_left_out(left_out)]


def _folders_above(path: Path, root: Path) -> Iterator[Path]:
    """The folders between `root` and a file in it, outermost first."""
    return (root / folder for folder in reversed(path.relative_to(root).parents[:-1]))


def _why_unread(folder_name: str) -> str | None:
    if _HELD_BACK.fullmatch(folder_name):
        return "kept for testing, and so neither a class nor learned from"
    return "named as a folder of masks" if _MASKS.fullmatch(folder_name) else None


def _stem(path: Path) -> str:
    return path.stem.casefold().removesuffix(".ome")


def _is_mask(stem: str, stems: set[str]) -> bool:
    """`a_mask` is a mask. `a_label` may be a specimen, unless there is also an image `a`."""
    marked = _MASK_OF.fullmatch(stem)
    return bool(_MASK_FILE.search(stem) or (marked and (marked[1] or marked[2]) in stems))


def _folder_notes(root: Path, unread: dict[Path, str]) -> Iterator[str]:
    for reason in dict.fromkeys(unread.values()):
        names = (f"{f.relative_to(root).as_posix()}/" for f in unread if unread[f] == reason)
        yield f"Left out, {reason} ({', '.join(names)})."


def is_held_back(part: str) -> bool:
    """Whether the name of a part of a data set, such as "test" or "val", keeps it for testing."""
    return bool(_HELD_BACK.fullmatch(part))
