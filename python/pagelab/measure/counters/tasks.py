"""The threads of a process and of its descendants."""

import os
from contextlib import suppress
from pathlib import Path

_PROC = Path("/proc")


def threads_under(pid: int) -> set[int]:
    """Those that have not ended. pagelab is left out if it is among the descendants."""
    children: dict[int, list[int]] = {}
    for entry in _PROC.iterdir():
        if entry.name.isdigit() and int(entry.name) != os.getpid() and (status := _status(entry)):
            children.setdefault(int(status[1]), []).append(int(entry.name))
    threads: set[int] = set()
    processes = [pid]
    for process in processes:
        processes += children.pop(process, [])
        with suppress(OSError):
            threads |= {int(each.name) for each in (_PROC / f"{process}/task").iterdir()}
    return set(filter(is_alive, threads))


def is_alive(thread: int) -> bool:
    status = _status(_PROC / f"{thread}/task/{thread}")
    return bool(status) and status[0] not in (b"Z", b"X")


def _status(task: Path) -> list[bytes]:
    """The fields after its name: the state, the parent and so on."""
    try:
        return (task / "stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []
