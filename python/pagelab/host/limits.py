"""Limits on memory, each named with its remedy."""

import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pagelab.units import GIB, KIB, MIB, describe_size

_SELF = Path("/proc/self")
#: cgroup v1 writes "no limit" as a number near 2**63.
_UNLIMITED = 1 << 62


def _cgroups(controller: str, pid: int | None = None) -> Iterator[Path]:
    """A process's cgroup, or ours, and its ancestors, wherever this controller may be."""
    with suppress(OSError):
        process = Path(f"/proc/{pid}") if pid else _SELF
        memberships = re.findall(r"\d+:([^:]*):(.*)", (process / "cgroup").read_text())
        mounts = (_SELF / "mountinfo").read_text(errors="replace")
        pattern = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)"
        for root, point, kind, options in re.findall(pattern, mounts, re.MULTILINE):
            wanted = controller if kind == "cgroup" else ""
            for names, path in memberships:
                is_mounted = not wanted or wanted in options.split(",")
                if is_mounted and wanted in names.split(",") and Path(path).is_relative_to(root):
                    inside = Path(path).relative_to(root)
                    yield from (Path(point) / each for each in (inside, *inside.parents))


def _number(file: Path) -> int | None:
    with suppress(OSError, ValueError):
        if (value := int(file.read_text())) < _UNLIMITED:
            return value
    return None


def _tightest(controller: str, *names: tuple[str, str | None]) -> tuple[int, Path] | None:
    """The least room under any limit, and that limit's file. A name is a limit's and a usage's."""
    rooms = [
        (limit - ((usage and _number(group / usage)) or 0), group / name)
        for group in _cgroups(controller)
        for name, usage in names
        if (limit := _number(group / name)) is not None
    ]
    return min(rooms, default=None)


def hugetlb_room(page_size: int) -> tuple[int, Path] | None:
    """The pages that our cgroup may still take, if it is limited, and the file that says so."""
    prefix = f"hugetlb.{'1GB' if page_size == GIB else f'{page_size // MIB}MB'}"
    names = [
        (f"{prefix}{kind}.{limit}", f"{prefix}{kind}.{usage}")
        for kind in ("", ".rsvd")
        for limit, usage in (("max", "current"), ("limit_in_bytes", "usage_in_bytes"))
    ]
    found = _tightest("hugetlb", *names)
    return None if found is None else (max(0, found[0]) // page_size, found[1])


def out_of_memory_kills() -> int:
    """How many processes of our cgroup the kernel has killed for want of memory."""
    for group in _cgroups("memory"):
        for name in ("memory.events", "memory.oom_control"):
            with suppress(OSError):
                if match := re.search(r"^oom_kill (\d+)", (group / name).read_text(), re.M):
                    return int(match[1])
    return 0


def available_memory(pid: int | None = None) -> int:
    """What a process, or a new one, could take: the machine's, or less under a cgroup's limit."""
    rooms = [memory_figure("MemAvailable")]
    for group in _cgroups("memory", pid):
        limits = (_number(group / f"memory.{it}") for it in ("max", "high", "limit_in_bytes"))
        if limit := min(filter(None, limits), default=0):
            with suppress(OSError):
                # Its usage would count cached files, which make way.
                pattern = r"^(?:anon|shmem|total_rss|total_shmem) (\d+)"
                held = re.findall(pattern, (group / "memory.stat").read_text(), re.MULTILINE)
                limit -= sum(map(int, held))
            rooms.append(max(0, limit))
    return min(rooms)


def describe_memory_limit() -> str:
    found = _tightest("memory", ("memory.max", None), ("memory.limit_in_bytes", None))
    if found is None:
        return "the machine ran out of memory"
    return f"the cgroup limit of {describe_size(found[0])} in {found[1]} is in the way; raise it"


def describe_mapping_limits(address_space: int, data: int) -> list[str]:
    """Those that can make the kernel refuse a mapping to a process with these resource limits."""
    limits = [
        f"`ulimit {flag}` of {describe_size(value)}"
        for flag, value in (("-v", address_space), ("-d", data))
        if value != resource.RLIM_INFINITY % (1 << 64)
    ]
    if _number(Path("/proc/sys/vm/overcommit_memory")) == 2:
        limit = describe_size(memory_figure("CommitLimit"))
        limits.append(f"strict overcommit (vm.overcommit_memory = 2) at {limit}")
    return limits


def memory_figure(name: str) -> int:
    """A line of /proc/meminfo, in bytes."""
    match = re.search(rf"^{name}: +(\d+) kB", Path("/proc/meminfo").read_text(), re.MULTILINE)
    return int(match[1]) * KIB if match else 0
