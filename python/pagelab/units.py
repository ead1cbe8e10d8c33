"""Sizes and durations, as people type and read them."""

import re
from decimal import Decimal

from pagelab.errors import PagelabError

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40

_SIZE = re.compile(r"(\d+(?:\.\d*)?(?:e\+?\d{1,2})?|\.\d+)\s*(?:([kmgt])i?)?b?")
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([,._'\s])\d{3}(\1\d{3})*")


def parse_size(text: str) -> int:
    """Reads bytes from `4096`, `0x1000`, `2M`, `2MB`, `2MiB` or `1.5g`. Units are binary."""
    plain = text.strip().lower()
    if re.fullmatch(r"0x[0-9a-f]{1,16}", plain):
        return int(plain, 16)
    # Without a unit there are no fractions, so a dot here groups digits too.
    if _GROUPED_DIGITS.fullmatch(plain):
        return int(re.sub(r"\D", "", plain))
    if match := _SIZE.fullmatch(plain):
        size = Decimal(match[1]) * 1024 ** " kmgt".index(match[2] or " ")
        if size == int(size):
            return int(size)
    raise PagelabError(f"{text!r} is not a size; write whole bytes or a unit, as in 4096 or 2M")


def format_size(size: int) -> str:
    """The shortest exact form that `parse_size` reads back."""
    for unit, letter in ((TIB, "T"), (GIB, "G"), (MIB, "M"), (KIB, "K")):
        if size and size % unit == 0:
            return f"{size // unit}{letter}"
    return str(size)


def describe_size(size: float) -> str:
    for unit, name in ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB")):
        if size >= unit:
            return f"{size / unit:.1f} {name}"
    return f"{size / KIB:.0f} KiB"


def describe_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def optional(value: float | None, spec: str) -> str:
    """Formats a number that may be unknown."""
    return "–" if value is None else format(value, spec)
