"""Arguments, variables and paths may hold any bytes. These keep them in files and shell lines."""

import os
import re
import shlex
from collections.abc import Iterable
from itertools import groupby
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

from pagelab.text import word_from_json, word_to_json

_KEYWORDS = "case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until|while"
#: What the shell would take for a variable or a keyword, in the program's place.
_NO_PROGRAM = re.compile(rf"""^([^ '"]*=[^ '"]*|({_KEYWORDS})(?= |$))""")


#: A model's field that comes back from JSON with the same bytes, even if they are not UTF-8.
Verbatim = Annotated[
    str, BeforeValidator(word_from_json), PlainSerializer(word_to_json, when_used="json")
]


def shell_word(word: str) -> str:
    """Text that is safe to print, and that any POSIX shell reads as exactly these bytes."""
    spelt = ""
    # `$(...)` would drop a newline, and dash does not know `$'...'`.
    for is_plain, run in groupby(word, lambda it: it.isprintable() or it == "\n"):
        text = "".join(run)
        octal = "".join(f"\\{byte:03o}" for byte in os.fsencode(text))
        spelt += shlex.quote(text) if is_plain else f"\"$(printf '{octal}')\""
    return spelt or "''"


def shell_line(command: Iterable[str]) -> str:
    """A program and its arguments, as `shell_word` spells them."""
    line = " ".join(map(shell_word, command))
    return _NO_PROGRAM.sub(r"'\g<0>'", line, count=1)
