"""Tables as people save them from spreadsheets."""

import csv
import io
import os
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path, PureWindowsPath

from napari_mmlbp.errors import InputError
from napari_mmlbp.files import unguard_cell
from napari_mmlbp.formats.limits import check_text_size, refusing
from napari_mmlbp.formats.listing import per_folder

_MOST_TITLE_ROWS = 50


class Row(dict[str, str]):
    """Cell text by lower-case column name; a column that the table lacks is empty."""

    line: int


def read_text(path: Path) -> str:
    """A UTF-8 text file of limited size, with or without a byte-order mark."""
    with refusing(path):
        check_text_size(path)
        try:
            text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            text = "\0"
    if "\0" in text:
        raise InputError(f"{path}: is not UTF-8 text. Save it as 'CSV UTF-8'.")
    return text.rstrip("\x1a")


def read_table(
    path: Path | str, required: Sequence[str], optional: Sequence[str] = ()
) -> list[Row]:
    """The rows under the header that names the `required` columns. Every cell stays text.

    The separator is whichever of comma, semicolon and tab gives that header. Title rows above it,
    blank rows and other columns are passed over.
    """
    path = Path(path)
    text = read_text(path)
    for separator in ",;\t":
        records = _records(path, text, separator)
        try:
            headers = (_folded(cells) for _, cells in islice(records, _MOST_TITLE_ROWS))
            header = next((names for names in headers if set(required) <= set(names)), None)
        except InputError:  # Quotes make no sense with the wrong separator.
            continue
        if header:
            return _rows(path, records, header, [*required, *optional])
    raise InputError(f"{path}: found no header row with the columns {', '.join(required)}.")


def _records(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            if any(_swallows_rows(cell, separator, len(record)) for cell in record):
                raise InputError(f"{path}, line {line}: a double quote is never closed.")
            cells = list(map(_tidy, record))
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}.") from error


def _swallows_rows(cell: str, separator: str, columns: int) -> bool:
    """Whether a cell goes on over lines that look like rows, as it does after a stray quote."""
    return any(line.count(separator) >= max(1, columns - 1) for line in cell.split("\n")[1:])


def _tidy(cell: str) -> str:
    text = unicodedata.normalize("NFC", cell).strip().strip("\ufeff\u200b")
    is_kept_as_text = len(text) > 2 and text.startswith('="') and text.endswith('"')
    return text[2:-1] if is_kept_as_text else text


def _folded(cells: list[str]) -> list[str]:
    return [cell.casefold() for cell in cells]


def _rows(
    path: Path, records: Iterator[tuple[int, list[str]]], header: list[str], wanted: list[str]
) -> list[Row]:
    if twice := [name for name in wanted if header.count(name) > 1]:
        raise InputError(f"{path}: has two columns named {twice[0]}.")
    columns = {name: header.index(name) for name in wanted if name in header}
    rows = []
    for line, cells in records:
        if _folded(cells) == header:  # Two tables were pasted together.
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: has more cells than the header. "
                "Put text that holds the separator in double quotes."
            )
        row = Row(dict.fromkeys(wanted, ""))
        row.update((name, unguard_cell(cells[i])) for name, i in columns.items() if i < len(cells))
        if any("\n" in cell for cell in row.values()):
            raise InputError(
                f"{path}, line {line}: a cell runs over several lines. Check its quotes."
            )
        row.line = line
        rows.append(row)
    return rows


def resolve_path(table_path: Path | str, cell_text: str) -> Path:
    """The file that a cell names, relative to its table. It need not exist.

    A path written on Windows is found too: with backslashes, in other letter case, or from a
    drive, in which case its longest ending that exists beside the table is taken.
    """
    folder = Path(table_path).parent
    written = PureWindowsPath(cell_text)
    plain = folder / cell_text.replace("\\", "/")
    if os.path.exists(plain):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        return plain
    parts = written.parts[1:] if written.anchor else written.parts
    for start in range(len(parts) if written.drive else not written.anchor):
        if found := _find(folder, parts[start:]):
            return found
    return plain


def _spelling(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


@per_folder
def _names(folder: Path) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {"..": [".."]}
    for child in folder.iterdir():
        names.setdefault(_spelling(child.name), []).append(child.name)
    return names


def _find(folder: Path, parts: Sequence[str]) -> Path | None:
    for part in parts:
        matches = _names(folder).get(_spelling(part), []) if folder.is_dir() else []
        if part not in matches and len(matches) != 1:
            return None
        folder /= part if part in matches else matches[0]
    return folder
