"""Choosing the events for the quantities that are wanted, on the machine that we have."""

import os
import re
from collections.abc import Iterable
from functools import cached_property

from pagelab.errors import PagelabError
from pagelab.host.cpu import Cpu
from pagelab.host.events import QUANTITIES, Events, Terms
from pagelab.host.machine import this_processor
from pagelab.run.counters import access
from pagelab.run.counters.encoding import Event, encode, events_here, split_mode, why_no_events
from pagelab.run.counters.passes import divide
from pagelab.run.counters.plan import CounterPlan

#: Counted in every pass that has room, to show whether the runs were alike.
_RIDERS = ("cycles", "instructions", "faults")
#: Commas part events, except between the slashes of perf's `pmu/a=1,b=2/`.
_LISTED_EVENT = re.compile(r"(?:/[^/]*/|[^,\s])+")


def plan_counters(
    cpu: Cpu | None, quantities: Iterable[str], extra: Iterable[str] = ()
) -> CounterPlan:
    """Plans the runs that count `quantities`, and `extra` events by name or in lists."""
    pmu = _Pmu(cpu)
    wanted = list(dict.fromkeys(quantities))
    missing = {each: reason for each in wanted if (reason := pmu.why_missing(each))}
    countable = [each for each in wanted if each not in missing]
    bundles: list[list[Event]] = []
    riders: list[Event] = []
    sums: dict[str, Terms] = {}
    for label in countable:
        quantity, mode = split_mode(label)
        terms = pmu.events.terms(quantity) or {}
        sums[label] = {}
        # A total beside one of its parts is the sum of both parts, which saves a counter.
        has_part = any(quantity + part in countable for part in (":u", ":k"))
        for part in (":u", ":k") if has_part and not mode else (mode,):
            events = [pmu.event(name, part) for name in terms]
            sums[label] |= {event.label: terms[event.name] for event in events}
            # Noise between runs would swamp a difference.
            bundles += [events] if min(terms.values()) < 0 else [[event] for event in events]
            riders += events if quantity in _RIDERS else []

    unsupported = []
    for label in _LISTED_EVENT.findall(",".join(extra)):
        event = pmu.event(*split_mode(label))
        reason = pmu.why_not(event)
        has_user_part = not event.mode and not event.encoding.is_kernels_own
        if reason and reason == pmu.no_kernel and has_user_part:
            missing[label] = reason
            event = pmu.event(event.name, ":u")
        if reason := pmu.why_not(event):
            missing[label] = reason
            unsupported.append(label)
        else:
            bundles.append([event])
    filterable = {it.name for bundle in bundles for it in bundle if not it.encoding.is_software}
    return CounterPlan(
        passes=divide(pmu.events, bundles, riders),
        missing={label: why for label, why in missing.items() if label not in sums},
        sums=sums,
        unsupported=tuple(unsupported),
        filterable=frozenset(filterable if this_processor().hypervisor else ()),
        performance_cores=access.performance_cores(),
    )


def why_no_pmu(cpu: Cpu | None = None, cores: Iterable[int] | None = None) -> str | None:
    """Why L2 TLB hits and walks cannot be counted here, even in user mode, and the remedy.

    The program may run on `cores`, or else wherever we may.
    """
    pmu = _Pmu(cpu)
    return (
        pmu.why_missing("walks:u")
        or pmu.why_missing("l2_hits:u")
        or access.why_not_on(os.sched_getaffinity(0) if cores is None else cores)
    )


class _Pmu:
    def __init__(self, cpu: Cpu | None) -> None:
        found = events_here(cpu)
        self._no_events = None if found else why_no_events(cpu)
        self.events = found or Events()
        self._no_counters = access.why_no_counters()
        self.no_kernel = access.why_no_kernel_counts()

    def event(self, name: str, mode: str) -> Event:
        return Event(name, encode(name, self.events), mode)

    def why_missing(self, label: str) -> str | None:
        quantity, mode = split_mode(label)
        if quantity not in QUANTITIES:
            raise PagelabError(f"{label!r} is none of the quantities {', '.join(QUANTITIES)}")
        terms = self.events.terms(quantity)
        if terms is None:
            return self._why_no_event(quantity)
        reason = next(filter(None, (self.why_not(self.event(it, mode)) for it in terms)), None)
        return reason or (self._no_walks if "walk" in quantity or "hits" in quantity else None)

    def why_not(self, event: Event) -> str | None:
        if self._no_counters:
            return self._no_counters
        if not event.encoding.is_software and self._no_hardware:
            return self._no_hardware
        if event.encoding.is_clock:
            if event.mode:
                return f"{event.name} does not tell user from kernel; leave out {event.mode}"
        elif event.mode != ":u" and self.no_kernel:
            return self.no_kernel
        return access.why_unsupported(event)

    def _why_no_event(self, quantity: str) -> str:
        if self._no_events:
            return self._no_counters or self._no_hardware or self._no_events
        if quantity.endswith("walk_cycles"):
            return "this CPU has no event for the cycles of walks; the simulator estimates them"
        side, _, both = quantity.partition("_")
        if side in ("load", "store") and self.events.terms(both):
            return f"this CPU does not count loads and stores apart; {both} has both"
        return f"this CPU has no event for {quantity}"

    @cached_property
    def _no_hardware(self) -> str | None:
        return access.why_no_hardware()

    @cached_property
    def _no_walks(self) -> str | None:
        """A hypervisor may count instructions, and yet zeros for what is particular to a model."""
        events = [self.event(name, ":u") for name in self.events.terms("walks") or ()]
        hardware = [it for it in events if not it.encoding.is_software and not self.why_not(it)]
        if not hardware or any(access.rehearse([event])[event][0] for event in hardware):
            return None
        return (
            "the TLB events count nothing here, as under a hypervisor that filters them; "
            "use bare metal"
        )
