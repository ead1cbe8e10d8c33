"""A memory cgroup of one's own, on either version of cgroups."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def memory_cgroup(limit: int) -> Iterator[Callable[[], object]]:
    """Lies inside our own, and has no swap. Yields a function with which a process enters it."""
    memberships = dict(re.findall(r"\d+:([^:]*):(.*)", Path("/proc/self/cgroup").read_text()))
    is_v1 = "memory" in memberships
    own = f"memory{memberships['memory']}" if is_v1 else f".{memberships['']}"
    group = Path("/sys/fs/cgroup", own, f"pagelab-test-{os.getpid()}")
    group.mkdir()
    try:
        (group / ("memory.limit_in_bytes" if is_v1 else "memory.max")).write_text(str(limit))
        with suppress(OSError):
            (group / ("memory.swappiness" if is_v1 else "memory.swap.max")).write_text("0")
        yield lambda: (group / "cgroup.procs").write_text("0")
    finally:
        with suppress(OSError):
            group.rmdir()
