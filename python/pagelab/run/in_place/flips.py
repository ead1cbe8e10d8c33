"""Puts regions on huge pages and back, at a pace that the processes can bear."""

import errno
import os
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from pydantic import BaseModel

from pagelab.run.in_place.pagemap import PAGES
from pagelab.run.in_place.survey import Memory, Region, by_space
from pagelab.units import MIB

#: A region that has lost more pages since the survey is no longer what was judged safe.
_MOST_LOST = PAGES // 32
#: No flip starts with less memory left, and that is looked up again after so many regions.
_LEAST_ROOM, _REGIONS_A_LOOK = 32 * MIB, 64
#: Shorter pauses are gathered, since each costs a wake-up.
_SHORTEST_PAUSE = 0.002
#: Processes that use less of a core are idle, which is looked up so often. Our calls then hold up
#: next to nothing, and may take this share of the time.
_IDLE, _LOOK_SECONDS, _IDLE_DUTY = 0.01, 0.05, 0.9


class Stalls(BaseModel):
    """The seconds of our calls, each for one region. A thread waits only if it touches that region
    or changes its mappings meanwhile, so these are measured upper bounds."""

    calls: int = 0
    longest: float = 0.0
    total: float = 0.0


class NoRoom(Exception):
    """The machine or a cgroup has too little memory left for a collapse."""


@dataclass
class Flipper:
    memory: Memory
    #: The share of the time that our calls may take.
    duty: float = 1.0
    #: Is told of the regions that we may have changed, before any of them is.
    on_change: Callable[[Collection[Region]], None] = lambda _: None
    #: Is called between the regions of a flip, and may raise to end it.
    on_pause: Callable[[], None] = lambda: None
    #: Those that were on small pages when we came, and that we may have collapsed since.
    changed: set[Region] = field(default_factory=set)
    #: The processes that we know of. Any other was forked since, and has its parent's huge pages.
    known: set[str] = field(default_factory=set)
    stalls: Stalls = field(default_factory=Stalls)
    #: Why the kernel did not collapse each, at the last try.
    refusals: dict[Region, str] = field(default_factory=dict)
    _owed: float = 0.0
    #: The time of the last look at the processes, their CPU time then, and whether they were idle.
    _look: tuple[float, float, bool] = (0.0, 0.0, False)

    def huge(self, regions: Iterable[Region]) -> set[Region]:
        return {
            Region(key, position)
            for key, positions in by_space(regions).items()
            if (space := self.memory.space(key))
            for position in space.huge(positions)
        }

    def is_intact(self, region: Region) -> bool:
        """Whether the process has neither freed it nor shared it by a fork."""
        space, it = self.memory.space(region.space), self.memory.reachable.get(region)
        return bool(
            space
            and it
            and space.pages(region.position) >= max(1, it.pages - it.zeros - _MOST_LOST)
        )

    def collapse(self, regions: Iterable[Region]) -> None:
        self._follow_forks()
        wanted = list(regions)
        if not self.changed.issuperset(wanted):
            self.changed.update(wanted)
            self.on_change(self.changed)
        huge = self.huge(wanted)
        for number, region in enumerate(it for it in wanted if it not in huge):
            if number % _REGIONS_A_LOOK == 0:
                self._require_room(wanted[number : number + _REGIONS_A_LOOK])
            self.on_pause()
            space = self.memory.space(region.space)
            if not space or not self.is_intact(region):
                continue
            self.refusals.pop(region, None)
            for _ in range(3):
                if (error := self._paced(space.collapse, region.position)) != errno.EAGAIN:
                    break
            if error:
                self.refusals[region] = os.strerror(error)

    def split(self, keep: Collection[Region] = (), patience: float = 0.1) -> set[Region]:
        """Splits what we have changed, and returns what is still huge after so many seconds."""
        self._follow_forks()
        left = self.huge(self.changed.difference(keep))
        deadline, pause = time.monotonic() + patience, 0.005
        while True:
            for region in sorted(left):
                if space := self.memory.space(region.space):
                    self._paced(space.split, region.position)
            # A child that shares the page, or a backend that maps it, may be about to end.
            if not (left := self.huge(left)) or time.monotonic() > deadline:
                return left
            time.sleep(pause := min(2 * pause, 0.25))

    def _require_room(self, upcoming: Iterable[Region]) -> None:
        found = filter(None, map(self.memory.reachable.get, upcoming))
        holes = sum(1 - it.pages / PAGES for it in found) * 2 * MIB
        if self.memory.room() < _LEAST_ROOM + 2 * holes:
            raise NoRoom

    def _follow_forks(self) -> None:
        members = self.memory.tree.members()
        keys = {it.pid: it.key for it in members}
        for child in (it for it in members if it.key not in self.known):
            self.known.add(child.key)
            inherited = [it.position for it in self.changed if it.space == keys.get(child.parent)]
            self.changed.update(Region(child.key, position) for position in inherited)
        self.memory.find_shared()

    def _paced(self, call: Callable[[int], int | None], position: int) -> int | None:
        started = time.perf_counter()
        result = call(position)
        seconds, stalls = time.perf_counter() - started, self.stalls
        stalls.calls, stalls.total = stalls.calls + 1, stalls.total + seconds
        stalls.longest = max(stalls.longest, seconds)
        self._owed += seconds * (1 / max(self.duty, _IDLE_DUTY * self._is_idle()) - 1)
        if self._owed > _SHORTEST_PAUSE:
            time.sleep(self._owed)
            self._owed = 0.0
        return result

    def _is_idle(self) -> bool:
        then, used_then, is_idle = self._look
        if self.duty < _IDLE_DUTY and (now := time.monotonic()) > then + _LOOK_SECONDS:
            used = sum(self.memory.tree.usage()[:2])
            is_idle = now < then + 4 * _LOOK_SECONDS and used - used_then < _IDLE * (now - then)
            self._look = now, used, is_idle
        return is_idle
