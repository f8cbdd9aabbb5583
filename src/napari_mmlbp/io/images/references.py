"""Telling white and dark references from specimens, and pairing them up.

A name such as `WHITEREF_a` settles it. `White` may also be a patient, so there the user is asked.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.io.images import envi, read_cube
from napari_mmlbp.io.images.axes import Choice, ask
from napari_mmlbp.io.images.registry import READERS, is_zarr
from napari_mmlbp.io.listing import entries, per_folder

_PLAIN = re.compile(
    r"(?<![a-z])(?:(white|dark|black)[ _.-]?"
    r"(?:ref(?:erence|f)?|cal(?:ib(?:ration)?)?|frame|current)"
    r"|ref(?:erence)?[ _.-]?(white|dark|black)|(flat)[ _.-]?field)(?![a-z])"
)
_BARE = re.compile(r"(?<![a-z])(white|dark|^flat$)(?![a-z])")
_SURNAME = re.compile(r"(white|dark|black)[ _.-]")
"""A colour that stands as a word of its own, as in `Black ref 20417`."""
_DATE = re.compile(r"(20[0-9]{2}[01][0-9][0-3][0-9]([0-9]{4}|[0-9]{6})?)?")
"""What else a reference's name may hold: nothing, or a date with or without a time."""
_NAME_LIKE = re.compile(r"(?!(raw|data|scan|cube|sample|capture)$)[^\W\d_]{2,}([ ,'-]+[^\W\d_]+)*")
_SLIDE_FAMILIES = ("tiff", "pictures")
_ROLES = {"white": "white", "flat": "white", "dark": "dark", "black": "dark"}
_TILE = re.compile(r"[\[,]x=\d+,y=\d+,w=\d+,h=\d+[\],]")
"""How we and QuPath name a part of an image, which neither is a reference nor fits one."""
_SPECIMEN = {
    "white": Choice("calibrate", False, "it is a specimen", "--no-calibration"),
    "dark": Choice("confirmed", (), "it is a specimen", "--strict-references"),
}

Confirmed = tuple[tuple[str, bool], ...] | None
"""File names, each with whether it is a reference. None while nobody has said."""


class _Name(NamedTuple):
    """What a name says of a possible reference."""

    role: str
    specimen: str
    """The letters and digits that are left of it without the word for its role."""
    plain: bool
    """It says more than a colour, as `white_ref` does."""
    certain: bool
    """It cannot well be a patient's."""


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
    infer_input_spec = _Folder({}, {})
    for name, stem in stems.items():
        found = _PLAIN.search(stem) or _BARE.search(stem)
        if not found or _TILE.search(stem):
            continue
        role, rest = _ROLES[found[found.lastindex or 0]], _squeezed(found.re.sub("", stem))
        # `white_matter.tif` is a specimen; `white.tif`, or `a_white.tif` by `a.tif`, may not be.
        if (found.re is _PLAIN or not rest or rest in specimens) and _is_image(folder / name):
            infer_input_spec.names[name] = _Name(
                role, rest, found.re is _PLAIN, _is_certain(found, rest, rest in specimens)
            )
            if not _is_data_file(folder / name):
                owner = rest if rest in specimens else ""
                infer_input_spec.by_specimen.setdefault((role, owner), []).append(name)
    # `white.hdr` and `dark.hdr` side by side are a pair of references. `White` and `Dark`, with
    # their capitals, could still be two patients.
    lower = {
        n: each for n, each in infer_input_spec.names.items() if any(word in n for word in _ROLES)
    }
    kinds = {(each.role, each.specimen, each.plain) for each in lower.values()}
    for name, each in lower.items():
        if all((role, each.specimen, each.plain) in kinds for role in ("white", "dark")):
            infer_input_spec.names[name] = each._replace(certain=True)
    # So is `white.hdr` alone, in a spectral camera's format, unless `smith.hdr` lies beside it.
    alone = [n for n in lower if stems[n] in _ROLES and _family(folder / n) not in _SLIDE_FAMILIES]
    others = (
        s for n, s in stems.items() if n not in infer_input_spec.names and _is_image(folder / n)
    )
    if alone and not any(map(_NAME_LIKE.fullmatch, others)):
        infer_input_spec.names.update(
            {name: infer_input_spec.names[name]._replace(certain=True) for name in alone}
        )
    return infer_input_spec


def _is_certain(found: re.Match[str], rest: str, names_specimen: bool) -> bool:
    """Whether the words `found`, with the `rest` of a name, can only mean a reference."""
    if found.re is _BARE:  # `scan1_white` beside `scan1`, but not `John White` beside `John`
        return names_specimen and any(map(str.isdigit, rest))
    if not _SURNAME.match(found[0]):
        return True
    return names_specimen or (bool(_DATE.fullmatch(rest)) and not found[0].endswith("cal"))


def _is_data_file(path: Path) -> bool:
    is_raw = READERS.get(path.suffix.lower(), "envi") == "envi" and path.is_file()
    return is_raw and envi.header_of(path) not in (None, path)


def _is_image(path: Path) -> bool:
    if path.is_dir():
        from napari_mmlbp.io.images.band_folder import is_band_folder

        return is_zarr(path) or is_band_folder(path)
    return path.suffix.lower() in READERS or _is_data_file(path)


def _surveyed(folder: Path) -> _Folder:
    try:
        return _survey(folder)
    except (FileNotFoundError, PermissionError, NotADirectoryError):
        return _Folder({}, {})


def is_named_like_reference(path: Path) -> bool:
    """Whether a file's name could be a reference's, even if it could also be a patient's."""
    return path.name in _surveyed(path.parent).names


def says_reference(path: Path) -> bool:
    """Whether a file's name has a word such as `ref` behind its colour."""
    name = _surveyed(path.parent).names.get(path.name)
    return name is not None and name.plain


def is_reference(path: Path, confirmed: Confirmed = None) -> bool:
    """Whether a file is a reference beyond doubt: as `confirmed` says, or else by its name."""
    name = _surveyed(path.parent).names.get(path.name)
    return name is not None and dict(confirmed or ()).get(path.name, name.certain)


def find_reference(path: Path, role: str, confirmed: Confirmed = None) -> Path | None:
    """The `white` or `dark` reference for the cube at the absolute `path`.

    Raises `Ambiguous` if several are equally likely, or if the likeliest could be a specimen.
    """
    if is_reference(path, confirmed):
        return None
    found: list[Path] = []
    doubtful: list[Path] = []
    for candidates in _candidates(path, role):
        if found := [each for each in candidates if is_reference(each, confirmed)]:
            break
        if confirmed is None:
            doubtful += [each for each in candidates if _could_calibrate(each, path)]
    choices = [
        Choice(role, str(each), f"use {each.name}") for each in dict.fromkeys(doubtful + found)
    ]
    if doubtful:
        question = (
            f"has {doubtful[0].name} beside it, which may be a {role} reference or a specimen."
        )
        raise ask(path, question, choices if found else [*choices, _SPECIMEN[role]])
    if len(found) > 1:
        raise ask(path, f"has {len(found)} {role} references beside it.", choices)
    return found[0] if found else None


def _could_calibrate(reference: Path, path: Path) -> bool:
    """False if the headers show that the two differ in bands or columns."""
    try:
        first, second = read_cube(reference), read_cube(path)
    except InputError:
        return True
    return (first.bands, first.width) == (second.bands, second.width)


def possible_references(path: Path, role: str) -> list[Path]:
    """The files whose names would fit the `white` or `dark` reference of a cube."""
    return list(dict.fromkeys(each for group in _candidates(path, role) for each in group))


def _candidates(path: Path, role: str) -> Iterator[list[Path]]:
    """Groups of files named like the cube's reference, the likeliest first.

    Those named after the cube come before those named after no specimen, and the cube's own folder
    before its parent.
    """
    if _TILE.search(path.name):
        return
    own = _squeezed(_stem(path.name))
    for place in (path, path.parent):
        infer_input_spec = _surveyed(place.parent)
        shared = infer_input_spec.by_specimen.get((role, ""), [])
        groups = (
            infer_input_spec.by_specimen.get((role, _squeezed(_stem(place.name))), []),
            [name for name in shared if infer_input_spec.names[name].specimen == own],
            # What lies further away must not bear another's name.
            [name for name in shared if place == path or not infer_input_spec.names[name].specimen],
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
