"""Writing files so that nothing unfinished looks finished and users' text stays text."""

import csv
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import platformdirs

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def user_folder() -> Path:
    """Where unnamed projects and downloads live: `MMLBP_HOME`, or the system's place for them."""
    return Path(os.environ.get("MMLBP_HOME") or platformdirs.user_data_path("napari-mmlbp", False))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.unfinished")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def guard_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if text.lstrip("'").startswith(_FORMULA_STARTS) else text


def unguard_cell(text: str) -> str:
    """Undo `guard_cell`."""
    guarded = text.startswith("'") and text.lstrip("'").startswith(_FORMULA_STARTS)
    return text[1:] if guarded else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Stream `rows` to a table that spreadsheets open safely; `None` is an empty cell."""
    with (
        replacing(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as out,
    ):
        writer = csv.writer(out)
        writer.writerow(map(guard_cell, header))
        writer.writerows(
            [guard_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )
