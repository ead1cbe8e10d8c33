"""A recipe's directory: one writer at a time, no result overwritten, and no retry blocked."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from pagelab.big.guests import prepare_directory
from pagelab.errors import PagelabError, file_errors
from pagelab.files import locked

_log = logging.getLogger("pagelab")
#: It is there from the start of a recipe to its success.
_UNFINISHED = ".pagelab-recipe"
_ASIDE = "unfinished-"


def require_free(folder: Path) -> None:
    with file_errors("write", folder):
        if folder.exists() and any(folder.iterdir()) and not (folder / _UNFINISHED).exists():
            raise PagelabError(f"{folder} is not empty; choose another directory, or remove it")


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """What an earlier attempt left is set aside, since it may explain why that failed."""
    require_free(folder)
    is_retry = (folder / _UNFINISHED).exists()
    prepare_directory(folder)
    with locked(folder / _UNFINISHED):
        if is_retry:
            _set_aside(folder)
        yield
        with file_errors("write", folder):
            (folder / _UNFINISHED).unlink()


def _set_aside(folder: Path) -> None:
    with file_errors("write", folder):
        left = [it for it in folder.iterdir() if not it.name.startswith((_UNFINISHED, _ASIDE))]
        if left:
            aside = next(it for n in count(1) if not (it := folder / f"{_ASIDE}{n}").exists())
            aside.mkdir()
            for path in left:
                path.rename(aside / path.name)
            _log.info("what an unfinished recipe left is now in %s", aside)
