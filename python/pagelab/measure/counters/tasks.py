"""The threads of a process and of its descendants."""

from contextlib import suppress
from pathlib import Path

from pagelab.measure.processes import processes_under, task_status


def threads_under(pid: int) -> set[int]:
    """Those that have not ended. pagelab is left out if it is among the descendants."""
    threads: set[int] = set()
    for process in processes_under(pid):
        with suppress(OSError):
            threads |= {int(each.name) for each in Path(f"/proc/{process}/task").iterdir()}
    return set(filter(is_alive, threads))


def is_alive(thread: int) -> bool:
    status = task_status(f"{thread}/task/{thread}")
    return bool(status) and status[0] not in (b"Z", b"X")
