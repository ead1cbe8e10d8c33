"""From an event's name to what the kernel wants."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.formats.perf_stat.names import parse_name
from pagelab.host.cpu import Cpu, describes, matching_preset
from pagelab.host.events import Events
from pagelab.host.isolation import topology
from pagelab.host.machine import this_processor
from pagelab.run.counters import libpfm

_HARDWARE, _SOFTWARE, _TRACEPOINT, _CACHE, _RAW = range(5)
# Each in the order of the kernel's numbers, with perf's other spellings.
_HARDWARE_NAMES = (
    "cycles cpu-cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches branch-instructions",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend idle-cycles-frontend",
    "stalled-cycles-backend idle-cycles-backend",
    "ref-cycles",
)
_SOFTWARE_NAMES = (
    "cpu-clock",
    "task-clock",
    "page-faults faults",
    "context-switches cs",
    "cpu-migrations migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
)
_COUNTED_PMUS = ("", "cpu", "cpu_core", "default_core", "software")
_CACHES = ("l1-dcache", "l1-icache", "llc", "dtlb", "itlb", "branch", "node")
_ACCESSES = (
    "loads load-misses",
    "stores store-misses",
    "prefetches prefetch-misses",
)


class Encoding(NamedTuple):
    type: int
    config: int
    config1: int = 0
    config2: int = 0

    @property
    def is_software(self) -> bool:
        return self.type in (_SOFTWARE, _TRACEPOINT)

    @property
    def is_kernels_own(self) -> bool:
        """Counted in user mode alone, such an event would read 0 however often it happened."""
        return self.type == _TRACEPOINT or self in (_GENERIC["cs"], _GENERIC["migrations"])

    @property
    def is_clock(self) -> bool:
        """Clocks count nanoseconds, in the kernel and outside it, whichever is asked for."""
        return self in (_GENERIC["cpu-clock"], _GENERIC["task-clock"])


_GENERIC = {
    name: Encoding(kind, config)
    for kind, table in ((_HARDWARE, _HARDWARE_NAMES), (_SOFTWARE, _SOFTWARE_NAMES))
    for config, names in enumerate(table)
    for name in names.split()
} | {
    f"{cache}-{name}": Encoding(_CACHE, number | access << 8 | missed << 16)
    for number, cache in enumerate(_CACHES)
    for access, names in enumerate(_ACCESSES)
    for missed, name in enumerate(names.split())
}


@dataclass(frozen=True)
class Event:
    name: str
    encoding: Encoding
    #: `:u`, `:k`, or empty for both.
    mode: str = ""

    @property
    def label(self) -> str:
        return self.name + self.mode

    def open(self, thread: int | None = None) -> _native.EventCounter:
        """A counter for a thread, where 0 is this one; else for the programs that it starts."""
        pmu, *config = self.encoding
        kernel = self.mode != ":u" and not self.encoding.is_clock
        return _native.EventCounter(pmu, config, self.mode != ":k", kernel, thread)


def encode(name: str, events: Events | None = None) -> Encoding:
    """Looks among a CPU's codes, then perf's generic and raw names, and last in libpfm4."""
    parsed = parse_name(name)
    if parsed.pmu in _COUNTED_PMUS and not parsed.mode:
        codes = {parse_name(it).event: code for it, code in (events or Events()).codes.items()}
        code = codes.get(parsed.event, parsed.code)
        if code is not None and code < 1 << 64:
            return Encoding(_RAW, code)
        if generic := _GENERIC.get(parsed.event.replace("_", "-")):
            return generic
    if "/" not in name:
        return Encoding(*libpfm.encode(name))
    if parsed.pmu in _COUNTED_PMUS and not parsed.mode:
        with suppress(PagelabError):
            return Encoding(*libpfm.encode(parsed.event))
    raise PagelabError(
        f"cannot count {name!r}; between the slashes of cpu/.../, give an event's name, or the "
        "terms event, umask, cmask, inv and edge"
    )


def split_mode(label: str) -> tuple[str, str]:
    """Takes off perf's modifiers. Those for precision bear only on sampling."""
    name, modifiers = re.findall(r"(?s)^(.*?)(?:(?::|(?<=/))([ukpP]+))?$", label)[0]
    levels = set(modifiers) & set("uk")
    return name, f":{levels.pop()}" if len(levels) == 1 else ""


def events_here(cpu: Cpu | None = None) -> Events | None:
    """The events of `cpu` if it describes this processor, else those of the preset that does."""
    described = _description(cpu)
    return described.events if described and not _hides_kinds_of_core(described) else None


def why_no_events(cpu: Cpu | None = None) -> str:
    """Where `events_here` gives none."""
    processor, described = this_processor(), _description(cpu)
    if described and _hides_kinds_of_core(described):
        remedy = "bare metal" if processor.hypervisor else "a kernel that is newer than the CPU"
        return (
            "this processor may have efficiency cores, whose TLB events differ, and the kernel "
            f"cannot tell them from the others; use {remedy}"
        )
    return (
        f"no preset has the events of this CPU ({processor.vendor} family {processor.family} "
        f"model {processor.model}); pass --cpu with a file of your own that has `match` and "
        "`[events]`"
    )


def _description(cpu: Cpu | None) -> Cpu | None:
    processor = this_processor()
    return cpu if cpu and cpu.events and describes(cpu, processor) else matching_preset(processor)


def _hides_kinds_of_core(cpu: Cpu) -> bool:
    """A code would then run on every core, and count nothing or something else on some."""
    return cpu.hybrid and (this_processor().hypervisor or not topology.performance_cores())
