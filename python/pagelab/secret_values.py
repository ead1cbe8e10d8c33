"""The secrets that this process knows, and where one of them stands with nothing to mark it."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from pagelab.secret_names import MASK, is_secret, is_setting

#: Shorter values would match ordinary words and numbers.
_LEAST_LENGTH = 4
#: A password such as `postgres`, which may well stand for something else too.
_ORDINARY = re.compile(r".{,5}|(?=.{,15}\Z)([A-Z]?[a-z_-]+|[A-Z_]+|\d+)")
_STARTS_A_COMMAND = re.compile(r"(\A|[;&|(\n])\s*\Z")
_PATH = re.compile(r"""[^\s'"`=:,;<>|&()]+""")

_noted: set[str] = set()


def note_values(values: Iterable[str]) -> None:
    _noted.update(values)


def known_secrets() -> tuple[str, ...]:
    """Those that were noted or are in our environment, in each spelling, from the longest."""
    return _spellings(frozenset(_noted), tuple(os.environ.items()))


@lru_cache(maxsize=1)
def _spellings(noted: frozenset[str], environment: tuple[tuple[str, str], ...]) -> tuple[str, ...]:
    found: set[str] = set()
    for it in noted | {value for name, value in environment if is_secret(name, value)}:
        found |= {it, repr(it)[1:-1], json.dumps(it)[1:-1]}
        found |= {it.replace("\\", ""), it.replace("'", "'\"'\"'")}  # After and for a shell.
    telling = (it for it in found if len(it) >= _LEAST_LENGTH and it not in MASK)
    return tuple(sorted((it for it in telling if not is_setting(it)), key=len, reverse=True))


def known_in_command(text: str, is_script: bool) -> list[tuple[int, int]]:
    """An ordinary word counts only where it stands alone, and not as a script's program."""
    return [
        it.span()
        for it in _occurrences(text, r"(?<![\w./-])", r"(?![\w./-]|://)")
        if not (
            is_script
            and _ORDINARY.fullmatch(it[0])
            and _STARTS_A_COMMAND.search(text, 0, it.start())
        )
    ]


def known_in_prose(text: str) -> list[tuple[int, int]]:
    """An ordinary word counts only in quotes. One word alone is a name, which others refer to."""
    if " " not in text or os.path.exists(text):  # noqa: PTH110
        return []
    return [it.span() for it in _occurrences(text, "(?<=')", "(?=')")]


def _occurrences(text: str, before: str, after: str) -> Iterator[re.Match[str]]:
    """`before` and `after` are what an ordinary word needs around it."""
    for secret in known_secrets():
        if secret in text:
            pattern = re.escape(secret)
            pattern = before + pattern + after if _ORDINARY.fullmatch(secret) else pattern
            yield from (it for it in re.finditer(pattern, text) if not _is_in_a_path(it))


def _is_in_a_path(found: re.Match[str]) -> bool:
    """As a user's name is in that of its home."""
    for path in _PATH.finditer(found.string):
        if "/" in path[0] and path.start() <= found.start() and found.end() <= path.end():
            end = found.string.find("/", found.end(), path.end())
            return os.path.exists(found.string[path.start() : end if end > 0 else path.end()])  # noqa: PTH110
    return False


def hidden_in(masked: str, text: str) -> list[str] | None:
    """What each mask stands for, or None if `masked` cannot have been made from `text`."""
    if MASK not in masked:
        return [] if masked == text else None
    first, *middle, last = map(re.escape, masked.split(MASK))
    # Atomic groups keep the search linear.
    pattern = first + "".join(f"(?>(.*?){it})" for it in middle) + f"(.*){last}"
    found = re.fullmatch(pattern, text, re.DOTALL)
    return list(found.groups()) if found else None


def may_be_same(one: str, other: str) -> bool:
    """Either may have been masked by a process that knew more secrets."""
    return hidden_in(one, other) is not None or hidden_in(other, one) is not None
