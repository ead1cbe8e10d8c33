"""Settings that any design takes: they change the machine, or the memory that it starts with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, ValidationError

from pagelab.errors import PagelabError
from pagelab.host.cpu import Cpu
from pagelab.layouts.layout import PAGE_1G, PAGE_2M, PAGE_4K
from pagelab.sim.memory import describe_memory
from pagelab.sim.results import Detail, Value
from pagelab.stored import first_problem
from pagelab.units import MIB, TIB

SETTINGS = {
    "cpu": "a preset or a file",
    "textbook": "true LRU, sets by modulo, no coalescing, and walks one by one",
    "l1.entries": "of the L1 data TLB's array for 4K pages",
    "l1.ways": "a number, or full",
    "l2.entries": "of the L2 TLB's arrays for 4K pages, together",
    "l2.ways": "a number, or full",
    "itlb.entries": "of the L1 instruction TLB's array for 4K pages",
    "itlb.ways": "a number, or full",
    "l1.replacement": "lru, plru, grouped-plru, fifo or random; also itlb., and l2. with bimodal",
    "l1.index": "modulo or xor; also l2. and itlb.",
    "contiguity": "the share of 4K pages that the TLBs can join in fours; none for no joining",
    "prefetch_entries": "of the buffer that prefetches fill",
    "levels": "of the page table: 4 or 5",
    "host_pages": "walks are nested, over host pages of 4K, 2M or 1G; none is native",
    "host_levels": "4 or 5",
    "splintered": "the share of the host's huge pages that it has broken into 4K",
    "host_contiguity": "the share of the host's 4K pages that the TLBs can join in fours",
    "last_cache_lifetime": "the cycles after which others have evicted a line from it, or none",
    "cores": "that a process's threads share; by default each has its own",
    "perfect": "l1, l2, walk-cache or none",
    "favour_tables": "the caches evict data before page-table lines; needs --detail lines",
    "premapped": "another tool's trace starts with its memory mapped, as a slice does",
    "memory": "free memory at the start; by default there is no limit",
    "fragmentation": "a copy of /proc/buddyinfo, or the share of free memory in blocks below 2M",
    "compaction": "a request for a large block may move other memory",
}
_LEVELS = {"l1": "l1_tlb", "l2": "l2_tlb", "itlb": "l1_itlb"}
_POLICIES = {f"{level}.{key}" for level in _LEVELS for key in ("replacement", "index")}
_CPU_PARTS = (
    *("l1_tlb", "l1_itlb", "l2_tlb", "l2_itlb", "walk_caches", "caches", "memory_latency"),
    *("l2_tlb_latency", "walk_overhead", "fault_overhead", "walkers", "window"),
)

_Share = Annotated[float, Field(ge=0, le=1)]


class _System(BaseModel):
    model_config = ConfigDict(defer_build=True)

    textbook: StrictBool = False
    prefetch_entries: Annotated[StrictInt, Field(gt=0, le=1 << 12)] = 64
    premapped: StrictBool | None = None
    levels: Literal[4, 5] = 4
    host_pages: int | None = None
    host_levels: Literal[4, 5] | None = None
    splintered: _Share | None = None
    cores: Annotated[StrictInt, Field(gt=0, le=1 << 16)] | None = None
    perfect: Literal["l1", "l2", "walk-cache"] | None = None
    favour_tables: StrictBool = False
    memory: Annotated[StrictInt, Field(ge=MIB, le=1024 * TIB)] | None = None
    fragmentation: _Share | None = None
    compaction: StrictBool = False


def is_setting(key: str) -> bool:
    """Besides `SETTINGS`, any value of a CPU file by its path, such as `caches.2.size`."""
    return key in SETTINGS or key in _POLICIES or key.partition(".")[0] in _CPU_PARTS


def describe_system(
    cpu: Cpu, settings: Mapping[str, Value], detail: Detail, touched: int = 0
) -> dict[str, Any]:
    """The machine and its memory, in the form that the simulator takes."""
    own = {
        key: value.lower() if isinstance(value, str) else value
        for key, value in settings.items()
        if key in _System.model_fields and str(value).lower() != "none"
    }
    if "host_pages" not in settings:
        own |= _default_host(cpu, own)
    snapshot = (
        Path(str(settings["fragmentation"])) if isinstance(own.get("fragmentation"), str) else None
    )
    try:
        system = _System.model_validate(own | ({"fragmentation": None} if snapshot else {}))
    except ValidationError as error:
        raise PagelabError(first_problem(error)) from error
    if "host_contiguity" in settings and system.host_pages is None:
        raise PagelabError("host_contiguity needs host_pages, as in host_pages=4K")
    if system.favour_tables and detail != "lines":
        raise PagelabError("favour_tables needs every line; use a trace with --detail lines")
    machine = _changed_cpu(cpu.as_textbook() if system.textbook else cpu, settings).model_dump()
    if len(machine["walk_caches"]) == 3:
        # The cache of a fifth level is taken to be like that of the fourth.
        machine["walk_caches"].insert(0, machine["walk_caches"][0])
    passed_on = {"levels", "cores", "perfect", "favour_tables", "prefetch_entries"}
    host = _host(system, machine["host_contiguity"])
    machine |= system.model_dump(include=passed_on) | {"host": host}
    memory = describe_memory(
        system.memory, snapshot or system.fragmentation, system.compaction, touched
    )
    return {"machine": machine, "memory": memory, "premapped": system.premapped}


def _default_host(cpu: Cpu, settings: Mapping[str, Value]) -> dict[str, Value]:
    if ("host_levels" in settings and cpu.host_pages is None) or (
        "splintered" in settings and cpu.host_pages in (None, PAGE_4K)
    ):
        raise PagelabError("host_levels and splintered need host_pages, as in host_pages=2M")
    return {"host_pages": cpu.host_pages} if cpu.host_pages else {}


def _host(system: _System, contiguity: float) -> dict[str, float] | None:
    if system.host_pages is None:
        return None
    if system.host_pages not in (PAGE_4K, PAGE_2M, PAGE_1G):
        raise PagelabError("host_pages must be 4K, 2M, 1G or none")
    return {
        "page_size": system.host_pages,
        "levels": system.host_levels or 4,
        "splintered": system.splintered or 0.0,
        "contiguity": contiguity,
    }


def _changed_cpu(cpu: Cpu, settings: Mapping[str, Value]) -> Cpu:
    fields = cpu.model_dump()
    for short, name in _LEVELS.items():
        entries, ways = settings.get(f"{short}.entries"), settings.get(f"{short}.ways")
        if entries is not None or ways is not None:
            _resize(fields[name], short, entries, ways)
    for key, value in settings.items():
        if key in _POLICIES:
            level, name = key.split(".")
            for array in fields[_LEVELS[level]]:
                array[name] = str(value).lower()
        elif key in ("contiguity", "last_cache_lifetime"):
            fields[key] = None if str(value).lower() == "none" else value
        elif key == "host_contiguity":
            fields[key] = value
        elif key not in SETTINGS:
            _assign(fields, key, value)
    try:
        return Cpu.model_validate(fields)
    except ValidationError as error:
        raise PagelabError(first_problem(error)) from error


def _resize(
    level: list[dict[str, Any]], name: str, entries: Value | None, ways: Value | None
) -> None:
    arrays = [it for it in level if PAGE_4K in it["sizes"] and it["serves"] != "stores"]
    if not arrays:
        raise PagelabError(f"this CPU's {name} has no array for 4K pages")
    for key, value in (("entries", entries), ("ways", None if ways == "full" else ways)):
        if value is not None and (type(value) is not int or value <= 0):
            raise PagelabError(f"{name}.{key} must be a whole number above 0, not {value}")
    if entries is not None and int(entries) % len(arrays):
        raise PagelabError(f"{name}.entries must divide among this CPU's {len(arrays)} arrays")
    for array in arrays:
        stays_full = ways == "full" or (ways is None and array["ways"] == array["entries"])
        array["entries"] = array["entries"] if entries is None else int(entries) // len(arrays)
        array["ways"] = array["entries"] if stays_full else ways or array["ways"]
        if array["entries"] % array["ways"]:
            raise PagelabError(
                f"{array['entries']} entries do not divide into sets of {array['ways']} ways; "
                f"set {name}.entries and {name}.ways to match"
            )


def _assign(fields: dict[str, Any], path: str, value: Value) -> None:
    *parents, last = (int(step) if step.isdecimal() else step for step in path.split("."))
    holder: Any = fields
    try:
        for step in parents:
            holder = holder[step]
        is_value = isinstance(holder[last], int) or last in ("replacement", "index")
    except (LookupError, TypeError):
        is_value = False
    if not is_value:
        raise PagelabError(
            f"{path} names no number of this CPU; write a path such as l1_tlb.0.entries"
        )
    holder[last] = value
