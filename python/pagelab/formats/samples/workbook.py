"""A spreadsheet's sheets as CSV text, so that they are read like any other table."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from pagelab.errors import PagelabError, file_errors
from pagelab.files import read_input, require_within_limit

#: xlsx and ods are zip archives; xls is a compound file.
_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MOST_CELLS = 20_000_000
#: The column and the row of an xlsx cell that holds something.
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Z]{1,7})(\d{1,10})[^<>]*(?<!/)>""")


def is_workbook(path: Path) -> bool:
    with file_errors("read", path):
        if not path.is_file():  # A pipe can be read only once.
            return False
        with path.open("rb") as file:
            return file.read(4) in _SIGNATURES


def read_sheets(path: Path) -> dict[str, str]:
    """The visible sheets by name, with a line for each row."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    data = read_input(path)
    try:
        if data.startswith(_SIGNATURES[0]):
            _require_modest(data, path)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [
            book.get_sheet_by_name(it.name)
            for it in book.sheets_metadata
            if it.typ == SheetTypeEnum.WorkSheet and it.visible == SheetVisibleEnum.Visible
        ]
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise PagelabError(
            f"cannot read {path} as a workbook ({error}); unpack it if it is an archive, or save "
            "it again as xlsx or CSV without a password"
        ) from error
    return {
        it.name: _as_csv(it.to_python(skip_empty_area=False), it.merged_cell_ranges or [])
        for it in sheets
    }


def _require_modest(data: bytes, path: Path) -> None:
    """A small archive can unpack to any size, and a sheet takes memory for its empty cells too."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
        require_within_limit(sum(it.file_size for it in members), f"{path}, unpacked,")
        for member in members:
            # Reading also proves the stated size: it stops there, and checks the checksum.
            with archive.open(member) as unpacked:
                cells = _FILLED_CELL.findall(unpacked.read(member.file_size + 1))
            if not cells:
                continue
            letters = max((it.decode() for it, _ in cells), key=lambda it: (len(it), it))
            columns = sum(26**at * (ord(it) - 64) for at, it in enumerate(reversed(letters)))
            rows = max(int(it) for _, it in cells)
            if columns * rows > _MOST_CELLS:
                raise PagelabError(
                    f"a sheet of {path} reaches to column {letters} and row {rows}, more than "
                    f"{_MOST_CELLS:,} cells; delete the stray cells, or save the table as CSV"
                )


def _as_csv(
    rows: Sequence[Sequence[object]], merged: list[tuple[tuple[int, int], tuple[int, int]]]
) -> str:
    cells = [[_text(value) for value in row] for row in rows]
    # A layout's name is often merged down across its repeats.
    for (top, left), (bottom, _) in merged:
        for row in cells[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = cells[top][left]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue()


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return f"{value:.0f}"
    return " ".join(str(value).split())
