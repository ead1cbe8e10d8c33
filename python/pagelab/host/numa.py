"""The NUMA nodes that a program started from here takes its memory from."""

import ctypes
import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pagelab.errors import PagelabError

NODES = Path("/sys/devices/system/node")
_SELF = Path("/proc/thread-self")  # A memory policy belongs to a thread.
_SET_MEMPOLICY, _GET_MEMPOLICY, _MPOL_BIND = 238, 239, 2  # x86-64; glibc has no wrappers.
_MOST_NODES = 1024


def parse_list(text: str) -> set[int]:
    """Reads the kernel's `0-3,8`."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text)
    return {each for low, high in ranges for each in range(int(low), int(high or low) + 1)}


def _policy() -> tuple[str, set[int]]:
    maps = _SELF / "numa_maps"
    if not maps.exists():
        return "default", set()
    with maps.open(errors="replace") as lines:
        match = re.match(r"\w+ ([^:\n]+):([\d,-]+)", lines.readline())
    is_policy = match and match[1].startswith(("bind", "prefer", "interleave", "weighted"))
    return (match[1], parse_list(match[2])) if match and is_policy else ("default", set())


def in_our_cpuset(nodes: set[int]) -> set[int]:
    status = (_SELF / "status").read_text(errors="replace")
    cpuset = re.search(r"^Mems_allowed_list:(.*)", status, re.MULTILINE)
    return nodes & parse_list(cpuset[1]) if cpuset else nodes


def allowed_nodes() -> list[int]:
    """Those that may supply its pages. A kernel without NUMA has none."""
    if not (NODES / "has_memory").exists():
        return []
    nodes = in_our_cpuset(parse_list((NODES / "has_memory").read_text()))
    mode, named = _policy()
    return sorted(nodes & named if mode.startswith("bind") else nodes)


def home_nodes() -> list[int]:
    """Those that it asks first: by its memory policy, or else beside the CPUs that it may use."""
    allowed, named, cpus = allowed_nodes(), _policy()[1], os.sched_getaffinity(0)
    nodes = [node for node in allowed if node in named] or allowed
    near = [it for it in nodes if cpus & parse_list((NODES / f"node{it}/cpulist").read_text())]
    return nodes if "interleave" in _policy()[0] else near or nodes


@contextmanager
def bound_to(node: int) -> Iterator[None]:
    """Makes this thread, and whatever it starts inside the block, take memory from one node."""
    libc = ctypes.CDLL(None, use_errno=True)

    def call(*arguments: int) -> None:
        if libc.syscall(*map(ctypes.c_long, arguments)) == 0:
            return
        code = ctypes.get_errno()
        remedy = "give the container CAP_SYS_NICE, or " if code == errno.EPERM else ""
        raise PagelabError(
            f"cannot bind memory to node {node}: {os.strerror(code)}; {remedy}leave out --node"
        )

    size = _MOST_NODES // 8
    bits = _MOST_NODES + 1  # The kernel reads one bit fewer than it is told.
    mode, before = ctypes.c_int(), ctypes.create_string_buffer(size)
    wanted = ctypes.create_string_buffer((1 << node).to_bytes(size, "little"))
    call(_GET_MEMPOLICY, ctypes.addressof(mode), ctypes.addressof(before), bits, 0, 0)
    call(_SET_MEMPOLICY, _MPOL_BIND, ctypes.addressof(wanted), bits)
    try:
        yield
    finally:
        call(_SET_MEMPOLICY, mode.value, ctypes.addressof(before), bits)
