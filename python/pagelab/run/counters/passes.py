"""Dividing events between runs, so that none has to share a counter."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pagelab.host.events import Events
from pagelab.host.isolation import topology
from pagelab.host.machine import kernel_setting
from pagelab.run.counters.access import rehearse
from pagelab.run.counters.encoding import Event, encode

_LOW_COUNTERS = 4


@dataclass(frozen=True)
class Pass:
    """What one run counts."""

    events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class Budget:
    """The counters of one hardware thread."""

    cpu: Events
    general: int
    #: The NMI watchdog counts cycles all the time.
    watchdog: bool

    def needed(self, events: Iterable[Event]) -> list[Event]:
        """Those that take a general counter."""
        # A CPU file that puts a software event in a hardware event's place gets it treated as one.
        stand_ins = {name for each in self.cpu.quantities for name in self.cpu.terms(each) or ()}
        takers = [it for it in events if not it.encoding.is_software or it.name in stand_ins]
        if self.watchdog:
            takers.insert(0, Event("cycles", encode("cycles")))
        for name in self.cpu.fixed:
            if first := next((event for event in takers if event.name == name), None):
                takers.remove(first)
        return takers

    def holds(self, events: Iterable[Event]) -> bool:
        takers = self.needed(events)
        return len(takers) <= self.general and sum(map(self.confines, takers)) <= _LOW_COUNTERS

    def confines(self, event: Event) -> bool:
        return any(fnmatchcase(event.name.lower(), pattern) for pattern in self.cpu.confined)


def divide(cpu: Events, bundles: Sequence[Sequence[Event]], riders: Sequence[Event]) -> list[Pass]:
    """Passes that have held their counters in a rehearsal, if any can.

    A hypervisor, an erratum or another profiler may leave fewer counters than the CPU has.
    """
    without_smt = topology.read(f"{topology.CPUS}/smt/active") == "0"
    most = (without_smt and cpu.counters_without_smt) or cpu.counters
    watchdog = kernel_setting("nmi_watchdog") == 1
    for general in range(most, 0, -1):
        passes = pack(Budget(cpu, general, watchdog), bundles, riders)
        times = (each for a_pass in passes for each in rehearse(a_pass.events).values())
        if all(running == enabled for _, enabled, running in times):
            break
    return passes


def pack(budget: Budget, bundles: Sequence[Sequence[Event]], riders: Sequence[Event]) -> list[Pass]:
    """A bundle stays in one pass. `riders` are counted again wherever a counter is left."""
    passes: list[list[Event]] = [[]]
    # The hardest to place go first.
    for bundle in sorted(bundles, key=lambda it: (-len(it), not any(map(budget.confines, it)))):
        if any(set(bundle) <= set(events) for events in passes):
            continue
        roomy = (events for events in passes if not events or budget.holds({*events, *bundle}))
        chosen = next(roomy, None)
        if chosen is None:
            passes.append(chosen := [])
        chosen += [event for event in bundle if event not in chosen]
    for events in passes:
        for rider in riders:
            if rider not in events and budget.holds([*events, rider]):
                events.append(rider)
    return [Pass(tuple(events)) for events in passes]
