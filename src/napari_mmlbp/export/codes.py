"""Codes in place of the names of cases and files, and the key that leads back."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.files import write_csv
from napari_mmlbp.export.destination import new_file
from napari_mmlbp.project.images import ImageEntry


def code(kind: str) -> str:
    """Random, so that it tells nothing of the name and two exports never share one."""
    return f"{kind}-{secrets.token_hex(6)}"


def key_path(export: Path, chosen: Path | None = None) -> Path:
    """Where the key goes: by default beside the export, and never over an earlier key.

    A copy of the export that an earlier key belongs to may have been sent away already.
    """
    export = export.resolve()
    if chosen is None:
        chosen, number = export.with_name(f"{export.name}-key.csv"), 1
        while chosen.exists():
            number += 1
            chosen = export.with_name(f"{export.name}-key-{number}.csv")
    if chosen.resolve().is_relative_to(export):
        raise InputError(f"The key {chosen} must lie outside the export, which it would unmask.")
    if chosen.exists():
        raise InputError(f"{chosen} already exists, and a key is never replaced. Choose another.")
    return chosen


def write_key(
    path: Path, entries: Sequence[ImageEntry], images: Mapping[int, str], cases: Mapping[str, str]
) -> None:
    """Write the key, unless a file of that name has appeared or is being written."""
    rows = (
        [images[each.id], each.name, str(each.source.path), cases.get(each.case or ""), each.case]
        for each in entries
    )
    with new_file(path) as scratch:
        write_csv(scratch, ["source_code", "source", "source_path", "case_code", "case"], rows)
