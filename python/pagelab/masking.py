"""Masks passwords and tokens in command lines, in text and in JSON.

Documents, reports, tables and messages pass through here as they are written, so a feature need
not think of it. Masking twice changes nothing.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pagelab.secret_clients import in_client_options
from pagelab.secret_names import MASK, is_secret, is_secret_variable, looks_random, may_be_secret
from pagelab.secret_values import known_in_command, known_in_prose, known_secrets, note_values
from pagelab.text import as_text, word_from_json

_Span = tuple[int, int]

#: The fields of a document that hold a line for the shell, and those that hold variables.
_SCRIPTS = {"command", "prepare", "client", "ready", "load", "stop"}
_VARIABLES = {"environment", "variables"}
#: What is a secret wherever it stands.
_SHAPES = [
    re.compile(it)
    for it in (
        r"://[^\s:/@]*:(?!\d+/)(?P<secret>[^\s@]+(@[^\s@/?#,]+)*)@",
        r"://(?P<secret>[\w-]{20,})@",
        r"\b(redis|valkey)s?://(?P<secret>[^\s:/@]+)@",
        r"""(\A|["'\n]|\\n|echo )AUTH (?!failed)(default )?"""
        r"""(?P<secret>[^\s"'\\;|&<>`]+( \w[^\s"'\\;|&<>`]+)?)""",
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
#: As in JSON, and in the source of most languages. Before Python 3.11.5, `*+` on a group with a
#: lookahead misses matches, so the group is atomic instead.
_MEMBER = re.compile(
    r"""(?<![\w./-])(?P<name>[\w.-]++)(["']\]?)?\s*(:=?|=[=>]?)\s*(?P<quote>["'])"""
    r"""(?!\s|["'](?P=quote))(?P<secret>(?>(\\.|(?!(?P=quote)).)*))(?P=quote)"""
)
_TAKES_A_VALUE = re.compile(r"--?[\w.-]+|requirepass|masterauth")
_TAKES_A_SCRIPT = re.compile(r"-[a-z]{0,3}c")
_PIECE = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*+)"|\\(.)|([^\s;&|<>()`'"\\]+|['"\\])""", re.S)
#: Between two words. `2>&1` and `&>` only redirect.
_ENDS_A_COMMAND = re.compile(r"[;|\n`]|(?<![<>])&(?!>)")
#: Text without any of these has no secret, which spares nearly all text the rest.
_HINT = re.compile(
    r"pass|pw|secret|token|key|auth|credential|cookie|sig|session|pat\b|identified|@|eyj|"
    r"gh[pousr]_|_pat_|hf_|sk[-_]|xox|(?<![\w-])-[akpwu]|--(proxy-)?user|curl|setuser",
    re.IGNORECASE,
)
#: A longer value is judged by so many of its characters.
_MOST_JUDGED = 300


def mask_arguments(arguments: Sequence[str]) -> list[str]:
    return list(map(_replaced, arguments, _in_command(arguments)))


def mask_variable(name: str, value: str, is_inherited: bool = False) -> str:
    return _replaced(value, _in_variable(name, value, is_inherited))


def mask_text(text: str) -> str:
    """A line for the shell, or prose that quotes one."""
    return _replaced(text, _in_text(text) + known_in_prose(text))


def mask_json(value: Any, key: str = "") -> Any:
    """A list under `command` is a command line; `environment` and `variables` hold variables."""
    return _map_secrets(value, key, lambda text, spans: as_text(_replaced(text, spans)))


def note_secrets(settings: object) -> None:
    """From now on, the secrets that `mask_json` finds in `settings` are masked unmarked too."""
    _map_secrets(settings, "", lambda text, spans: note_values(_values(text, spans)))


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
        known = known_in_command(text, is_script=True) if key in _SCRIPTS else known_in_prose(text)
        return changed(value, text, _in_text(text) + known)
    if isinstance(value, dict):
        return {
            name: changed(it, text, _in_variable(name, text, is_inherited=key == "environment"))
            if key in _VARIABLES and isinstance(text := word_from_json(it), str)
            else _map_secrets(it, name, change)
            for name, it in value.items()
        }
    if isinstance(value, list | tuple):
        if key == "command":
            words = [str(word_from_json(it)) for it in value]
            return list(map(changed, value, words, _in_command(words)))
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
    if is_whole:
        return [(0, len(value))]
    return _in_word(value, is_script=True) + known_in_command(value, is_script=False)


def _in_command(words: Sequence[str]) -> list[list[_Span]]:
    """The program's own name is no secret, even if a password is the same."""
    found = _in_arguments(words)
    for spans, before, word in zip(found[1:], words, words[1:], strict=False):
        spans += known_in_command(word, is_script=bool(_TAKES_A_SCRIPT.fullmatch(before)))
    return found


def _in_arguments(words: Sequence[str]) -> list[list[_Span]]:
    found = in_client_options(words)
    for spans, before, word in zip(found, ["", *words], words, strict=False):
        spans += _in_word(word, is_script=bool(_TAKES_A_SCRIPT.fullmatch(before)))
        is_value = not word.startswith("--") and not re.fullmatch(r"-\w?", word)
        if (is_value and _TAKES_A_VALUE.fullmatch(before) and is_secret(before, word)) or (
            before == "Bearer" and looks_random(word)
        ):
            spans.append((0, len(word)))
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
    spans = [it for it in _in_shapes(text) if "${" not in text[slice(*it)]]
    for places in _split(text):
        words = ["".join(text[at] for at in word) for word in places]
        for word, found in zip(places, _in_arguments(words), strict=True):
            spans += [(at, at + 1) for start, end in found for at in word[start:end]]
    return spans


def _split(text: str) -> list[list[list[int]]]:
    """For each command, where each word's characters are, without its quotes. Unlike shlex, it
    takes any text."""
    commands: list[list[list[int]]] = [[]]
    end = 0
    for piece in _PIECE.finditer(text):
        gap = text[end : piece.start()]
        if _ENDS_A_COMMAND.search(gap):
            commands.append([])
        words = commands[-1]
        if "<" in gap or ">" in gap:
            words += [[], []]  # So the file is taken for no option's value.
        if not words or (gap and (words[-1] or text[end - 2 : end] != "\\\n")):
            words.append([])
        is_prose = not gap and piece[0] == ":" and text.startswith("': ", end - 1)
        if piece[0] != "\\\n" and not is_prose:
            words[-1] += range(*piece.span(piece.lastindex or 0))
        end = piece.end()
    return commands
