"""What a table's cells hold: numbers, gaps, or the label of a row that sums up the others."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from pagelab.errors import PagelabError
from pagelab.formats.numbers import marks_shown, readings
from pagelab.tables import SPREADSHEET_ERROR, Row

SUMMARY_LABEL = re.compile(
    r"(?i)((grand |sub)?totals?|sum|average|avg|(geo)?mean|median|std|std?[. ]*dev\.?):?"
)
_MISSING = re.compile(
    rf"(?i:|[-–—]|n/?a|#n/a|nan|null|none|<not (counted|supported)>)|{SPREADSHEET_ERROR.pattern}"
)


class _Cell(NamedTuple):
    line: int
    heading: str
    text: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.heading} is {self.text!r}"


def read_numbers(
    rows: Sequence[Row], has_fractions: dict[str, bool], delimiter: str, origin: str
) -> tuple[dict[int, dict[str, float]], list[str]]:
    """By line, the columns that `has_fractions` names, with NaN for a gap; and notes."""
    everywhere = (_Cell(row.line, it, row.cells[it]) for row in rows for it in has_fractions)
    cells = {it: readings(it.text) for it in everywhere if not _MISSING.fullmatch(it.text)}
    shown = marks_shown(it.text for it in cells)
    mark, notes = max(".,", key=shown.__getitem__), []
    if wrong := [it for it in cells if mark not in cells[it]]:
        raise PagelabError(f"{origin}, {wrong[0]}, which is not a number")
    # Only semicolons suggest a locale in which 1.234 is a thousand; elsewhere a dot is a point.
    doubtful = [it for it in cells if "," in it.text or (delimiter == ";" and "." in it.text)]
    if doubtful and not shown:
        if not (
            mark := "." if delimiter == "," else _by_column([*cells], has_fractions, delimiter)
        ):
            raise PagelabError(
                f"{origin}, {doubtful[0]}, which may or may not be a fraction; save the table "
                "with commas between fields and no thousands separators"
            )
        notes.append(f"On {doubtful[0]}, which is read as {float(cells[doubtful[0]][mark]):g}.")
    numbers = {row.line: dict.fromkeys(has_fractions, math.nan) for row in rows}
    for cell, values in cells.items():
        numbers[cell.line][cell.heading] = float(values[mark])
    return numbers, notes


def _by_column(cells: list[_Cell], has_fractions: dict[str, bool], delimiter: str) -> str:
    """Times to the millisecond all look like thousands, so the counts have to tell. Else empty."""
    in_times, in_counts = (
        {mark for it in cells if has_fractions[it.heading] == kind for mark in {*it.text} & {*".,"}}
        for kind in (True, False)
    )
    if len(in_times) != 1 or in_times & in_counts:
        return ""
    has_no_groups = any(re.fullmatch(r"\d{4,}", it.text) for it in cells)
    is_usual = (delimiter, in_times) == (";", {","})
    return in_times.pop() if in_counts or has_no_groups or is_usual else ""
