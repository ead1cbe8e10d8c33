"""Ends the processes that a dead pager leaves.

Each ends itself when it notices, but a stopped one cannot notice, and a vfork child has no agent.
"""

import os
import signal
from contextlib import suppress
from pathlib import Path


def kill_survivors(run_name: str) -> None:
    """A run's processes, and no others, map the clock that bears its name."""
    clock = os.fsencode(f" /memfd:{run_name} (deleted)\n")
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            # Opened first, so that the ID cannot pass to another process before the signal.
            handle = os.pidfd_open(int(process.name))
            try:
                if clock in _mappings(process):
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
            finally:
                os.close(handle)


def _mappings(process: Path) -> bytes:
    """A main thread that has ended shows none."""
    each = ((task / "maps").read_bytes() for task in (process / "task").iterdir())
    return next(filter(None, each), b"")
