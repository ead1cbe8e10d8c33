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


# A readers-writer lock: a test that changes the machine's settings holds it exclusively.
_SETTINGS = _lock_file("settings")
_TURNSTILE = _lock_file("turnstile")
_HUGETLB = _lock_file("hugetlb")


def _lock_settings(mode):
    # Whoever waits holds the turnstile, or a stream of readers would starve a writer.
    fcntl.flock(_SETTINGS, fcntl.LOCK_UN)
    fcntl.flock(_TURNSTILE, fcntl.LOCK_EX)
    fcntl.flock(_SETTINGS, mode)
    fcntl.flock(_TURNSTILE, fcntl.LOCK_UN)


@contextmanager
def beside_others():
    """A fixture may hold the settings lock exclusively over several tests."""
    if not _depth:
        _lock_settings(fcntl.LOCK_SH)
    try:
        yield
    finally:
        if not _depth:
            fcntl.flock(_SETTINGS, fcntl.LOCK_UN)


@contextmanager
def sole_use_of_hugetlb():
    """Tests on THP go on meanwhile."""
    global _has_hugetlb
    if _has_hugetlb:
        yield
        return
    # Wait without the settings lock, which the test that has hugetlb may need exclusively.
    fcntl.flock(_SETTINGS, fcntl.LOCK_UN)
    fcntl.flock(_HUGETLB, fcntl.LOCK_EX)
    _has_hugetlb = True
    try:
        _lock_settings(fcntl.LOCK_SH)
        yield
    finally:
        _has_hugetlb = False
        fcntl.flock(_HUGETLB, fcntl.LOCK_UN)


@contextmanager
def alone():
    global _depth
    with sole_use_of_hugetlb():
        if not _depth:
            _lock_settings(fcntl.LOCK_EX)
        _depth += 1
        try:
            yield
        finally:
            _depth -= 1
            if not _depth:
                _lock_settings(fcntl.LOCK_SH)
