"""The signals that a program would have inherited, had pagelab not come between."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from pagelab import _native

#: Python ignores these for itself, and only pagelab's executable can tell how it found them.
_PYTHONS = (signal.SIGPIPE, signal.SIGXFSZ)
_overridden: dict[int, bool] = {}


def ignored_signals() -> dict[int, bool]:
    """For the signals that this process has changed, whether a program is to ignore each."""
    noted = os.environ.get(_native.IGNORED_VARIABLE, "").split()
    return {int(each): str(int(each)) in noted for each in _PYTHONS} | _overridden


def blocked_signals() -> list[int]:
    return list(map(int, signal.pthread_sigmask(signal.SIG_BLOCK, ())))


def for_own_process() -> dict[str, str]:
    """The variables that pass this knowledge on to another Python that runs pagelab."""
    ignored = [str(each) for each, is_ignored in ignored_signals().items() if is_ignored]
    return {_native.IGNORED_VARIABLE: " ".join(ignored)}


@contextmanager
def children_awaitable() -> Iterator[None]:
    """While SIGCHLD is ignored, the kernel discards a child's status."""
    if signal.getsignal(signal.SIGCHLD) != signal.SIG_IGN:
        yield
        return
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _overridden[int(signal.SIGCHLD)] = True
    try:
        yield
    finally:
        del _overridden[signal.SIGCHLD]
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
