"""The NUMA nodes that a program started from here takes its memory from."""

import os
import re
from pathlib import Path

NODES = Path("/sys/devices/system/node")
_SELF = Path("/proc/self")


def _parse_list(text: str) -> set[int]:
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
    return (match[1], _parse_list(match[2])) if match and is_policy else ("default", set())


def allowed_nodes() -> list[int]:
    """Those that may supply its pages. A kernel without NUMA has none."""
    if not (NODES / "has_memory").exists():
        return []
    nodes = _parse_list((NODES / "has_memory").read_text())
    status = (_SELF / "status").read_text(errors="replace")
    if cpuset := re.search(r"^Mems_allowed_list:(.*)", status, re.MULTILINE):
        nodes &= _parse_list(cpuset[1])
    mode, named = _policy()
    return sorted(nodes & named if mode.startswith("bind") else nodes)


def home_nodes() -> list[int]:
    """Those that it asks first: by its memory policy, or else beside the CPUs that it may use."""
    allowed, named, cpus = allowed_nodes(), _policy()[1], os.sched_getaffinity(0)
    nodes = [node for node in allowed if node in named] or allowed
    near = [it for it in nodes if cpus & _parse_list((NODES / f"node{it}/cpulist").read_text())]
    return nodes if "interleave" in _policy()[0] else near or nodes
