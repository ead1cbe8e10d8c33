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
from pagelab.files import is_shared_with, write_text
from pagelab.masking import mask_json, mask_text


def say(message: str) -> None:
    print(f"pagelab: {mask_text(message)}", file=sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


class MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (warn if record.levelno >= logging.WARNING else say)(record.getMessage())


def takes_stdout(path: Path | None) -> bool:
    return path is not None and (str(path) == "-" or is_shared_with(path, 1))


@contextmanager
def stdout_kept_for(*outputs: Path | None) -> Iterator[Path]:
    """If an output is to take standard output, a program's own goes to standard error meanwhile.
    Yields the name that standard output has until then."""
    saved = os.dup(1)
    if any(map(takes_stdout, outputs)):
        os.dup2(2, 1)
    try:
        yield Path(f"/dev/fd/{saved}")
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
