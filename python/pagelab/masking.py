"""Masks passwords and tokens in command lines, in text and in JSON.

Documents, reports, tables and messages pass through here as they are written, so a feature need
not think of it. Masking twice changes nothing.
"""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pagelab.secret_names import MASK, is_secret, is_secret_variable, looks_random, may_be_secret
from pagelab.text import as_text, word_from_json

_Span = tuple[int, int]

#: Short options that take a password, by program. MySQL's is attached to its option.
_SHORT_OPTIONS = {
    r"(redis|valkey|keydb)-(cli|benchmark)|memtier_benchmark": "-a",
    r"sshpass|mongo\w*|cqlsh": "-p",
    r"sqlcmd|bcp|ipmitool|mosquitto_[ps]ub": "-P",
    r"ldap\w+": "-w",
}
_MYSQL = re.compile(r"(mysql|mariadb)[\w-]*")
#: These take USER:PASSWORD.
_LOGIN = re.compile(r"(-[uUAa]|--(proxy-)?user)[= ]?[^\s:/=]*:(?P<secret>.+)", re.DOTALL)
_LOGS_IN = re.compile(r"curl|ab|hey|https?")
#: What is a secret wherever it stands.
_SHAPES = [
    re.compile(it)
    for it in (
        r"://[^\s:/@]*:(?!\d+/)(?P<secret>[^\s@]+(@[^\s@/?#,]+)*)@",
        r"://(?P<secret>[\w-]{20,})@",
        r"(?<![\w.-])[\w.-]+:(?P<secret>[^\s:]+)@(tcp|unix)\(",
        r"^pass:(?P<secret>.+)",
        r"(?i)\b(identified by|password) '(?P<secret>[^']+)'",
        r"(?<![\w-])(?P<secret>(gh[pousr]_|github_pat_|glpat-|hf_|sk-|sk_live_|xox[abprs]-)"
        r"(?=[\w-]*[A-Z\d])[\w-]{24,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    )
]
#: A part of a path is no name.
_NAME = r"(?<![\w./-])(?P<name>[\w.-]++)"
_ASSIGNMENT = re.compile(_NAME + "=")
_NEXT_ASSIGNMENT = re.compile(r"(?<![;&,\s])[;&,\s]++[\w.-]++=|;?\Z")
_HEADER = re.compile(r"(--?[\w-]+=|-H)?(?P<name>[\w-]+): *((Bearer|Basic|Token) +)?(?P<secret>.+)")
_MEMBER = re.compile(r"""(["'])(?P<name>[\w.-]+)\1\s*:\s*(["'])(?P<secret>.*?)\3""")
_TAKES_A_VALUE = re.compile(r"--?[\w.-]+|requirepass|masterauth")
_TAKES_A_SCRIPT = re.compile(r"-[a-z]{0,3}c")
_PIECE = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*+)"|\\(.)|([^\s;&|<>()`'"\\]+|['"\\])""", re.S)
#: Text without any of these has no secret, which spares nearly all text the rest.
_HINT = re.compile(
    r"pass|pw|secret|token|key|auth|credential|cookie|sig|session|pat\b|identified|@|eyj|"
    r"gh[pousr]_|_pat_|hf_|sk[-_]|xox|(?<![\w-])-[apwu]|--(proxy-)?user",
    re.IGNORECASE,
)
#: Shorter values would match ordinary words and numbers.
_LEAST_ECHOED = 4
#: A longer value is judged by so many of its characters.
_MOST_JUDGED = 300

_noted: set[str] = set()


def mask_arguments(arguments: Sequence[str]) -> list[str]:
    return list(map(_replaced, arguments, _in_arguments(arguments)))


def mask_variable(name: str, value: str) -> str:
    return _replaced(value, _in_variable(name, value, is_inherited=False))


def mask_text(text: str) -> str:
    """A line for the shell, or prose that quotes one."""
    return _replaced(text, _in_text(text))


def mask_json(value: Any, key: str = "") -> Any:
    """A list under `command` is a command line; `environment` and `variables` hold variables."""
    return _map_secrets(value, key, lambda text, spans: as_text(_replaced(text, spans)))


def note_secrets(settings: object) -> None:
    """From now on, `mask_output` knows the secrets that `mask_json` finds in `settings`."""
    _map_secrets(settings, "", lambda text, spans: _noted.update(_values(text, spans)))


def known_secrets() -> list[str]:
    """Those that were noted or are in our environment, from the longest."""
    inherited = {value for name, value in os.environ.items() if is_secret(name, value)}
    return sorted((it for it in inherited | _noted if len(it) >= _LEAST_ECHOED), key=len)[::-1]


def mask_output(text: str) -> str:
    """What a program printed, which may repeat a secret of its command line or environment."""
    for value in known_secrets():
        text = text.replace(value, MASK)
    return mask_text(text)


def _map_secrets(value: Any, key: str, change: Callable[[str, list[_Span]], object]) -> Any:
    """`change` gets each text that has secrets, and where they are."""

    def changed(stored: object, text: str, spans: list[_Span]) -> object:
        return change(text, spans) if spans else stored

    if isinstance(text := word_from_json(value), str):
        return changed(value, text, _in_text(text))
    if isinstance(value, dict):
        return {
            name: changed(it, text, _in_variable(name, text, is_inherited=key == "environment"))
            if key in ("environment", "variables") and isinstance(text := word_from_json(it), str)
            else _map_secrets(it, name, change)
            for name, it in value.items()
        }
    if isinstance(value, list | tuple):
        if key == "command":
            words = [str(word_from_json(it)) for it in value]
            return list(map(changed, value, words, _in_arguments(words)))
        return [_map_secrets(it, "", change) for it in value]
    return value


def _merged(spans: Iterable[_Span]) -> list[_Span]:
    merged: list[_Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _values(text: str, spans: Iterable[_Span]) -> list[str]:
    return [text[start:end] for start, end in _merged(spans)]


def _replaced(text: str, spans: Iterable[_Span]) -> str:
    edges = [0, *(edge for span in _merged(spans) for edge in span), len(text)]
    return MASK.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _in_variable(name: str, value: str, is_inherited: bool) -> list[_Span]:
    is_whole = (is_secret_variable if is_inherited else is_secret)(name, value)
    return [(0, len(value))] if is_whole else _in_word(value, is_script=True)


def _in_arguments(words: Sequence[str]) -> list[list[_Span]]:
    found: list[list[_Span]] = []
    # The latest program with ways of its own. It may follow others, as it does `env` or `time`.
    program = option = before = ""
    for word in words:
        spans = _in_word(word, is_script=bool(_TAKES_A_SCRIPT.fullmatch(before)))
        is_value = not word.startswith("--") and not re.fullmatch(r"-\w?", word)
        if (
            (option and before == option and may_be_secret(word))
            or (is_value and _TAKES_A_VALUE.fullmatch(before) and is_secret(before, word))
            or (before == "Bearer" and looks_random(word))
        ):
            spans.append((0, len(word)))
        elif word[:2] == ("-p" if _MYSQL.fullmatch(program) else option):
            spans += [(2, len(word))] * may_be_secret(word[2:])
        elif _LOGS_IN.fullmatch(program):
            login = _LOGIN.fullmatch(word) or _LOGIN.fullmatch(f"{before} {word}")
            if login and may_be_secret(login["secret"]) and len(login["secret"]) < len(word):
                spans.append((len(word) - len(login["secret"]), len(word)))
        name = re.split("[/=]", word)[-1]
        short = next((it for of, it in _SHORT_OPTIONS.items() if re.fullmatch(of, name)), "")
        if short or _MYSQL.fullmatch(name) or _LOGS_IN.fullmatch(name):
            program, option = name, short
        elif program == "sshpass" and (spans or before == option):  # The next -p is ssh's port.
            program = option = ""
        found.append(spans)
        before = word
    return found


def _in_word(word: str, is_script: bool) -> list[_Span]:
    if not _HINT.search(word):
        return []
    spans = _in_shapes(word)
    has_spaces = bool(re.search(r"\s", word))
    if has_spaces:
        spans += _in_text(word)
    if (header := _HEADER.fullmatch(word)) and is_secret(header["name"], header["secret"]):
        spans.append(header.span("secret"))
    first_space = len(word.split(maxsplit=1)[0]) if has_spaces else len(word)
    ends = [it.start() for it in _NEXT_ASSIGNMENT.finditer(word)]
    for it in _ASSIGNMENT.finditer(word, 0, 0 if is_script and has_spaces else first_space):
        # An option's value is all the rest. Other settings come in lists, as in a URL.
        start = it.end()
        end = len(word) if it[0].startswith("-") else ends[bisect_left(ends, start)]
        if is_secret(it["name"], word[start : min(end, start + _MOST_JUDGED)]):
            spans.append((start, end))
    return spans


def _in_shapes(text: str) -> list[_Span]:
    matches = [it for shape in _SHAPES for it in shape.finditer(text)]
    matches += [it for it in _MEMBER.finditer(text) if is_secret(it["name"], it["secret"])]
    return [it.span("secret") for it in matches if may_be_secret(it["secret"])]


def _in_text(text: str) -> list[_Span]:
    if not _HINT.search(text):
        return []
    places = _split(text)
    words = ["".join(text[at] for at in word) for word in places]
    spans = [it for it in _in_shapes(text) if "${" not in text[slice(*it)]]
    for word, found in zip(places, _in_arguments(words), strict=True):
        spans += [(at, at + 1) for start, end in found for at in word[start:end]]
    return spans


def _split(text: str) -> list[list[int]]:
    """Where each word's characters are, without its quotes. Unlike shlex, it takes any text."""
    words: list[list[int]] = []
    end = -1
    for piece in _PIECE.finditer(text):
        if piece.start() != end:
            words.append([])
        words[-1] += range(*piece.span(piece.lastindex or 0))
        end = piece.end()
    return words
