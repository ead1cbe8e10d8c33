"""Text from outside, made fit for files and messages."""

import os
import textwrap
from collections.abc import Iterable
from urllib.parse import quote_from_bytes, unquote_to_bytes

_ENCODED = "percent_encoded"
_WIDTH = 100


def as_text(name: str | os.PathLike[str]) -> str:
    """A path or an argument as valid Unicode, whatever bytes it holds."""
    return os.fsencode(name).decode(errors="backslashreplace")


def as_texts(names: Iterable[str]) -> list[str]:
    return list(map(as_text, names))


def word_to_json(word: str) -> str | dict[str, str]:
    """A word that is not UTF-8 becomes an object, so that it comes back with the same bytes."""
    return word if as_text(word) == word else {_ENCODED: quote_from_bytes(os.fsencode(word))}


def word_from_json(stored: object) -> object:
    """Anything that is not such an object comes back as it is."""
    if isinstance(stored, dict) and isinstance(stored.get(_ENCODED), str):
        return os.fsdecode(unquote_to_bytes(stored[_ENCODED]))
    return stored


def printable(text: str) -> str:
    """Spells out control characters, which would act on a terminal and abort vl-convert."""
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)


def list_some(names: Iterable[str], most: int) -> str:
    """As in `a, b and 3 more`."""
    listed = list(names)
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def wrapped(text: str, label: str = "") -> str:
    """Prose for the terminal, indented under its label. No word is broken."""
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    )
