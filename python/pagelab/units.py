"""Sizes and durations, as people type and read them."""

import re
from decimal import Decimal

from pagelab.errors import PagelabError

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40

_SIZE = re.compile(r"(\d[\d,._'’\s]*?|\.\d+)(e\+?\d{1,2})?\s*(?:([kmgt])i?)?(?:b|bytes?)?")
_GROUPED = re.compile(r"([1-9]\d{0,2}([,._'’\s])(?:\d{2,3}\2)*\d{3})(?!\2)(?:[.,]0+)?")
_DURATION = re.compile(r"(\d*\.?\d+(?:e[+-]?\d{1,2})?)\s*([a-zµμ]*)")
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0}
_SECONDS_IN |= {f"{name}ec": seconds for name, seconds in _SECONDS_IN.items()}
_SECONDS_IN |= {"m": 60.0, "min": 60.0, "h": 3600.0}
_DECIMAL = re.compile(r"\d*[.,]?\d*")
#: Of a size or a time. Longer text would make the expressions slow, and the numbers unprintable.
_MOST_CHARACTERS = 64


def parse_size(text: str) -> int:
    """Reads bytes from `4096`, `0x1000`, `2M`, `2MB`, `2MiB` or `1.5g`. Units are binary."""
    plain = text.strip().lower()
    if re.fullmatch(r"0x_?[0-9a-f][0-9a-f_]{0,20}", plain):
        return int(plain.replace("_", ""), 16)
    if len(plain) <= _MOST_CHARACTERS and (match := _SIZE.fullmatch(plain.removeprefix("+"))):
        digits, exponent, unit = match[1], match[2] or "", match[3]
        scale = 1024 ** " kmgt".index(unit or " ")
        readings = []
        # Without a unit there are no fractions, so a dot there groups digits too.
        grouped = _GROUPED.fullmatch(digits)
        if grouped and not exponent and not (unit and re.fullmatch(r"\d+\.\d+", digits)):
            readings.append(Decimal(re.sub(r"\D", "", grouped[1])) * scale)
        if _DECIMAL.fullmatch(digits) and (unit or not readings):
            readings.append(Decimal(digits.replace(",", ".") + exponent) * scale)
        whole = [int(size) for size in readings if size == int(size)]
        if len(whole) == 1:
            return whole[0]
        if whole:
            raise PagelabError(f"{text!r} could be two sizes; leave out the comma, or write a dot")
    raise PagelabError(f"{text!r} is not a size; write whole bytes or a unit, as in 4096 or 2M")


def as_size(size: int | str) -> int:
    return parse_size(size) if isinstance(size, str) else size


def parse_duration(text: str, examples: str = "1ms or 50us") -> float:
    """Reads seconds from `2s`, `1.5 ms`, `100us`, `5m`, `1h30m` or `0`."""
    plain = text.strip().lower()
    parts = _DURATION.findall(plain) if len(plain) <= _MOST_CHARACTERS else []
    is_whole = parts and not _DURATION.sub("", plain).strip()
    if not is_whole or any(unit not in _SECONDS_IN and (unit or float(it)) for it, unit in parts):
        raise PagelabError(f"{text!r} is not a time; write a number and a unit, as in {examples}")
    return sum(float(number) * _SECONDS_IN.get(unit, 0) for number, unit in parts)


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
