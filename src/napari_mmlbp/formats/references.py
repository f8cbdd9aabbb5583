"""Telling white and dark references from specimens, and pairing them up.

A name such as `WHITEREF_a` settles it. `White` may also be a patient, so there the pixels decide.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from napari_mmlbp.formats import envi
from napari_mmlbp.formats.blank import shows_specimen
from napari_mmlbp.formats.kinds import READERS, is_zarr
from napari_mmlbp.formats.listing import entries, per_folder
from napari_mmlbp.formats.questions import Choice, ask

_PLAIN = re.compile(
    r"(?<![a-z])(?:(white|dark|black)[ _.-]?"
    r"(?:ref(?:erence|f)?|cal(?:ib(?:ration)?)?|frame|current)"
    r"|ref(?:erence)?[ _.-]?(white|dark|black)|(flat)[ _.-]?field)(?![a-z])"
)
_BARE = re.compile(r"(?<![a-z])(white|dark|^flat$)(?![a-z])")
_ROLES = {"white": "white", "flat": "white", "dark": "dark", "black": "dark"}
_TILE = re.compile(r"[\[,]x=\d+,y=\d+,w=\d+,h=\d+[\],]")
"""How we and QuPath name a part of an image, which neither is a reference nor fits one."""


class _Name(NamedTuple):
    """What a name says of a possible reference."""

    role: str
    specimen: str
    """The letters and digits that are left of it without the word for its role."""
    plain: bool


class _Folder(NamedTuple):
    names: dict[str, _Name]
    by_specimen: dict[tuple[str, str], list[str]]
    """File names by role and by the specimen that they are named after, or "" for none."""


def _stem(name: str) -> str:
    stem, dot, suffix = name.lower().rpartition(".")
    known = dot and (f".{suffix}" in READERS or suffix in ("ome", "zarr"))
    return _stem(stem) if known else name.lower()


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


@per_folder
def _survey(folder: Path) -> _Folder:
    stems = {entry.name: _stem(entry.name) for entry in entries(folder)}
    specimens = set(map(_squeezed, stems.values()))
    survey = _Folder({}, {})
    for name, stem in stems.items():
        found = _PLAIN.search(stem) or _BARE.search(stem)
        if not found or _TILE.search(stem):
            continue
        role, rest = _ROLES[found[found.lastindex or 0]], _squeezed(found.re.sub("", stem))
        # `white_matter.tif` is a specimen; `white.tif`, or `a_white.tif` by `a.tif`, may not be.
        if (found.re is _PLAIN or not rest or rest in specimens) and _is_image(folder / name):
            survey.names[name] = _Name(role, rest, found.re is _PLAIN)
            if not _is_data_file(folder / name):
                owner = rest if rest in specimens else ""
                survey.by_specimen.setdefault((role, owner), []).append(name)
    return survey


def _is_data_file(path: Path) -> bool:
    is_raw = READERS.get(path.suffix.lower(), "envi") == "envi" and path.is_file()
    return is_raw and envi.header_of(path) not in (None, path)


def _is_image(path: Path) -> bool:
    if path.is_dir():
        from napari_mmlbp.formats.band_folder import is_band_folder

        return is_zarr(path) or is_band_folder(path)
    return path.suffix.lower() in READERS or _is_data_file(path)


def _surveyed(folder: Path) -> _Folder:
    try:
        return _survey(folder)
    except (FileNotFoundError, PermissionError, NotADirectoryError):
        return _Folder({}, {})


def is_reference(path: Path) -> bool:
    name = _surveyed(path.parent).names.get(path.name)
    return name is not None and (name.plain or not shows_specimen(path))


def find_reference(path: Path, role: str) -> Path | None:
    """The `white` or `dark` reference for the cube at the absolute `path`.

    Raises `Ambiguous` if several are equally likely.
    """
    for candidates in _candidates(path, role):
        found = list(filter(is_reference, candidates))
        if len(found) > 1:
            choices = [Choice(role, str(each), each.name) for each in found]
            raise ask(path, f"has {len(found)} {role} references beside it.", choices)
        if found:
            return found[0]
    return None


def passed_over(path: Path, role: str) -> list[Path]:
    """The files that their names would make a cube's reference, were they not specimens."""
    named = dict.fromkeys(each for group in _candidates(path, role) for each in group)
    return [each for each in named if not is_reference(each)]


def _candidates(path: Path, role: str) -> Iterator[list[Path]]:
    """Groups of files named like the cube's reference, the likeliest first.

    Those named after the cube come before those named after no specimen, and the cube's own folder
    before its parent.
    """
    if _TILE.search(path.name) or is_reference(path):
        return
    own = _squeezed(_stem(path.name))
    for place in (path, path.parent):
        survey = _surveyed(place.parent)
        shared = survey.by_specimen.get((role, ""), [])
        groups = (
            survey.by_specimen.get((role, _squeezed(_stem(place.name))), []),
            [name for name in shared if survey.names[name].specimen == own],
            # What lies further away must not bear another's name.
            [name for name in shared if place == path or not survey.names[name].specimen],
        )
        for names in groups:
            yield _fitting(path, [place.parent / name for name in names if name != place.name])


def _fitting(cube: Path, files: list[Path]) -> list[Path]:
    """Those of the cube's own format, or else any but a camera's previews and a class's tiles."""
    alike = [file for file in files if _family(file) == _family(cube)]
    return alike or [file for file in files if _family(file) not in ("pictures", "folder")]


def _family(path: Path) -> str:
    if path.is_dir():
        return "zarr" if is_zarr(path) else "folder"
    return READERS.get(path.suffix.lower(), "envi")
