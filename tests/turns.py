"""Tests run side by side, but one that changes a system setting runs alone."""

import fcntl
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

_depth = 0


def _lock_file(name):
    return Path(tempfile.gettempdir(), f"pagelab-tests-{os.getuid()}-{name}").open("a")


_ROOM, _DOOR = _lock_file("room"), _lock_file("door")


def _enter(mode):
    # Whoever waits for the room holds the door, or sharers would keep it out for good.
    fcntl.flock(_ROOM, fcntl.LOCK_UN)
    fcntl.flock(_DOOR, fcntl.LOCK_EX)
    fcntl.flock(_ROOM, mode)
    fcntl.flock(_DOOR, fcntl.LOCK_UN)


@contextmanager
def beside_others():
    """A fixture may keep the room to itself over several tests."""
    if not _depth:
        _enter(fcntl.LOCK_SH)
    try:
        yield
    finally:
        if not _depth:
            fcntl.flock(_ROOM, fcntl.LOCK_UN)


@contextmanager
def alone():
    global _depth
    if not _depth:
        _enter(fcntl.LOCK_EX)
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1
        if not _depth:
            _enter(fcntl.LOCK_SH)
