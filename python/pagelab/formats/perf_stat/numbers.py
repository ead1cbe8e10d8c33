"""Numbers as any locale prints them."""

import re
from collections.abc import Iterable
from decimal import Decimal

_POINTS = ".,\u066b"
_GROUPERS = "'’\u00a0\u2009\u202f\u066c"
#: A number whose digits are not grouped.
PLAIN = rf"\d+(?:[{_POINTS}]\d+)?"
GROUPED = rf"\d+(?:[{_POINTS}{_GROUPERS}]\d+| \d{{3}}(?!\d))*"
# Locales end a whole number with a group of three digits, or of four; perf's counts have two
# decimals, or six.
_GROUP_LENGTHS = (3, 4)


def plain(text: str) -> Decimal:
    return Decimal(re.sub(f"[{_POINTS}]", ".", text))


def _marks(text: str) -> tuple[list[str], str]:
    """Its separators, and the digits after the last."""
    return re.findall(r"\D", text), re.split(r"\D", text)[-1]


def decimal_marks(grouped: Iterable[str], ungrouped: Iterable[str]) -> set[str]:
    """The decimal marks that these numbers are evidence of."""
    found = {mark for text in ungrouped for mark in _marks(text)[0]}
    for marks, tail in map(_marks, grouped):
        if marks and marks[-1] in _POINTS and len(tail) not in _GROUP_LENGTHS:
            found.add(marks[-1])
        elif len(marks) > 1 and set(marks) in ({"."}, {","}):
            found.add("," if marks[0] == "." else ".")
    return found


def grouped(text: str, known_marks: set[str]) -> Decimal | None:
    """None for one like 1.234, unless the decimal mark is known."""
    if text.isdigit():
        return Decimal(text)
    marks, tail = _marks(text)
    if marks[-1] not in _POINTS or marks.count(marks[-1]) > 1:
        has_fraction = False
    elif len(marks) > 1 or len(tail) not in _GROUP_LENGTHS:
        has_fraction = True
    elif len(known_marks) == 1:
        has_fraction = marks[0] in known_marks
    else:
        return None
    return Decimal(re.sub(r"\D", "", text)).scaleb(-len(tail) if has_fraction else 0)
