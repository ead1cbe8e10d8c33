"""The memory of a process tree over time, from /proc."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from pagelab.run.processes import children_of, glance_under
from pagelab.threads import in_background
from pagelab.units import KIB

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25
#: A look holds up a process's mapping calls, so it is followed by a pause this many times as long.
_PAUSE_PER_LOOK = 30
_REFERENCE_PERIOD = 0.25
_MOST_SAMPLES = 400


class MemorySample(BaseModel):
    """Measured bytes. A page that several of the processes share counts once."""

    #: Seconds from the start.
    time: float
    resident: int
    anonymous: int
    #: The anonymous bytes on THP or hugetlb pages. None if we may not see a process's mappings.
    huge: int | None
    #: At least this much was used since the last sample that has a value; hugetlb is left out.
    referenced: int | None = None
    page_tables: int | None = None


class Footprint(BaseModel):
    samples: list[MemorySample] = []

    @property
    def peak(self) -> MemorySample | None:
        return max(reversed(self.samples), key=lambda it: it.resident, default=None)


def _sizes(path: Path) -> dict[str, int]:
    found = re.findall(rb"^(\w+):\s+(\d+) kB$", path.read_bytes(), re.MULTILINE)
    return {name.decode(): int(size) * KIB for name, size in found}


def _read_process(pid: int) -> dict[str, int]:
    """`smaps_rollup`, or the part of it that `status` shows to anyone. Empty once it has ended."""
    # A process whose first thread has ended shows its memory only through the others.
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                if "VmRSS" not in (status := _sizes(task / "status")):
                    continue
                with suppress(PermissionError):
                    return status | _sizes(task / "smaps_rollup")
                hugetlb = status.get("HugetlbPages", 0)
                rss, anonymous = status["VmRSS"], status["RssAnon"]
                return {"Rss": rss, "Anonymous": anonymous, "Private_Hugetlb": hugetlb}
    return {}


def look_at(pids: list[int], at: float = 0.0) -> MemorySample | None:
    processes = [sizes for pid in pids if (sizes := _read_process(pid)).get("Rss")]
    if not processes:
        return None
    anonymous = huge = referenced = files = 0.0
    for it in processes:
        own = it.get("Pss_Anon", it["Anonymous"])
        hugetlb = it["Private_Hugetlb"]
        proportional = it.get("Pss", it["Rss"])
        anonymous += own + hugetlb
        huge += it.get("AnonHugePages", 0) * own / max(1, it["Anonymous"]) + hugetlb
        files += proportional - own
        referenced += it.get("Referenced", 0) * proportional / it["Rss"]
    shared_hugetlb = max(it.get("Shared_Hugetlb", 0) for it in processes)
    # Proportional sizes leave out the part of a file that processes outside the tree also map.
    files = max(files, *(it["Rss"] - it["Anonymous"] for it in processes))
    referenced = max(referenced, *(it.get("Referenced", 0) for it in processes))
    is_whole = all("Referenced" in it for it in processes)
    return MemorySample(
        time=at,
        resident=round(anonymous + shared_hugetlb + files),
        anonymous=round(anonymous + shared_hugetlb),
        huge=round(huge + shared_hugetlb) if is_whole else None,
        referenced=round(referenced) if is_whole else None,
        page_tables=sum(it["VmPTE"] for it in processes) if is_whole else None,
    )


def _forget_references(pids: list[int]) -> bool:
    for pid in pids:
        try:
            Path(f"/proc/{pid}/clear_refs").write_text("1")
        except PermissionError:
            return False
        except OSError:
            continue  # It has ended.
    return True


def _follow(
    find: Callable[[], list[int]], footprint: Footprint, stop: threading.Event, is_ours: bool
) -> None:
    started = period_began = time.perf_counter()
    pause, is_fresh = _SHORTEST_PAUSE, is_ours
    while not stop.wait(pause):
        now, busy_before, pids = time.perf_counter(), time.thread_time(), find()
        if sample := look_at(pids, now - started):
            closes_period = is_ours and now - period_began >= _REFERENCE_PERIOD
            if not (closes_period and is_fresh):
                sample.referenced = None
            if closes_period:
                is_fresh, period_began = _forget_references(pids), time.perf_counter()
            footprint.samples.append(sample)
        wanted = min(max((now - started) / 30, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        # Our own child is sampled in a run that is not timed.
        patience = _PAUSE_PER_LOOK / (10 if is_ours else 1)
        pause = max(wanted, patience * (time.thread_time() - busy_before))
    step = -(-len(footprint.samples) // _MOST_SAMPLES)
    peak = footprint.peak
    footprint.samples = [
        it for index, it in enumerate(footprint.samples) if index % step == 0 or it is peak
    ]


@contextmanager
def _following(find: Callable[[], list[int]], is_ours: bool) -> Iterator[Footprint]:
    footprint = Footprint()
    with in_background(lambda stop: _follow(find, footprint, stop, is_ours)):
        yield footprint


@contextmanager
def footprint_of_children() -> Iterator[Footprint]:
    """Follows the processes that start inside the block. It clears their referenced bits."""
    earlier = set(children_of(os.getpid()))

    def find() -> list[int]:
        started = set(children_of(os.getpid())) - earlier
        return [pid for child in started for pid in glance_under(child)]

    with _following(find, is_ours=True) as footprint:
        yield footprint


@contextmanager
def footprint_of_process(pid: int) -> Iterator[Footprint]:
    """Follows a running process and its descendants, and only reads."""
    with _following(lambda: glance_under(pid), is_ours=False) as footprint:
        yield footprint
