"""CPU presets: the TLBs, walk caches and data caches that the simulator models."""

import math
import tomllib
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.host.events import Events
from pagelab.host.isolation import topology
from pagelab.host.machine import Processor, this_processor
from pagelab.host.probe_analysis import Findings, Latencies
from pagelab.host.probe_cache import host_findings, recall
from pagelab.stored import first_problem, require_known_version
from pagelab.tables import read_toml
from pagelab.units import GIB, KIB, MIB, format_size, parse_size

#: Of the file's format.
VERSION = 1
_PRESETS = Path(__file__).with_name("presets")
_CPU_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_STAND_INS = {"AuthenticAMD": "zen4", "GenuineIntel": "sapphirerapids"}
#: Linux hands out consecutive frames, but aligns them with the pages only by chance.
CONTIGUITY_UNDER_LINUX = 0.25


def _read_size(value: object) -> object:
    try:
        return parse_size(value) if isinstance(value, str) else value
    except PagelabError as error:
        raise ValueError(str(error)) from error


_PageSize = Annotated[Literal[4096, 2097152, 1073741824], BeforeValidator(_read_size)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Geometry(_Part):
    entries: int = Field(gt=0, le=1 << 22)
    ways: int = Field(gt=0)

    @model_validator(mode="after")
    def _has_whole_sets(self) -> Self:
        if self.entries % self.ways:
            raise ValueError(f"{self.entries} entries do not divide into sets of {self.ways} ways")
        return self


class TlbArray(Geometry):
    sizes: list[_PageSize] = Field(min_length=1)
    splits: list[_PageSize] = []
    serves: Literal["loads", "stores", "both"] = "both"
    index: Literal["modulo", "xor"] = "modulo"
    replacement: Literal["lru", "plru", "grouped-plru", "fifo", "random", "bimodal"] = "lru"

    @model_validator(mode="after")
    def _splits_only_larger_pages(self) -> Self:
        if any(size <= max(self.sizes) for size in self.splits):
            raise ValueError("`splits` must name sizes larger than those in `sizes`")
        return self


class Cache(_Part):
    size: Annotated[int, BeforeValidator(_read_size), Field(ge=4 * KIB, le=4 * GIB)]
    ways: int = Field(gt=0, le=64)
    latency: int = Field(ge=0, le=100_000)


class Match(_Part):
    vendor: str
    family: int
    models: list[int | tuple[int, int]]

    def fits(self, processor: Processor) -> bool:
        ranges = [model if isinstance(model, tuple) else (model, model) for model in self.models]
        return (self.vendor, self.family) == (processor.vendor, processor.family) and any(
            first <= processor.model <= last for first, last in ranges
        )


class Cpu(_Part):
    """The keys are those of a preset file; `docs/cpus.md` describes them."""

    name: str
    description: str = ""
    #: Set where the preset is known not to describe the CPU that it was chosen for.
    caveat: str | None = None
    match: Match | None = None
    #: It describes only the performance cores of a processor that may have others.
    hybrid: bool = False
    l1_tlb: list[TlbArray]
    l2_tlb: list[TlbArray]
    #: Without it, fetches are not simulated.
    l1_itlb: list[TlbArray] = []
    #: Without it, fetches share `l2_tlb`.
    l2_itlb: list[TlbArray] = []
    #: The last is for the page directory, and each before it for one level higher.
    walk_caches: list[Geometry] = Field(max_length=4)
    caches: list[Cache] = Field(max_length=8)
    memory_latency: int = Field(ge=0, le=100_000)
    #: The cycles after which other machines have evicted a line from the last cache.
    last_cache_lifetime: int | None = Field(None, gt=0, le=1 << 40)
    #: The cycles of a lookup in the L2 TLB, and those of a walk beyond its reads.
    l2_tlb_latency: int = Field(7, ge=0, le=100_000)
    walk_overhead: int = Field(0, ge=0, le=100_000)
    #: The cycles of user time that a page fault costs, beside the kernel's time.
    fault_overhead: int = Field(0, ge=0, le=1_000_000)
    walkers: int = Field(1, gt=0, le=64)
    #: The instructions that can be in flight. With none, nothing overlaps.
    window: int = Field(0, ge=0, le=1 << 32)
    #: The TLBs join four 4K pages whose frames are consecutive and aligned. This share of those
    #: that fault in order get such frames.
    contiguity: float | None = Field(None, ge=0, le=1)
    #: Walks are nested, over host pages of this size.
    host_pages: _PageSize | None = None
    #: The share of the host's 4K pages whose frames the TLBs can join.
    host_contiguity: float = Field(0, ge=0, le=1)
    events: Events | None = None

    @model_validator(mode="after")
    def _translates_everything(self) -> Self:
        levels = {"l1_tlb": self.l1_tlb} | ({"l1_itlb": self.l1_itlb} if self.l1_itlb else {})
        for (name, arrays), size in product(levels.items(), (4 * KIB, 2 * MIB, GIB)):
            served = {array.serves for array in arrays if size in array.sizes + array.splits}
            if "both" not in served and served != {"loads", "stores"}:
                raise ValueError(
                    f"no {name} array holds {format_size(size)} pages for all accesses"
                )
        return self

    def as_textbook(self) -> "Cpu":
        """The same sizes, with true LRU, sets by modulo, no coalescing, and walks one by one."""
        plain = {"index": "modulo", "replacement": "lru"}
        levels = {
            name: [array.model_copy(update=plain) for array in getattr(self, name)]
            for name in ("l1_tlb", "l2_tlb", "l1_itlb", "l2_itlb")
        }
        costs = {"walk_overhead": 0, "fault_overhead": 0}
        rest = {"walkers": 1, "window": 0, "contiguity": None}
        return self.model_copy(update=levels | costs | rest)


def preset_names() -> list[str]:
    return [*sorted(path.stem for path in _PRESETS.glob("*.toml")), "host"]


def load_cpu(cpu: StrPath | Cpu = "host") -> Cpu:
    """Loads a preset by name, or a TOML file of the same form."""
    if isinstance(cpu, Cpu):
        return cpu
    name = str(cpu).lower()
    if name == "host":
        processor = this_processor()
        is_unknown = matching_preset(processor) is None
        needs_probe = is_unknown or processor.hypervisor
        return cpu_for(processor, host_findings(sizes=is_unknown) if needs_probe else recall())
    if name in preset_names():
        return _own_preset(_PRESETS / f"{name}.toml")
    if not Path(cpu).exists():
        raise PagelabError(
            f"{str(cpu)!r} is neither a file nor a CPU preset; "
            f"the presets are {', '.join(preset_names())}"
        )
    return _preset(Path(cpu), read_toml(Path(cpu)))


def resumed_cpu(choice: StrPath | Cpu, earlier: Cpu | None) -> Cpu:
    """Like `load_cpu`, but a preset stays what it was `earlier`, whatever a later probe has found
    or a later release has learnt."""
    name = "" if isinstance(choice, Cpu) else str(choice).lower()
    if earlier and (
        is_host_preset(earlier) if name == "host" else name == earlier.name in preset_names()
    ):
        return earlier
    return load_cpu(choice)


def is_host_preset(cpu: Cpu) -> bool:
    return cpu.name.startswith("host (")


def describes(cpu: Cpu, processor: Processor) -> bool:
    return cpu.match is not None and cpu.match.fits(processor)


def matching_preset(processor: Processor) -> Cpu | None:
    presets = (_own_preset(path) for path in sorted(_PRESETS.glob("*.toml")))
    return next((cpu for cpu in presets if describes(cpu, processor)), None)


def cpu_for(processor: Processor, findings: Findings | None = None) -> Cpu:
    """The `host` preset. A study keeps the one that it began with."""
    findings = findings or Findings()
    cpu = matching_preset(processor) or _stand_in(processor, findings)
    caveats = [cpu.caveat] if cpu.caveat else []
    if cpu.hybrid and (processor.hypervisor or topology.small_cores()):
        caveats.append(
            "The simulator models this processor's performance cores; its efficiency cores have "
            "other TLBs."
        )
    host_pages = None
    if processor.hypervisor:
        host_pages = 2 * MIB if findings.splinters is False else 4 * KIB
        if findings.splinters is None:
            caveats.append(
                "The probe could not tell whether the hypervisor splinters huge pages, so the "
                "simulator assumes that it does; `pagelab doctor` says why, and tries again."
            )
    changes = {
        "name": f"host ({cpu.name})",
        "caveat": " ".join(caveats) or None,
        "caches": [_host_cache(level, cache) for level, cache in enumerate(cpu.caches, start=1)],
        "host_pages": host_pages,
        "contiguity": CONTIGUITY_UNDER_LINUX if cpu.contiguity or findings.joined else None,
        "host_contiguity": findings.joined or 0,
    }
    cpu = cpu.model_copy(update=changes)
    measured = findings.latencies
    return (
        _with_latencies(cpu, measured)
        if measured and len(measured.caches) == len(cpu.caches)
        else cpu
    )


def _with_latencies(cpu: Cpu, measured: Latencies) -> Cpu:
    caches = [
        cache.model_copy(update={"latency": cycles})
        for cache, cycles in zip(cpu.caches, measured.caches, strict=True)
    ]
    changes = {
        "caches": caches,
        "memory_latency": measured.memory,
        "last_cache_lifetime": measured.last_cache_lifetime,
        "l2_tlb_latency": measured.l2_tlb,
        "fault_overhead": measured.fault,
        "window": measured.window or cpu.window,
    }
    if measured.walk is not None:
        # That walk finds its entry in the second cache, and the host's entry in the first.
        reads = sum(measured.caches[0 if cpu.host_pages else 1 : 2])
        changes["walk_overhead"] = max(0, measured.walk - reads)
    return cpu.model_copy(update=changes)


def entries_for_4k(level: list[TlbArray]) -> int:
    """Those that can hold a load's 4K page."""
    return sum(array.entries for array in level if holds_4k_loads(array))


def holds_4k_loads(array: TlbArray) -> bool:
    return 4 * KIB in array.sizes and array.serves != "stores"


def _stand_in(processor: Processor, findings: Findings) -> Cpu:
    preset = load_cpu(_STAND_INS.get(processor.vendor, "skylake"))
    sizes = {"L1": findings.l1_entries, "L2": findings.l2_entries}
    probed = " and ".join(f"{size:,} {level} entries" for level, size in sizes.items() if size)
    changes = {
        "name": f"{preset.name}, probed" if probed else preset.name,
        "caveat": (
            f"No preset describes this CPU ({processor.vendor} family {processor.family} model "
            f"{processor.model}), so the simulator uses the TLBs of {preset.name} as a stand-in"
            + (f", with the {probed} that the probe measured" if probed else "")
            + "; pass --cpu with a preset or a file of your own."
        ),
        "l1_tlb": _resized(preset.l1_tlb, findings.l1_entries),
        "l2_tlb": _resized(preset.l2_tlb, findings.l2_entries),
        # The same event code counts something else on another model.
        "match": None,
        "events": None,
    }
    return preset.model_copy(update=changes)


def _resized(level: list[TlbArray], entries: int | None) -> list[TlbArray]:
    if entries is None:
        return level
    each = entries // sum(map(holds_4k_loads, level))

    def resize(array: TlbArray) -> TlbArray:
        ways = each if array.ways == array.entries else math.gcd(array.ways, each)
        return array.model_copy(update={"entries": each, "ways": ways})

    return [resize(array) if holds_4k_loads(array) else array for array in level]


def _host_cache(level: int, typical: Cache) -> Cache:
    for index in _CPU_CACHES.glob("index*"):
        try:
            found_level, kind, size, ways = (
                (index / name).read_text().strip()
                for name in ("level", "type", "size", "ways_of_associativity")
            )
            if int(found_level) == level and kind != "Instruction":
                return Cache(size=parse_size(size), ways=int(ways), latency=typical.latency)
        except (OSError, ValueError):
            continue  # Hypervisors often leave these files out or fill them with zeros.
    return typical


def _own_preset(path: Path) -> Cpu:
    return _preset(path, tomllib.loads(path.read_text("utf-8")))


def _preset(path: Path, keys: dict[str, Any]) -> Cpu:
    require_known_version(path, keys.pop("version", 1), VERSION)
    if isinstance(lender := keys.get("events"), str):
        if lender not in preset_names()[:-1]:
            raise PagelabError(f"{path}: `events` must be a table or a preset's name")
        keys["events"] = load_cpu(lender).events
    try:
        return Cpu.model_validate({"name": path.stem} | keys)
    except ValidationError as error:
        raise PagelabError(f"{path}: {first_problem(error)}") from error
