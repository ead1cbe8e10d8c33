"""The machine's cores, numbered as the kernel numbers them: one for each hardware thread."""

import os
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from pagelab.host.numa import parse_list

CPUS = "devices/system/cpu"
_NODES = "devices/system/node"
# Cores of one kind differ by a few percent in capacity, since some turbo higher.
_SMALL_CAPACITY = 0.85 * 1024


def sysfs() -> Path:
    return Path(os.environ.get("PAGELAB_SYSFS") or "/sys")


def read(name: str) -> str:
    """A file of sysfs; empty if this machine has none."""
    try:
        return (sysfs() / name).read_text().strip()
    except OSError:
        return ""


def format_list(numbers: Iterable[int]) -> str:
    """Writes the kernel's `0-3,8`."""
    ordered = enumerate(sorted(set(numbers)))
    runs = [[it for _, it in run] for _, run in groupby(ordered, lambda it: it[1] - it[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def name_cores(cpus: Iterable[int]) -> str:
    distinct = set(cpus)
    return f"core{'s' * (len(distinct) > 1)} {format_list(distinct)}"


def online() -> set[int]:
    return parse_list(read(f"{CPUS}/online")) or os.sched_getaffinity(0)


def present() -> set[int]:
    return parse_list(read(f"{CPUS}/present")) | online()


def isolated() -> set[int]:
    return parse_list(read(f"{CPUS}/isolated"))


def permitted() -> set[int]:
    """What our cpuset allows. The affinity mask may be narrower, and we may widen it."""
    before = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, online() | before)
        return os.sched_getaffinity(0)
    except OSError:
        return before
    finally:
        if os.sched_getaffinity(0) != before:
            os.sched_setaffinity(0, before)


def usable() -> set[int]:
    """Our affinity mask, and the isolated cores too unless someone has narrowed that mask."""
    ours, allowed = os.sched_getaffinity(0), permitted()
    return allowed if allowed - isolated() <= ours else ours


def with_siblings(cpus: Iterable[int]) -> set[int]:
    """These, and the other hardware threads of their physical cores."""
    found = set(cpus)
    lists = [read(f"{CPUS}/cpu{cpu}/topology/thread_siblings_list") for cpu in found]
    return found.union(*map(parse_list, lists))


def performance_cores() -> set[int]:
    """Those of an Intel hybrid processor, where only they count our events; else none."""
    return parse_list(read("devices/cpu_core/cpus"))


def small_cores() -> set[int]:
    """The efficiency cores of a hybrid processor."""
    if large := performance_cores():
        return online() - large
    capacities = {cpu: read(f"{CPUS}/cpu{cpu}/cpu_capacity") for cpu in online()}
    return {cpu for cpu, text in capacities.items() if text and int(text) < _SMALL_CAPACITY}


def nodes() -> dict[int, set[int]]:
    """The cores of each NUMA node. A kernel without NUMA has none."""
    numbers = sorted(parse_list(read(f"{_NODES}/online")))
    return {node: parse_list(read(f"{_NODES}/node{node}/cpulist")) for node in numbers}


def nodes_with_memory() -> set[int]:
    return parse_list(read(f"{_NODES}/has_memory"))
