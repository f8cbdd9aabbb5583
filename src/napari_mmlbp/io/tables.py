"""Tables as people save them from spreadsheets."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
from pathlib import Path, PureWindowsPath

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.files import unguard_cell
from napari_mmlbp.io.limits import check_text_size, refusing
from napari_mmlbp.io.listing import per_folder

_MOST_TITLE_ROWS = 50
_SEPARATORS = ",;\t"
_OTHER_NAMES = {
    "path": re.compile("(file|image|imagefile|img|tile)(name|path)?"),
    "label": re.compile("(class|diagnosis|grade|label|category)(name|label)?"),
    "case": re.compile(
        "(case|patient|subject|participant|donor)(id|identifier|no|nr|num|number|code|name)?"
        "|(pat|pt|p)id"
    ),
}
"""What people call these columns, in lower case and without spaces or punctuation."""


class Row(dict[str, str]):
    """Cell text by lower-case column name; a column that the table lacks is empty."""

    line: int


class Table(list[Row]):
    """The rows of a table, and how its header was understood."""

    columns: dict[str, str]
    """For each wanted column that the table has, its heading as written."""
    unused: list[str]
    """The other headings, as written."""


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


def read_table(path: Path | str, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Read the rows under the header that names the `required` columns. Every cell stays text.

    The separator is whichever of comma, semicolon and tab gives that header. Title rows above it
    and blank rows are passed over.

    Parameters
    ----------
    path : Path or str
    required, optional : sequence of str
        Lower-case column names. `path`, `label` and `case` may go by other usual names, such as
        `File name`, `diagnosis` and `Patient-ID`.

    Raises
    ------
    InputError
        If there is no such header, a row is malformed, or two columns could be the same one and
        disagree. A column that is called exactly `path` or `label` settles that; `case` does not,
        as a patient may have several cases.
    """
    path = Path(path)
    text = read_text(path)
    widest: list[str] = []
    # Exact names go first, so that a title such as "File" is not taken for the header.
    readings: tuple[Callable[[str], str], ...] = (str.casefold, _meaning)
    for reading, separator in product(readings, _SEPARATORS):
        records = _records(path, text, separator)
        header = None
        with suppress(InputError):  # Quotes make no sense with the wrong separator.
            for _, cells in islice(records, _MOST_TITLE_ROWS):
                if set(required) <= set(map(reading, cells)):
                    header = cells
                    break
                widest = max(widest, list(filter(None, cells)), key=len)
        if header:
            return _table(path, records, header, [*required, *optional])
    found = f" Its columns seem to be: {' '.join(', '.join(widest).split())[:200]}." * bool(widest)
    raise InputError(f"{path}: found no header row with the columns {', '.join(required)}.{found}")


def _meaning(heading: str) -> str:
    """Our name for the column with this heading."""
    squeezed = re.sub(r"[ _.#()\xa0-]", "", heading.casefold())
    known = (name for name, pattern in _OTHER_NAMES.items() if pattern.fullmatch(squeezed))
    return next(known, heading.casefold())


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


def _table(
    path: Path, records: Iterator[tuple[int, list[str]]], header: list[str], wanted: list[str]
) -> Table:
    folded = _folded(header)
    if twice := [name for name in wanted if folded.count(name) > 1]:
        raise InputError(f"{path}: has two columns named {twice[0]}.")
    body = {}
    for line, cells in records:
        if _folded(cells) == folded:  # Two tables were pasted together.
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: has more cells than the header. "
                "Put text that holds the separator in double quotes."
            )
        body[line] = cells
    found = {name: _column(path, name, header, body) for name in wanted}
    columns = {name: index for name, index in found.items() if index is not None}
    table = Table()
    table.columns = {name: header[index] for name, index in columns.items()}
    table.unused = [text for i, text in enumerate(header) if text and i not in columns.values()]
    for line, cells in body.items():
        row = Row(dict.fromkeys(wanted, ""))
        row.update((name, _cell(cells, index)) for name, index in columns.items())
        if any("\n" in cell for cell in row.values()):
            raise InputError(
                f"{path}, line {line}: a cell runs over several lines. Check its quotes."
            )
        row.line = line
        table.append(row)
    return table


def _cell(cells: list[str], index: int) -> str:
    return unguard_cell(cells[index]) if index < len(cells) else ""


def _column(path: Path, name: str, header: list[str], body: dict[int, list[str]]) -> int | None:
    """The index of the column that stands for `name`, if there is one."""
    exact = [i for i, heading in enumerate(header) if heading.casefold() == name]
    if exact and name != "case":
        return exact[0]
    others = [i for i, heading in enumerate(header) if _meaning(heading) == name and i not in exact]
    filled = [i for i in exact + others if any(_cell(cells, i) for cells in body.values())]
    for other in filled[1:]:
        # Two codes for each patient agree as long as they group the rows alike.
        forward: dict[str, str] = {"": ""}
        backward: dict[str, str] = {"": ""}
        for line, cells in body.items():
            one, two = (_cell(cells, i).casefold() for i in (filled[0], other))
            are_paired = (
                forward.setdefault(one, two) == two and backward.setdefault(two, one) == one
            )
            if not (are_paired if name == "case" else one == two):
                keep = "the one that names the patient" if name == "case" else "one"
                raise InputError(
                    f"{path}, line {line}: the columns {header[filled[0]]!r} and {header[other]!r} "
                    f"could both be the {name}, and disagree. Keep {keep}; rename the other."
                )
    return next(iter(filled + exact + others), None)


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
