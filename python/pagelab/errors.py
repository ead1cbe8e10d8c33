"""The one exception that users see."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class PagelabError(Exception):
    """Bad input or a lack in the machine. The message names the cause and the remedy."""


def disk_full(path: Path | str) -> PagelabError:
    return PagelabError(
        f"no space left on the disk that holds {path}; free some and run the same command again"
    )


@contextmanager
def file_errors(action: str, path: Path | str) -> Iterator[None]:
    """Turns an operating-system error into a message; `action` is "read" or "write"."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full(path) from error
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise PagelabError(f"cannot {action} {path}: {cause}") from error


@contextmanager
def errors_at(place: object) -> Iterator[None]:
    """Puts the place, such as a file's line or an option, before the message of an error."""
    try:
        yield
    except PagelabError as error:
        raise PagelabError(f"{place}: {error}") from error
