"""Tests run side by side, but take turns with hugetlb, and run alone to change other settings."""

import fcntl
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

_depth = 0
_has_hugetlb = False


def _lock_file(name):
    return Path(tempfile.gettempdir(), f"pagelab-tests-{os.getuid()}-{name}").open("a")


_ROOM, _DOOR, _HUGETLB = map(_lock_file, ("room", "door", "hugetlb"))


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
def sole_use_of_hugetlb():
    """Tests on THP go on meanwhile."""
    global _has_hugetlb
    if _has_hugetlb:
        yield
        return
    # Waiting is done outside the room, which the holder may want to itself.
    fcntl.flock(_ROOM, fcntl.LOCK_UN)
    fcntl.flock(_HUGETLB, fcntl.LOCK_EX)
    _has_hugetlb = True
    try:
        _enter(fcntl.LOCK_SH)
        yield
    finally:
        _has_hugetlb = False
        fcntl.flock(_HUGETLB, fcntl.LOCK_UN)


@contextmanager
def alone():
    global _depth
    with sole_use_of_hugetlb():
        if not _depth:
            _enter(fcntl.LOCK_EX)
        _depth += 1
        try:
            yield
        finally:
            _depth -= 1
            if not _depth:
                _enter(fcntl.LOCK_SH)
