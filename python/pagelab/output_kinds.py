"""Knows pagelab's own outputs by their contents, since no other file may be replaced."""

import html
import json
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pagelab import _native
from pagelab.errors import file_errors
from pagelab.text import word_from_json
from pagelab.units import KIB, MIB

TRACE_MAGIC = b"PGLTRACE"
#: Keys that tell JSON without a `format`, which some commands write, and at first all did.
_TELLING_KEYS = (
    {"source", "runtime", "missed_layout"},
    {"source", "accesses", "address_spaces"},
    {"source", "runtime_unit", "predictions"},
    {"source", "runtime", "pager"},
    {"sources", "boot_cycles", "pager"},
    {"designs", "settings"},
    {"runs", "configurations", "caveats"},
    {"subject", "cpu", "results", "caveats"},
    {"machine", "checks", "probe"},
)
#: A larger document is known by its start alone.
_MOST_PARSED = 64 * MIB
_OUR_START = re.compile(rb'\{\s*"(format": "pagelab-|source": "predicted")')
_REPORT_START = re.compile(rb"(?s)\s*<!doctype html>.*?<title>pagelab\b")
_REPORT_SUBJECT = re.compile(r'<p class="subject">[^<]*<code>([^<]*)</code>')


@dataclass(frozen=True)
class Kind:
    name: str
    holds: Callable[[Path], bool]
    _subject: Callable[[Path], object]

    def command_of(self, path: Path) -> list[str]:
        """The program and arguments that such a file is about, as far as it says."""
        with suppress(OSError, ValueError, _native.Refusal):
            if isinstance(subject := self._subject(path), str):
                return shlex.split(subject)
            if isinstance(subject, list):
                return [str(word_from_json(it)) for it in subject]
        return []


def _start(path: Path, size: int = 4 * KIB) -> bytes:
    with file_errors("read", path), path.open("rb") as file:
        return file.read(size)


def _fields(path: Path) -> dict[str, object]:
    if _start(path).lstrip().startswith(b"{"):
        with suppress(ValueError, RecursionError):
            return dict(json.loads(_start(path, _MOST_PARSED)))
    return {}


def _is_our_json(path: Path) -> bool:
    if _OUR_START.match(_start(path)):
        return True
    fields = _fields(path)
    is_named = str(fields.get("format")).startswith("pagelab-")
    return is_named or any(keys <= fields.keys() for keys in _TELLING_KEYS)


def _json_subject(path: Path) -> object:
    fields = _fields(path)
    subject = fields.get("command") or fields.get("subject")
    return subject.get("command") if isinstance(subject, dict) else subject


def _report_subject(path: Path) -> object:
    found = _REPORT_SUBJECT.search(_start(path, MIB).decode(errors="replace"))
    return found and html.unescape(found[1])


JSON = Kind("JSON that pagelab wrote", _is_our_json, _json_subject)
REPORT = Kind("a pagelab report", lambda it: bool(_REPORT_START.match(_start(it))), _report_subject)
TRACE = Kind(
    "a pagelab trace",
    lambda it: _start(it).startswith(TRACE_MAGIC),
    lambda it: json.loads(_native.describe_trace(it)).get("command"),
)
