"""Text from outside, made fit for files and messages."""

import os
from collections.abc import Iterable


def as_text(name: str | os.PathLike[str]) -> str:
    """A path or an argument as valid Unicode, whatever bytes it holds."""
    return os.fsencode(name).decode(errors="backslashreplace")


def as_texts(names: Iterable[str]) -> list[str]:
    return list(map(as_text, names))


def printable(text: str) -> str:
    """Spells out control characters, which would act on a terminal and abort vl-convert."""
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)


def list_some(names: Iterable[str], most: int) -> str:
    """As in `a, b and 3 more`."""
    listed = list(names)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
