"""Reading files within a limit, and writing them so that a crash leaves the old contents."""

import fcntl
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pagelab.errors import PagelabError, disk_full, file_errors
from pagelab.units import GIB, KIB, MIB, describe_size

StrPath = str | os.PathLike[str]

#: Of an input that is read whole.
MOST_INPUT_BYTES = GIB


def read_input(path: Path) -> bytes:
    with file_errors("read", path), path.open("rb") as file:
        return read_to_end(file, path)


def read_to_end(file: BinaryIO, name: Path | str) -> bytes:
    """Refuses a large file by its size, and a pipe or a device once it has given too much."""
    require_within_limit(os.fstat(file.fileno()).st_size, name)
    data = bytearray()
    while chunk := file.read(MIB):
        data += chunk
        require_within_limit(len(data), name)
    return bytes(data)


def require_within_limit(size: int, name: Path | str) -> None:
    if size > MOST_INPUT_BYTES:
        raise PagelabError(
            f"{name} holds more than {describe_size(MOST_INPUT_BYTES)}, the limit for this kind "
            "of input; check that it is the right file, or give a part of it"
        )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` if the block succeeds."""
    if path.exists() and not path.is_file():
        # Renaming would destroy a device or a pipe.
        with file_errors("write", path):
            yield path
        return
    target = path.resolve()
    partial = target.with_name(f".{target.name}.partial")
    with file_errors("write", path):
        try:
            yield partial
            partial.replace(target)
        finally:
            if partial.exists():
                partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """A temporary directory whose path is fit for LD_PRELOAD and for a Unix socket."""
    with file_errors("write", os.environ.get("TMPDIR", "/tmp")):
        parent = tempfile.gettempdir()
        if not re.fullmatch(r"[\w./-]{1,60}", parent, re.ASCII):
            parent = "/tmp"
        directory = Path(tempfile.mkdtemp(prefix="pagelab-", dir=parent))
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def cache_directory() -> Path:
    """Where pagelab keeps what it can make again. It may not exist yet."""
    home = os.environ.get("XDG_CACHE_HOME") or Path(os.environ.get("HOME", "/"), ".cache")
    return Path(home).absolute() / "pagelab"


def require_space(directory: Path) -> None:
    """Raises if the disk is full, which would explain a failure better than its own message."""
    if shutil.disk_usage(directory).free < 64 * KIB:
        raise disk_full(directory)


def file_digest(path: Path) -> str:
    with file_errors("read", path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@contextmanager
def locked(path: Path, before_waiting: Callable[[], None] | None = None) -> Iterator[None]:
    """Keeps other pagelabs out of a file's directory. Only with `before_waiting` does it wait."""
    with file_errors("write", path):
        file = path.open("a")
    with file:
        with file_errors("lock", path):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if before_waiting is None:
                    raise PagelabError(
                        f"another pagelab is working in {path.parent}; wait for it or choose "
                        "another -o"
                    ) from None
                before_waiting()
                fcntl.flock(file, fcntl.LOCK_EX)
        yield
