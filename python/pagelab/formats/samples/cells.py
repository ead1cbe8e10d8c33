"""The numbers in a samples table's cells, under any locale's decimal mark and digit groups."""

import math
import re
from dataclasses import dataclass

from pagelab.errors import PagelabError
from pagelab.tables import SPREADSHEET_ERROR

_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<not counted>", "<not supported>"}
_MISSING |= {"\N{EN DASH}", "\N{EM DASH}"}


@dataclass(frozen=True)
class Cell:
    line: int
    heading: str
    text: str
    #: A time or an energy, which unlike a count is expected to have a fraction.
    is_continuous: bool

    def __str__(self) -> str:
        return f"line {self.line}: {self.heading} is {self.text!r}"


def decimal_mark(cells: list[Cell], delimiter: str, origin: str, notes: list[str]) -> str:
    """The mark under which every cell is a number."""
    unreadable = {mark: [it for it in cells if number(it.text, mark) is None] for mark in ".,"}
    mark = min(".,", key=lambda mark: len(unreadable[mark]))
    if unreadable[mark]:
        raise PagelabError(f"{origin}, {unreadable[mark][0]}, which is not a number")
    if unreadable["."] or unreadable[","]:
        return mark
    # Only semicolons suggest a locale in which 1.234 is a thousand; elsewhere a dot is a point.
    doubtful = [it for it in cells if re.search("[.,]" if delimiter == ";" else ",", it.text)]
    if not doubtful:
        return "."
    if not (likely := "." if delimiter == "," else _mark_of_fractions(cells, delimiter)):
        raise PagelabError(
            f"{origin}, {doubtful[0]}, which may or may not be a fraction; save the table with "
            "commas between fields and no thousands separators"
        )
    notes.append(f"On {doubtful[0]}, which is read as {number(doubtful[0].text, likely):g}.")
    return likely


def _mark_of_fractions(cells: list[Cell], delimiter: str) -> str | None:
    """Times to the millisecond all look like thousands, so the rest of the table has to tell."""
    marked = [it for it in cells if re.search("[.,]", it.text)]
    marks = {mark for mark in ".," for it in marked if mark in it.text}
    if len(marks) > 1:
        # Digit groups in the counts leave the other mark to the fractions.
        marks = {
            mark for mark in marks if all(it.is_continuous == (mark in it.text) for it in marked)
        }
        return marks.pop() if marks else None
    has_no_groups = any(re.fullmatch(r"\d{4,}", it.text) for it in cells)
    is_usual = (delimiter, marks) == (";", {","})
    if all(it.is_continuous for it in marked) and (has_no_groups or is_usual):
        return marks.pop()
    return None


def number(text: str, mark: str) -> float | None:
    """NaN for a missing value, and None for anything else that is no number."""
    if text.lower() in _MISSING or SPREADSHEET_ERROR.fullmatch(text):
        return math.nan
    group = f"[{',' if mark == '.' else '.'}_'’\\s]"
    whole = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    fraction = rf"\{mark}\d+"
    if not re.fullmatch(rf"[+-]?(?:(?:{whole})(?:{fraction})?|{fraction})(?:[eE][+-]?\d+)?", text):
        return None
    return float(re.sub(group, "", text).replace(",", "."))
