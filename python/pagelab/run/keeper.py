"""The parent of a server, which sees that none of its processes outlives pagelab.

It runs as a script, in a Python of its own. Its standard input is the request; it answers with
the server's PID, and with its status once the last descendant has gone. SIGTERM, which pagelab's
death also sends, makes it kill them all.
"""

import ctypes
import importlib
import marshal
import os
import signal
import sys
from contextlib import suppress

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_AWAITED = {signal.SIGCHLD, signal.SIGTERM}


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 (pathlib is slow to load)
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:  # noqa: PTH123
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _kill(child: int) -> bool:
    """One that has become another user's, as under sudo, cannot be waited for."""
    with suppress(PermissionError):
        os.kill(child, signal.SIGKILL)
        return True
    return False


def _answer(*values: int) -> None:
    with suppress(OSError):
        os.write(1, " ".join(map(str, values)).encode() + b"\n")


def _keep(server: int) -> None:
    status, peak_kib, is_killing = 0, 0, False
    while True:
        try:
            child, its_status, usage = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            return _answer(os.waitstatus_to_exitcode(status), peak_kib)
        if child:
            status = its_status if child == server else status
            peak_kib = max(peak_kib, usage.ru_maxrss)
            continue
        # A child's PID is safe until we reap it. Its own children become ours when it dies.
        if is_killing and not sum(map(_kill, _children())):
            return _answer(-signal.SIGKILL, peak_kib)
        is_killing |= signal.sigwait(_AWAITED) == signal.SIGTERM


def main() -> None:
    found = {int(it): signal.signal(it, signal.SIG_DFL) == signal.SIG_IGN for it in _AWAITED}
    blocked = signal.pthread_sigmask(signal.SIG_SETMASK, _AWAITED)
    libc = ctypes.CDLL(None)
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)
    parent, package, command, files, ignored = marshal.load(sys.stdin.buffer)
    if os.getppid() != parent:
        return
    sys.path.append(package)
    for file in files:
        os.set_inheritable(file, False)
    try:
        spawn = importlib.import_module("_native").spawn
        server = spawn(*command, files, True, found | ignored, list(blocked))
    except OSError as error:
        _answer(-(error.errno or 0))
    else:
        _answer(server)
        _keep(server)


if __name__ == "__main__":
    main()
