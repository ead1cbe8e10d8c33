"""A spreadsheet's sheets as CSV text, so that they are read like any other table."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from pagelab.errors import PagelabError, file_errors

#: xlsx and ods are zip archives; xls is a compound file.
_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def is_workbook(path: Path) -> bool:
    with file_errors("read", path):
        if not path.is_file():  # A pipe can be read only once.
            return False
        with path.open("rb") as file:
            return file.read(4) in _SIGNATURES


def read_sheets(path: Path) -> dict[str, str]:
    """The visible sheets by name, with a line for each row."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with file_errors("read", path):
        data = io.BytesIO(path.read_bytes())
    try:
        book = CalamineWorkbook.from_filelike(data)
        sheets = [
            book.get_sheet_by_name(it.name)
            for it in book.sheets_metadata
            if it.typ == SheetTypeEnum.WorkSheet and it.visible == SheetVisibleEnum.Visible
        ]
    except CalamineError as error:
        raise PagelabError(
            f"cannot read {path} as a workbook ({error}); unpack it if it is an archive, or save "
            "it again as xlsx or CSV without a password"
        ) from error
    return {
        it.name: _as_csv(it.to_python(skip_empty_area=False), it.merged_cell_ranges or [])
        for it in sheets
    }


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
