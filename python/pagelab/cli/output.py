"""Printing: results to standard output, and our own messages to standard error."""

import json
import logging
import os
import resource
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from pagelab.errors import file_errors
from pagelab.files import write_text
from pagelab.masking import mask_json, mask_text


def say(message: str) -> None:
    print(f"pagelab: {mask_text(message)}", file=sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


class MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (warn if record.levelno >= logging.WARNING else say)(record.getMessage())


@contextmanager
def stdout_kept_for(json_path: Path | None) -> Iterator[None]:
    """If the JSON is to take standard output, a program's own goes to standard error meanwhile."""
    saved = os.dup(1)
    if str(json_path) == "-":
        os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def emit(result: Mapping[str, object], json_path: Path | None, text: str | None = None) -> None:
    """Prints `text` unless the JSON takes standard output."""
    document = (
        "" if json_path is None else json.dumps(mask_json(dict(result)), indent=2, allow_nan=False)
    )
    if json_path is not None and str(json_path) != "-":
        write_text(json_path, document + "\n")
    if shown := document if str(json_path) == "-" else text and mask_text(text):
        # Not through sys.stdout, whose buffer would fail again at exit.
        with file_errors("write", "standard output"), open(1, "wb", closefd=False) as stdout:
            stdout.write(f"{shown}\n".encode(errors="backslashreplace"))


def exit_like(status: int) -> NoReturn:
    """Ends as the program did: with its status, or by its signal."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core must not replace the program's.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
