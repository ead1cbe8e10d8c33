"""Replays a trace under many layouts in one pass."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from pagelab import _native
from pagelab.errors import PagelabError, file_errors
from pagelab.host.cpu import Cpu
from pagelab.layouts.layout import PAGE_1G, PAGE_2M, PAGE_4K, POOL_CAPACITY, Layout, Pool
from pagelab.sim.recording import Detail, TraceInfo, read_trace_info
from pagelab.units import format_size

#: These put everything on one page size: stacks, static data and files too, unlike any layout.
UNIFORM_DESIGNS = {"4k": PAGE_4K, "2m": PAGE_2M, "1g": PAGE_1G}
_ADDRESS_LIMIT = 1 << 57

Area = Pool | Literal["stack", "other"]


class RegionMisses(BaseModel):
    """Misses in one 2 MiB region."""

    area: Area
    address: int
    #: From the pool's base; None outside the pools.
    offset: int | None
    l2_hits: int
    walks: int

    def label(self) -> str:
        """Inside a pool, this is what `--huge` takes."""
        if self.offset is None:
            return f"{self.area} at {self.address:#x}"
        return f"{self.area}:{format_size(self.offset)}-{format_size(self.offset + PAGE_2M)}"


class DesignResult(BaseModel):
    """Simulated counts for loads and stores."""

    design: str
    accesses: int
    l1_misses: int
    l2_hits: int
    walks: int
    walk_refs: int
    walk_cycles: int
    profile: list[RegionMisses] | None = None


class Simulation(BaseModel):
    source: Literal["simulated"] = "simulated"
    cpu: str
    #: With `pages`, walk cycles are approximate: the caches see a sample of the data lines.
    detail: Detail
    instructions: int
    results: list[DesignResult]
    caveats: list[str]

    def to_dict(self) -> dict[str, object]:
        return self.model_dump(mode="json")


def require_design(name: str) -> str:
    if name.lower() not in UNIFORM_DESIGNS:
        raise PagelabError(f"{name!r} is not a design; choose from {', '.join(UNIFORM_DESIGNS)}")
    return name.lower()


def replay(
    trace: Path, cpu: Cpu, designs: Mapping[str, Layout | str], profile: bool = False
) -> Simulation:
    """Simulates each design, which is a layout or a key of `UNIFORM_DESIGNS`, under its name."""
    info = read_trace_info(trace)
    specs = [
        {"mosaic": {"windows": _windows(name, design, info), "profile": profile}}
        for name, design in designs.items()
    ]
    try:
        with file_errors("read", trace):
            raw = json.loads(_native.simulate(trace, cpu.model_dump_json(), json.dumps(specs)))
    except ValueError as error:
        raise PagelabError(f"cannot read {trace}: {error}") from error
    results = [
        DesignResult(
            design=name,
            accesses=raw["accesses"],
            l1_misses=outcome["counts"]["l2_hits"] + outcome["counts"]["walks"],
            profile=_profile(outcome["profile"], raw["stacks"], info) if profile else None,
            **outcome["counts"],
        )
        for name, outcome in zip(designs, raw["outcomes"], strict=True)
    ]
    return Simulation(
        cpu=cpu.name,
        detail=info.detail,
        instructions=raw["instructions"],
        results=results,
        caveats=_caveats(info, cpu),
    )


def _windows(name: str, design: Layout | str, info: TraceInfo) -> list[tuple[int, int, int]]:
    if isinstance(design, str):
        size = UNIFORM_DESIGNS[design]
        return [] if size == PAGE_4K else [(0, _ADDRESS_LIMIT, size)]
    if design.windows and not info.pool_bases:
        raise PagelabError(f"{name} needs a trace with pools; record one without --no-pools")
    if any(design.pool_base(pool) != base for pool, base in info.pool_bases.items()):
        raise PagelabError(
            f"the windows of {name} are not aligned like the pools in this trace, so the program "
            "would place its data differently; record one with `pagelab trace --layout`"
        )
    placed = [window for window in design.windows if window.pool != "bss"]
    windows = [(*design.addresses(window), window.page_size) for window in placed]
    for window in design.windows:
        if window.pool == "bss" and info.bss:
            # As in a run, a window keeps the whole pages that fit.
            start, end = (min(info.bss[0] + at, info.bss[1]) for at in (window.start, window.end))
            start, end = start + -start % window.page_size, end - end % window.page_size
            windows += [(start, end, window.page_size)] if start < end else []
    return sorted(windows)


def _profile(
    misses: dict[str, Any], stacks: list[tuple[int, int]], info: TraceInfo
) -> list[RegionMisses]:
    def locate(address: int) -> tuple[Area, int | None]:
        if info.bss and info.bss[0] <= address < info.bss[1]:
            return "bss", address - info.bss[0]
        for pool, base in sorted(info.pool_bases.items(), key=lambda item: -item[1]):
            if base - PAGE_2M < address < base + POOL_CAPACITY:
                return pool, max(0, address - base)
        on_stack = any(start - PAGE_2M < address < end for start, end in stacks)
        return "stack" if on_stack else "other", None

    regions = []
    for key, counts in misses.items():
        area, offset = locate(int(key))
        regions.append(RegionMisses(area=area, address=int(key), offset=offset, **counts))
    return regions


def _caveats(info: TraceInfo, cpu: Cpu) -> list[str]:
    caveats = [cpu.caveat] if cpu.caveat else []
    if info.failure:
        caveats.append(f"The traced program {info.failure}.")
    if info.unplaced_programs:
        caveats.append(f"{info.unplaced_programs} traced program(s) ran outside the pools.")
    if info.cut_short:
        caveats.append(f"The last accesses of {info.cut_short} killed process(es) are missing.")
    if info.most_threads > 1:
        caveats.append(
            f"A process ran {info.most_threads} threads. They are simulated in turns on one core."
        )
    return caveats
