"""How much each region of a running process is used, without hardware counters.

The kernel shows only how many of a process's pages have been used in all. So a group's marks are
cleared, the process runs for a moment, and we then read each page: the total grows by those pages
that the process left alone.
"""

import math
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from pagelab.layouts.layout import PAGE_2M
from pagelab.run.in_place.held import MADV_COLD, Held
from pagelab.run.in_place.pagemap import PAGE, Entries
from pagelab.run.in_place.spaces import spans_of
from pagelab.run.in_place.survey import Memory, Region, by_space
from pagelab.units import KIB

#: The process's CPU time for which a group is watched, and the longest wait for that.
_EXPOSURE, _LONGEST_WAIT = 0.02, 0.1
_FIRST_GROUPS, _PARTS = 32, 4
#: About what the kernel takes to count the used pages, twice.
_SECONDS_A_REGION = 30e-6
#: A group that is used less, or more, is alike throughout.
IDLE, _SATURATED = 0.02, 0.97

#: For each region, the share of its pages that 20 ms of the process's work uses.
Heat = dict[Region, float]


def measure_heat(memory: Memory, deadline: float, is_over: Callable[[], bool] = bool) -> Heat:
    """Shared and locked memory are left out. The deadline limits only how fine the result is."""
    regions = [region for region, it in memory.reachable.items() if not it.is_one_way]
    look_seconds = _EXPOSURE + len(regions) * _SECONDS_A_REGION
    count = min(_FIRST_GROUPS, max(_PARTS, (deadline - time.monotonic()) / 2 / look_seconds))
    size = max(1, math.ceil(len(regions) / count))
    heat: Heat = {}

    def look(key: str, positions: Sequence[int], size: int) -> list[tuple[float, str, list[int]]]:
        found = []
        for first in range(0, len(positions), size):
            part, process = list(positions[first : first + size]), memory.tree.get(key)
            if process and not is_over():
                with suppress(OSError):
                    found.append((share := _share_used(process, part), key, part))
                    heat.update((Region(key, it), share) for it in part)
        return found

    groups = [it for key, own in by_space(regions).items() for it in look(key, own, size)]
    while groups and time.monotonic() < deadline:
        groups.sort()
        share, key, positions = groups.pop()
        if len(positions) > 1 and IDLE / _PARTS < share < _SATURATED:
            parts = look(key, positions, math.ceil(len(positions) / _PARTS))
            if parts and max(parts)[0] - min(parts)[0] > share / 4:
                groups += parts
    return heat


def _share_used(process: Held, positions: Sequence[int]) -> float:
    with process.open("pagemap") as pagemap:
        pages = [
            (position + page * PAGE, 1)
            for position in positions
            for page in np.flatnonzero(Entries(pagemap, position).own).tolist()
        ]
    for start, end in spans_of(positions):
        # Whole regions, so that no huge page is split, and one a call, so that none stalls long.
        for address in range(start, end, PAGE_2M):
            process.advise(address, PAGE_2M, MADV_COLD)
    began, limit = process.cpu_time(), time.monotonic() + _LONGEST_WAIT
    while process.cpu_time() < began + _EXPOSURE and time.monotonic() < limit:
        time.sleep(0.002)
    before, scratch = _referenced(process), np.empty(len(pages), np.uint8)
    if process.copy_out(pages, scratch.ctypes.data) or not pages:
        raise OSError
    return min(1.0, max(0.0, 1 - (_referenced(process) - before) / (len(pages) * PAGE)))


def _referenced(process: Held) -> int:
    found = re.search(rb"^Referenced: +(\d+) kB", process.read("smaps_rollup"), re.MULTILINE)
    return int(found[1]) * KIB if found else 0


def hottest_first(regions: Sequence[Region], heat: Heat) -> list[Region]:
    """What could not be measured comes after all that is in use, and before what is idle."""
    return sorted(regions, key=lambda it: -heat.get(it, IDLE))
