"""The descendants of a process."""

import os
from pathlib import Path


def processes_under(pid: int) -> list[int]:
    """The process, then its descendants. pagelab is left out if it is among them."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        if int(name) != os.getpid() and (status := task_status(name)):
            children.setdefault(int(status[1]), []).append(int(name))
    processes = [pid]
    for process in processes:
        processes += children.pop(process, [])
    return processes


def task_status(task: int | str) -> list[bytes]:
    """The fields of `/proc/TASK/stat` after the name, from the state on; none if it has gone."""
    try:
        return Path(f"/proc/{task}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []
