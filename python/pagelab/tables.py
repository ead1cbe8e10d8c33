"""Reads text, TOML and tables as editors and spreadsheets save it, and writes CSV for them."""

import csv
import re
import tomllib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pagelab.errors import PagelabError
from pagelab.files import note_input, read_text_bytes, write_text
from pagelab.masking import mask_text
from pagelab.units import KIB, MIB

if TYPE_CHECKING:
    import pandas as pd

DELIMITERS = ",;\t|"
#: What a formula that failed leaves in its cell, such as `#N/A`, `#DIV/0!` or `#¡VALOR!`.
SPREADSHEET_ERROR = re.compile(r"#(N/[ABD]|NV|[¡¿]?[A-ZÀ-Þ][A-ZÀ-Þ/0]+[!?])")
#: Nothing, or Markdown's rule or fence.
_FILLER = re.compile(r"|:?-{3,}:?|```\w*")
_MOST_TITLE_LINES = 50
#: The header is sought in so much of the text, so that a wrong file is not split in every way.
_HEAD_CHARACTERS = 256 * KIB
_MOST_TOML_BYTES = 16 * MIB
#: Where a formula would start. In many locales a spreadsheet starts a cell after each semicolon.
_BEFORE_A_FORMULA = re.compile(r'(?:^|(?<=;))(?=[\s"]*[-+=@])')

#: A line's number and its fields.
_Record = tuple[int, list[str]]


@dataclass(frozen=True)
class Row:
    line: int
    cells: dict[str, str]
    #: Every field, whether or not its column was taken.
    fields: list[str]


@dataclass(frozen=True)
class Table:
    delimiter: str
    columns: list[str]
    rows: list[Row]
    #: The repeats are not among the rows.
    repeats_its_header: bool
    #: The headings of the columns that were not taken.
    ignored: list[str]
    #: The header's number of fields.
    width: int
    #: The lines of the comments that have the shape of a row.
    commented_out: list[int]


class _Header(NamedTuple):
    """A line that may be the header."""

    known: list[str]
    delimiter: str
    line: int
    headings: list[str]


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
    head = text[: end if (end := text.find("\n", _HEAD_CHARACTERS)) >= 0 else None]
    plain: list[_Header] = []
    commented: list[_Header] = []
    for delimiter in delimiters:
        try:
            records, comments = _records(head, delimiter)
        except csv.Error:
            continue
        if implied_header and records and len(records[0][1]) >= len(implied_header):
            records.insert(0, (0, list(implied_header)))
        for found, lines in ((plain, records), (commented, comments)):
            for line, headings in lines[:_MOST_TITLE_LINES]:
                known = [name for name in map(name_of, headings) if name]
                if known and set(required) <= set(known):
                    found.append(_Header(known, delimiter, line, headings))
    # NumPy writes its header as a comment, and `#` often heads a column of row numbers. A comment
    # may also be an old header, so it counts only where no line is clearly one.
    if all(len(header.known) < 2 for header in plain):
        plain += [header for header in commented if len(header.known) > 1]
    if not plain:
        return None
    header = max(plain, key=lambda it: len(it.known))
    try:
        records, comments = _records(text, header.delimiter)
    except csv.Error as error:
        raise PagelabError(f"cannot read {origin} ({error}); look for a stray quote") from error
    return _table(origin, header, list(map(name_of, header.headings)), records, comments)


def _table(
    origin: Path | str,
    header: _Header,
    columns: list[str | None],
    records: list[_Record],
    comments: list[_Record],
) -> Table:
    known, delimiter, start, headings = header
    if repeated := [name for name in known if known.count(name) > 1]:
        raise PagelabError(f"{origin} has two columns for {repeated[0]}; remove one")
    below = [(line, cells) for line, cells in records if line > start]
    rows = []
    for line, cells in below:
        if any(cells[len(columns) :]):
            raise PagelabError(
                f"{origin}, line {line}: {len(cells)} fields under {len(columns)} headings; "
                f"put quotes around any value that holds {delimiter!r}"
            )
        if cells != headings:
            found = {name: cell for name, cell in zip(columns, cells, strict=False) if name}
            rows.append(Row(line, dict.fromkeys(known, "") | found, cells))
    ignored = [it for it, name in zip(headings, columns, strict=True) if it and not name]
    hidden = [
        at for at, it in comments if at > start and len(it) == len(columns) and it != headings
    ]
    return Table(delimiter, known, rows, len(rows) < len(below), ignored, len(columns), hidden)


def write_table(path: Path, table: "pd.DataFrame") -> None:
    """As CSV. Text that a spreadsheet would run gets an apostrophe, and numbers stay numbers."""
    safe = table.copy()
    for name, texts in table.select_dtypes(exclude=["number", "bool"]).items():
        safe[name] = texts.map(_inert)
    write_text(path, safe.rename(columns=_inert).to_csv(index=False))


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return _BEFORE_A_FORMULA.sub("'", re.sub(r"[\t\r\n]", " ", mask_text(cell)))


def read_text(path: Path, most_bytes: int | None = None) -> str:
    """From UTF-8, UTF-16 or Windows-1252, with `\\n` for every kind of line end."""
    from bs4 import UnicodeDammit  # Late, since it is slow to load.

    note_input(path)
    if not (data := read_text_bytes(path, most_bytes)):
        return ""
    if data.startswith(b"PK\x03\x04"):
        raise PagelabError(f"{path} is a workbook or an archive; save it as CSV")
    # It goes by a byte-order mark, then by this list; statistical detectors misread short UTF-8.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"])
    return (decoded.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        # Text copied from a web page has no-break spaces, which TOML forbids and no editor shows.
        return tomllib.loads(read_text(path, _MOST_TOML_BYTES).replace("\u00a0", " "))
    except (ValueError, RecursionError) as error:
        raise PagelabError(f"{path} is not valid TOML: {error}") from error


def _records(text: str, delimiter: str) -> tuple[list[_Record], list[_Record]]:
    """The records that hold anything, and the comments as records without their `#`."""
    lines = text.split("\n")
    if delimiter == " ":
        lines = [line.strip().expandtabs() for line in lines]
    comments = []
    for at, line in enumerate(lines):
        first = line.split(delimiter)[0].strip()
        if line.lstrip().startswith("#") and not SPREADSHEET_ERROR.fullmatch(first):
            # Alone, or a stray quote in it would swallow the next lines.
            bare = line.replace("#", "", 1).lstrip(" ")
            comments += [(at + 1, cells) for _, cells in _split([bare], delimiter)]
            lines[at] = ""
    return _split(lines, delimiter), comments


def _split(lines: list[str], delimiter: str) -> list[_Record]:
    reader = csv.reader((f"{it}\n" for it in lines), delimiter=delimiter, skipinitialspace=True)
    records = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [(line, cells) for line, cells in records if not all(map(_FILLER.fullmatch, cells))]
