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

from pagelab.errors import PagelabError, file_errors
from pagelab.files import write_text


def say(message: str) -> None:
    print(f"pagelab: {message}", file=sys.stderr)


def warn(message: str) -> None:
    say(f"warning: {message}")


class MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        (warn if record.levelno >= logging.WARNING else say)(record.getMessage())


def require_writable(path: Path | None) -> None:
    """Fails before the work is done, where it would otherwise fail after."""
    if path is None or str(path) == "-":
        return
    if path.is_dir() or not path.parent.is_dir():
        problem = "it is a directory" if path.is_dir() else f"{path.parent} is not a directory"
        raise PagelabError(f"cannot write {path}: {problem}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise PagelabError(f"cannot write {path}: permission denied")


def require_file(path: Path | None, flag: str = "-o") -> None:
    if str(path) == "-":
        raise PagelabError(f"{flag} needs a file; only --json can go to standard output")
    require_writable(path)


def spare_the_study(path: Path | None, study: Path | None, but: str | None = None) -> None:
    """Refuses an output that is one of the study's files, `but` the one that holds the same."""
    if path and study and path.name != but and path.parent.resolve() == study.resolve():
        from pagelab.study.directory import StudyDirectory  # Late, since it loads pydantic.

        if StudyDirectory(study).owns(path.name):
            raise PagelabError(f"{path} would replace one of the study's own files")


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
    document = json.dumps(result, indent=2, allow_nan=False)
    if json_path is not None and str(json_path) != "-":
        write_text(json_path, document + "\n")
    if shown := document if str(json_path) == "-" else text:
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
