"""What else used some cores during a measurement: the hypervisor, and other tasks."""

import os
import resource
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pagelab.host.isolation import topology
from pagelab.host.isolation.settings import Disturbance
from pagelab.host.isolation.topology import name_cores

STAT = Path("/proc/stat")
_TICK = 1 / os.sysconf("SC_CLK_TCK")
# For each core: its busy time is three fields, each rounded to a tick, and sampled by ticks.
_NOISE_SECONDS = 4 * _TICK
_NOTABLE_STEAL, _NOTABLE_LOAD, _NOTABLE_SIBLING_LOAD = 0.02, 0.05, 0.1


@dataclass(frozen=True)
class _Times:
    """Seconds of one core. Interrupts are in none, since they may be the program's own I/O."""

    busy: float
    idle: float
    steal: float


@dataclass(frozen=True)
class _Moment:
    clock: float
    pagelab: float
    children: float
    cores: dict[int, _Times]


def _now() -> _Moment:
    cores = {}
    for line in STAT.read_text().splitlines():
        name, *fields = line.split() or [""]
        if name.startswith("cpu") and name[3:].isdigit():
            user, nice, system, idle, waiting, _, _, steal = (int(it) * _TICK for it in fields[:8])
            cores[int(name[3:])] = _Times(user + nice + system, idle + waiting, steal)
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return _Moment(
        time.monotonic(), time.process_time(), children.ru_utime + children.ru_stime, cores
    )


class Watch:
    def __init__(self, cpus: Iterable[int]) -> None:
        self._cores = set(cpus)
        self._siblings = topology.with_siblings(self._cores) - self._cores
        self._start = self._end = _now()

    def stop(self) -> None:
        self._end = _now()

    def disturbances(self, own_cpu_seconds: float | None = None) -> list[Disturbance]:
        """`own_cpu_seconds` is the program's user and system time on these cores.

        By default it is that of the children that ended in the block. pagelab's is never load.
        """
        if own_cpu_seconds is None:
            own_cpu_seconds = self._end.children - self._start.children
        ours = self._end.pagelab - self._start.pagelab
        (busy, steal), where = self._spent(self._cores), name_cores(self._cores)
        found = []
        if steal > _NOISE_SECONDS + _TICK * len(self._cores) + _NOTABLE_STEAL * (busy + steal):
            found.append(
                Disturbance(
                    "steal",
                    f"the hypervisor withheld {where} for {steal:.2f} s, "
                    f"{steal / (busy + steal):.0%} of the time that there was work",
                    "use a dedicated or bare-metal instance, or repeat the measurement",
                )
            )
        if share := self._notable(busy - own_cpu_seconds - ours, self._cores, _NOTABLE_LOAD):
            found.append(
                Disturbance(
                    "load",
                    f"other tasks took {share:.0%} of the time of {where}",
                    "stop them, or choose idle cores with --cores",
                )
            )
        beside = self._spent(self._siblings)[0] - ours
        if share := self._notable(beside, self._siblings, _NOTABLE_SIBLING_LOAD):
            found.append(
                Disturbance(
                    "sibling load",
                    f"other tasks shared the program's TLBs through SMT, taking {share:.0%} of "
                    f"the time of {name_cores(self._siblings)}",
                    "stop them, move them with `taskset`, or switch SMT off",
                )
            )
        return found

    def _spent(self, cores: set[int]) -> tuple[float, float]:
        """Busy and stolen seconds."""
        period, busy, stolen = self._end.clock - self._start.clock, 0.0, 0.0
        for cpu in cores & self._start.cores.keys() & self._end.cores.keys():
            start, end = self._start.cores[cpu], self._end.cores[cpu]
            # Busy time is sampled by ticks and may overshoot, while idle time is clocked.
            busy += max(min(end.busy - start.busy, period - (end.idle - start.idle)), 0)
            stolen += end.steal - start.steal
        return busy, stolen

    def _notable(self, seconds: float, cores: set[int], least_share: float) -> float | None:
        capacity = (self._end.clock - self._start.clock) * len(cores)
        is_notable = cores and seconds > _NOISE_SECONDS * len(cores) + least_share * capacity
        return seconds / capacity if is_notable else None


@contextmanager
def watching(cpus: Iterable[int]) -> Iterator[Watch]:
    watch = Watch(cpus)
    try:
        yield watch
    finally:
        watch.stop()
