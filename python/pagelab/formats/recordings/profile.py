"""Samples as every source yields them, and the choice of those that are TLB misses."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from pagelab.errors import PagelabError
from pagelab.formats.recordings.recording import KERNEL, UNKNOWN, Function, Recording
from pagelab.layouts.layout import PAGE_2M, PAGE_4K
from pagelab.text import list_some

RECORD_COMMAND = (
    "`perf record -d -c 2003 -e mem_inst_retired.stlb_miss_loads:pp,"
    "mem_inst_retired.stlb_miss_stores:pp`, or on AMD `perf mem record`"
)
_KERNEL_HALF = 1 << 63
# A data source's `mem_dtlb` field.
_TLB_SHIFT, _TLB_MASK = 26, 0x7F
_HIT, _MISS, _L1, _L2, _WALKER = 0x02, 0x04, 0x08, 0x10, 0x20

#: perf repeats an Arm SPE sample under each event that it fits, of which `tlb-miss` is one.
_RETIRED_MISS = re.compile(
    r"stlb.miss|\br0*1[12]d0\b|event=0xd0,umask=0x1[12]\b|^tlb-miss\b", re.IGNORECASE
)
_WALK = re.compile(
    r"walk_completed|miss_causes_a_walk|\b[di]tlb_walk\b|\b[di]tlb-(load|store)-misses"
    r"|tlb_miss\.\w*l2_miss",
    re.IGNORECASE,
)
_SLOW_LOADS = re.compile(r"ldlat|load_latency|mem-loads", re.IGNORECASE)


@dataclass
class Group:
    """The samples of one event whose data sources say the same of the TLB."""

    samples: int = 0
    functions: Counter[Function] = field(default_factory=Counter)
    regions: Counter[int] = field(default_factory=Counter)


@dataclass
class Profile:
    #: By event, which is empty if unknown, and `mem_dtlb`.
    groups: dict[tuple[str, int], Group] = field(default_factory=dict)
    #: With those that got no sample.
    events: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    @classmethod
    def from_native(cls, text: str) -> Self:
        native = json.loads(text)
        profile = cls(events=native["events"])
        for part in native["groups"]:
            group = profile.groups.setdefault((part["event"], part["tlb"]), Group())
            group.samples += part["samples"]
            group.functions.update({(name, module): it for name, module, it in part["functions"]})
            group.regions.update(dict(part["regions"]))
        profile.note_losses(native["lost"])
        if native["throttled"]:
            profile.caveats.append(
                "The kernel throttled the sampling, so busy phases count too little; raise "
                "kernel.perf_event_max_sample_rate, or record with a longer period."
            )
        for reason in sorted(set(native["unnamed"].values())):
            modules = [module for module, its in native["unnamed"].items() if its == reason]
            profile.caveats.append(f"Functions of {_some(modules)} have no names: {reason}.")
        return profile

    def note_losses(self, lost: int) -> None:
        if lost:
            kept = sum(group.samples for group in self.groups.values())
            self.caveats.append(
                f"The kernel lost {lost:,} or more records and delivered {kept:,} samples, so busy "
                "phases count too little; leave a core free, or record with a longer period."
            )

    def add(
        self, event: str, data_source: int, period: int, ip: int, address: int, function: Function
    ) -> None:
        group = self.groups.setdefault((event, data_source >> _TLB_SHIFT & _TLB_MASK), Group())
        group.samples += 1
        group.functions[(function[0], KERNEL) if ip >= _KERNEL_HALF else function] += period
        if ip < _KERNEL_HALF and PAGE_4K <= address < _KERNEL_HALF:
            group.regions[address - address % PAGE_2M] += period

    def misses(self, name: str) -> Recording:
        """Picks one kind of evidence, so that no miss counts twice; `name` is for messages."""
        if not self.groups:
            raise PagelabError(f"{name} holds no samples; record a longer run: {RECORD_COMMAND}")
        sampled = {event for event, _ in self.groups}
        telling = {event for event, tlb in self.groups if tlb & (_HIT | _MISS)}
        caveats = []
        if events := set(filter(_RETIRED_MISS.search, sampled)):
            chosen = [key for key in self.groups if key[0] in events]
        elif events := telling:
            chosen = [(event, tlb) for event, tlb in self.groups if _is_walk(tlb)]
            if any(map(_SLOW_LOADS.search, events)):
                caveats.append(
                    f"{name} samples only loads that were slow, so it may rank misses otherwise "
                    f"than {RECORD_COMMAND}."
                )
        elif events := set(filter(_WALK.search, sampled)):
            chosen = [key for key in self.groups if key[0] in events]
            caveats.append(skid_caveat(events))
            for key in chosen:  # Whatever address such a sample holds is not the miss's.
                self.groups[key].regions.clear()
        elif sampled == {""} and any(group.regions for group in self.groups.values()):
            events, chosen = sampled, list(self.groups)
            caveats.append(
                f"{name} names no event and says nothing of the TLB, so every sample is taken for "
                "a miss; that is right only if an STLB-miss event was recorded."
            )
        elif events := {it for it in sampled if "ibs_op" in it or _SLOW_LOADS.search(it)}:
            raise PagelabError(
                f"{name} samples {_some(events)} without the data sources that tell misses from "
                "hits; record with `perf mem record`, and give `perf script` `-F +addr,+data_src`"
            )
        else:
            raise PagelabError(
                f"{name} samples {_some(it or 'an unnamed event' for it in sampled)}, which says "
                f"nothing of TLB misses; record with {RECORD_COMMAND}"
            )
        if others := sampled - events:
            caveats.append(f"The samples of {_some(others)} are left out.")
        no_address = (
            f"the misses in {name} have no data addresses; record on Haswell or later with "
            f"{RECORD_COMMAND}, and give `perf script` the option `-F +addr`"
        )
        return self.recording([self.groups[key] for key in chosen], events, no_address, caveats)

    def recording(
        self, groups: list[Group], events: Iterable[str], no_address: str, caveats: list[str]
    ) -> Recording:
        functions = sum((group.functions for group in groups), Counter[Function]())
        regions = sum((group.regions for group in groups), Counter[int]())
        has_user_misses = any(module != KERNEL for _, module in functions)
        reason = no_address if has_user_misses else "no miss in user mode was sampled; run longer"
        if set(functions) - {(UNKNOWN, KERNEL)} == {(UNKNOWN, UNKNOWN)}:
            functions.clear()
            caveats = [*caveats, "The samples name no code, so no functions are ranked."]
        return Recording(
            samples=sum(group.samples for group in groups),
            events=sorted(filter(None, events)),
            by_function=functions,
            by_address=regions,
            why_no_regions=None if regions else reason,
            caveats=caveats + self.caveats,
        )


def skid_caveat(events: Iterable[str]) -> str:
    return (
        f"Samples of {_some(events)} are not precise: a miss may be charged to code that ran "
        "shortly after it."
    )


def _is_walk(tlb: int) -> bool:
    return bool(tlb & _MISS) and tlb & (_L1 | _L2 | _WALKER) != _L1


def _some(names: Iterable[str]) -> str:
    return list_some(sorted(names), 3)
