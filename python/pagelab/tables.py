"""Reads delimited text as editors and spreadsheets save it."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from pagelab.errors import PagelabError, file_errors

DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 50


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]


@dataclass(frozen=True)
class Table:
    delimiter: str
    columns: list[str]
    rows: list[Row]
    #: The repeats are not among the rows.
    repeats_its_header: bool
    #: The headings of the columns that were not taken.
    ignored: list[str]


def column_key(heading: str) -> str:
    """`pageSize`, `page_size` and `Page Size` are one column."""
    return re.sub(r"[\s_-]", "", heading).lower()


def parse_table(
    path: Path,
    text: str,
    names: dict[str, str],
    required: Collection[str],
    delimiters: str = DELIMITERS,
    implied_header: Sequence[str] | None = None,
) -> Table:
    """Takes the columns whose headings are keys of `names`, under the names that it gives them.

    The header is the line that names the most columns, all `required` ones among them. A title
    may stand above it.
    """
    keys = {column_key(heading): name for heading, name in names.items()}
    table = find_table(
        path, text, lambda it: keys.get(column_key(it)), required, delimiters, implied_header
    )
    if table:
        return table
    if not text.strip():
        raise PagelabError(f"{path} is empty")
    wanted = ", ".join(required) or f"any of {', '.join(dict.fromkeys(names.values()))}"
    raise PagelabError(f"{path} has no header line that names {wanted}")


def find_table(
    origin: Path | str,
    text: str,
    name_of: Callable[[str], str | None],
    required: Collection[str] = (),
    delimiters: str = DELIMITERS,
    implied_header: Sequence[str] | None = None,
) -> Table | None:
    """As `parse_table`, with a function for the names, and None where there is no header."""
    headers = []
    for delimiter in delimiters:
        records = _records(text, delimiter)
        if implied_header and records and len(records[0][1]) >= len(implied_header):
            records.insert(0, (0, list(implied_header)))
        for position, (_, header) in enumerate(records[:_MOST_TITLE_LINES]):
            columns = [name_of(heading) for heading in header]
            if any(columns) and all(name in columns for name in required):
                body = [record for record in records[position + 1 :] if record[1] != header]
                repeats = len(body) < len(records) - position - 1
                headers.append((delimiter, columns, header, body, repeats))
    if not headers:
        return None
    return _table(origin, *max(headers, key=lambda header: sum(map(bool, header[1]))))


def _table(
    path: Path | str,
    delimiter: str,
    columns: list[str | None],
    header: list[str],
    body: list[tuple[int, list[str]]],
    repeats: bool,
) -> Table:
    known = [name for name in columns if name]
    if repeated := [name for name in known if known.count(name) > 1]:
        raise PagelabError(f"{path} has two columns for {repeated[0]}; remove one")
    rows = []
    for line, cells in body:
        if any(cells[len(columns) :]):
            raise PagelabError(
                f"{path}, line {line}: {len(cells)} fields under {len(columns)} headings; "
                f"put quotes around any value that holds {delimiter!r}"
            )
        found = {name: cell for name, cell in zip(columns, cells, strict=False) if name}
        rows.append(Row(line, dict.fromkeys(known, "") | found))
    ignored = [it for it, name in zip(header, columns, strict=True) if it and not name]
    return Table(delimiter, known, rows, repeats, ignored)


def read_text(path: Path) -> str:
    """With `\\n` for every kind of line end."""
    return io.StringIO(_decode(path), None).read()


def _decode(path: Path) -> str:
    with file_errors("read", path):
        data = path.read_bytes()
    if data.startswith(b"PK\x03\x04"):
        raise PagelabError(f"{path} is a workbook or an archive; save it as CSV")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _records(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The non-empty records that are not comments, each with its line number."""
    lines = ("" if line.lstrip().startswith("#") else line for line in io.StringIO(text))
    if delimiter == " ":
        lines = (line.strip().expandtabs() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        records = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error:
        return []
    return [(line, cells) for line, cells in records if any(cells)]
