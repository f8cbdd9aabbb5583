"""Telling white and dark references from specimens by their names, and pairing them up."""

import re
from pathlib import Path
from typing import NamedTuple

from napari_mmlbp.formats import envi
from napari_mmlbp.formats.kinds import READERS, is_zarr
from napari_mmlbp.formats.listing import entries, per_folder
from napari_mmlbp.formats.questions import Choice, ask

_SURE = re.compile(
    r"(?<![a-z])(?:(white|dark|black)[ _.-]?"
    r"(?:ref(?:erence|f)?|cal(?:ib(?:ration)?)?|frame|current)"
    r"|ref(?:erence)?[ _.-]?(white|dark|black)|(flat)[ _.-]?field)(?![a-z])"
)
_BARE = re.compile(r"(?<![a-z])(white|dark|^flat$)(?![a-z])")
_ROLES = {"white": "white", "flat": "white", "dark": "dark", "black": "dark"}


class Reference(NamedTuple):
    name: str
    role: str
    specimen: str
    """The letters and digits that are left of its name without the word for its role."""


class _Folder(NamedTuple):
    references: dict[str, Reference]
    by_specimen: dict[tuple[str, str], list[str]]
    specimens: frozenset[str]


def _stem(name: str) -> str:
    stem, dot, suffix = name.lower().rpartition(".")
    known = dot and (f".{suffix}" in READERS or suffix in ("ome", "zarr"))
    return _stem(stem) if known else name.lower()


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]+", "", text)


@per_folder
def _survey(folder: Path) -> _Folder:
    stems = {entry.name: _stem(entry.name) for entry in entries(folder)}
    specimens = frozenset(map(_squeezed, stems.values()))
    survey = _Folder({}, {}, specimens)
    for name, stem in stems.items():
        pattern = _SURE if _SURE.search(stem) else _BARE
        if not (found := pattern.search(stem)):
            continue
        rest = _squeezed(pattern.sub("", stem))
        # `white_matter.tif` is a specimen; `white.tif`, and `a_white.tif` beside `a.tif`, are not.
        if (pattern is _SURE or not rest or rest in specimens) and _is_image(folder / name):
            role = _ROLES[found[found.lastindex or 0]]
            survey.references[name] = Reference(name, role, rest)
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
        return _Folder({}, {}, frozenset())


def is_reference(path: Path) -> bool:
    return path.name in _surveyed(path.parent).references


def find_reference(path: Path, role: str) -> Path | None:
    """The `white` or `dark` reference for the cube at the absolute `path`.

    One named after the cube comes first, then one named after no specimen; the cube's own folder
    is searched before its parent. Raises `Ambiguous` if several are equally likely.
    """
    if is_reference(path):
        return None
    own = _squeezed(_stem(path.name))
    for folder, owner in (
        (path.parent, own),
        (path.parent.parent, _squeezed(_stem(path.parent.name))),
    ):
        survey = _surveyed(folder)
        shared = survey.by_specimen.get((role, ""), [])
        names = survey.by_specimen.get((role, owner)) or [
            name for name in shared if survey.references[name].specimen == own
        ]
        if folder != path.parent:  # What lies further away must not bear another's name.
            shared = [name for name in shared if not survey.references[name].specimen]
        names = names or shared
        # Cameras save a PNG or JPEG preview beside each capture.
        names = [n for n in names if _family(n) == _family(path.name)] or [
            n for n in names if _family(n) != "pictures"
        ]
        if len(names) > 1:
            choices = [Choice(role, str(folder / name), name) for name in names]
            raise ask(path, f"has {len(names)} {role} references beside it.", choices)
        if names:
            return folder / names[0]
    return None


def _family(name: str) -> str:
    return READERS.get(Path(name).suffix.lower(), "")
