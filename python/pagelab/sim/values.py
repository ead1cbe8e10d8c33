"""Values of settings, options and trace intervals, as people type them."""

import re
from decimal import Decimal

from pagelab.errors import PagelabError
from pagelab.sim.results import Value
from pagelab.units import parse_size

_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
#: Of bounded length, since Python is slow to match a long number and refuses to print it.
_NUMBER = r"[+-]?(?:\d[\d_]{0,40}(?:\.\d{0,40})?|\.\d{1,40})(?:e[+-]?\d{1,2})?"
_POWERS_OF_TEN = {"": 0, "k": 3, "m": 6, "g": 9, "b": 9, "t": 12}


def parse_value(value: Value) -> Value:
    """Reads a truth value, a number, a percentage or a size; anything else stays text."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if text in _TRUTHS:
        return _TRUTHS[text]
    if match := re.fullmatch(rf"({_NUMBER})\s*(%?)", text):
        number = Decimal(match[1].replace("_", "")) / (100 if match[2] else 1)
        return int(number) if number == int(number) else float(number)
    try:
        return parse_size(text)
    except PagelabError:
        return value.strip()


def parse_count(count: int | str, name: str) -> int:
    """A number of instructions. Unlike in sizes, K, M and G (or B) are powers of ten."""
    text = re.sub(r",(?=\d{3}(\D|$))", "", str(count).strip().lower())
    if match := re.fullmatch(rf"({_NUMBER})\s*([kmgbt]?)", text):
        number = Decimal(match[1].replace("_", "")).scaleb(_POWERS_OF_TEN[match[2]])
        if number == int(number) and 0 <= number < 1 << 62:
            return int(number)
    raise PagelabError(f"{name} takes a number of instructions, as in 500000 or 100M, not {count}")


def normal_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def split_assignment(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not key.strip() or not value.strip():
        raise PagelabError(f"{text!r} is not of the form KEY=VALUE")
    return normal_key(key), value.strip()


def split_assignments(texts: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for key, value in map(split_assignment, texts):
        if key in pairs:
            raise PagelabError(f"{key} is given twice; keep one")
        pairs[key] = value
    return pairs
