"""From an event's name to what the kernel wants."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.host.cpu import Cpu, describes, matching_preset
from pagelab.host.events import Events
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
    codes = {known.lower(): code for known, code in (events.codes if events else {}).items()}
    if name.lower() in codes:
        return Encoding(_RAW, codes[name.lower()])
    if "/" in name:
        raise PagelabError(
            f"{name!r} has perf's form pmu/terms/, which pagelab does not read; give the event's "
            "name, or a raw code such as r1001008 (counter mask, unit mask, event)"
        )
    if re.fullmatch(r"r(0x)?[0-9a-fA-F]{1,16}", name):
        return Encoding(_RAW, int(name[1:], 16))
    return _GENERIC.get(name.lower()) or Encoding(*libpfm.encode(name))


def split_mode(label: str) -> tuple[str, str]:
    name, mode = re.findall(r"(?s)^(.*?)(:u|:k|:uk|:ku)?$", label)[0]
    return name, mode if mode in (":u", ":k") else ""


def events_here(cpu: Cpu | None = None) -> Events | None:
    """The events of `cpu` if it describes this processor, else those of the preset that does."""
    processor = this_processor()

    if cpu and cpu.events and describes(cpu, processor):
        return cpu.events
    preset = matching_preset(processor)
    return preset.events if preset else None
