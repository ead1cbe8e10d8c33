"""A process's descendants, their threads, and what they have used, from /proc."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")
#: Among a task's status fields: its own, and those of the children that it has waited for.
_USER, _SYSTEM, _FAULTS = ((11,), (13,)), ((12,), (14,)), ((7, 9), (8, 10))


class Usage(NamedTuple):
    """The times are in seconds, to a clock tick."""

    user_time: float
    system_time: float
    faults: int

    def since(self, earlier: "Usage") -> "Usage":
        return Usage(
            self.user_time - earlier.user_time,
            self.system_time - earlier.system_time,
            self.faults - earlier.faults,
        )


def task_status(task: int | str) -> list[bytes]:
    """The fields of `/proc/TASK/stat` after the name, from the state on; none if it has gone."""
    try:
        return Path(f"/proc/{task}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def processes_under(pid: int) -> list[int]:
    """The process, then its descendants. pagelab is left out if it is among them."""
    children = _children_by_parent()
    return _descend(pid, lambda parent: children.pop(parent, []))


def glance_under(pid: int) -> list[int]:
    """As `processes_under`, without reading every process. It may miss one while another ends."""
    return _descend(pid, children_of)


def children_of(pid: int) -> list[int]:
    if not Path("/proc/thread-self/children").exists():
        return _children_by_parent().get(pid, [])
    children: list[int] = []
    for thread in threads_of(pid):
        with suppress(OSError):
            children += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
    return children


def threads_under(pid: int) -> set[int]:
    """Those that have not ended."""
    threads = (thread for process in processes_under(pid) for thread in threads_of(process))
    return set(filter(is_alive, threads))


def is_alive(thread: int) -> bool:
    status = task_status(f"{thread}/task/{thread}")
    return bool(status) and status[0] not in (b"Z", b"X")


def usage_under(pid: int, *, with_its_own: bool = True) -> Usage:
    """Since their start, with the children that they have waited for."""
    tree = [(it, status) for it in processes_under(pid) if (status := task_status(it))]

    def total(own: tuple[int, ...], waited_for: tuple[int, ...]) -> int:
        return sum(
            int(status[field])
            for process, status in tree
            for field in (own + waited_for if with_its_own or process != pid else waited_for)
        )

    return Usage(
        total(*_USER) / _TICKS_A_SECOND, total(*_SYSTEM) / _TICKS_A_SECOND, total(*_FAULTS)
    )


def activity_of_group(group: int) -> tuple[dict[int, int], bool]:
    """The CPU ticks of each live member, and whether any is running or waiting for a disk."""
    members = {pid: it for pid, it in _statuses() if int(it[2]) == group and it[0] != b"Z"}
    ticks = {pid: int(it[11]) + int(it[12]) for pid, it in members.items()}
    return ticks, any(it[0] in (b"R", b"D") for it in members.values())


def _statuses() -> Iterator[tuple[int, list[bytes]]]:
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        if status := task_status(name):
            yield int(name), status


def _descend(pid: int, children: Callable[[int], Iterable[int]]) -> list[int]:
    tree = [pid]
    for parent in tree:
        tree += [child for child in children(parent) if child != os.getpid()]
    return tree


def _children_by_parent() -> dict[int, list[int]]:
    children: dict[int, list[int]] = {}
    for pid, status in _statuses():
        children.setdefault(int(status[1]), []).append(pid)
    return children


def threads_of(pid: int) -> list[int]:
    with suppress(OSError):
        return [int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()]
    return []
