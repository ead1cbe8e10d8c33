"""Numbers as any locale prints them, and what they show of its decimal mark."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from decimal import Decimal

#: To find a number in a line: one whose digits are not grouped, and one whose digits may be.
PLAIN = r"\d+(?:[.,\u066b]\d+)?"
GROUPED = r"\d+(?:[.,\u066b\u066c'’\u00a0\u2009\u202f]\d+| \d{3}(?!\d))*"

_IN_ASCII = str.maketrans("\u066b\u066c’", ".''")
#: Thousands, and India's lakhs. `G` stands for the separator.
_USUAL_GROUPS = r"\d+|[1-9]\d{0,2}(?:G\d{3})+|[1-9]\d?(?:G\d\d)+G\d{3}"
#: Only the C library has these, so in a table 1,2345 is always a fraction.
_RARE_GROUPS = r"|[1-9]\d{0,3}(?:G\d{4})+|\d+(?:['\s]\d+)+"
_GRAMMARS = {
    (mark, rare): re.compile(
        rf"[+-]?(?:(?:{_USUAL_GROUPS}{_RARE_GROUPS * rare})(?:\{mark}\d+)?|\{mark}\d+)"
        r"(?:[eE][+-]?\d{1,4})?".replace("G", rf"[{other}_'\s]")
    )
    for mark, other in (".,", ",.")
    for rare in (False, True)
}


def plain(text: str) -> Decimal:
    return Decimal(text.translate(_IN_ASCII).replace(",", "."))


def readings(text: str, rare_groups: bool = False) -> dict[str, Decimal]:
    """Its value under each decimal mark that makes it a number."""
    if text.isdecimal():
        return dict.fromkeys(".,", Decimal(text))
    text = text.translate(_IN_ASCII)
    return {
        mark: plain(re.sub(rf"[^\d{mark}eE+-]", "", text))
        for mark in ".,"
        if _GRAMMARS[mark, rare_groups].fullmatch(text)
    }


def marks_shown(
    texts: Iterable[str], ungrouped: Iterable[str] = (), rare_groups: bool = False
) -> Counter[str]:
    """For each decimal mark, how many of the numbers can be read with no other."""
    found = (readings(text, rare_groups) for text in texts if not text.isdecimal())
    shown = [mark for marks in found if len(marks) == 1 for mark in marks]
    return Counter(shown + re.findall("[.,]", "".join(ungrouped).translate(_IN_ASCII)))


def value_of(text: str, marks: Collection[str], rare_groups: bool = False) -> Decimal | None:
    """None for what is no number, and for one like 1.234 unless `marks` holds just one."""
    if text.isdecimal():
        return Decimal(text)
    found = readings(text, rare_groups)
    values = {it for mark, it in found.items() if mark in marks} or set(found.values())
    return values.pop() if len(values) == 1 else None
