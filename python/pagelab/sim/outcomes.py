"""The native simulator's outcomes, as results."""

from typing import Any

from pagelab.host.cpu import Cpu
from pagelab.layouts.layout import PAGE_2M, POOL_CAPACITY
from pagelab.sim.recording import TraceInfo
from pagelab.sim.results import Area, CacheLevel, DesignResult, MemoryUse, Misses, RegionMisses
from pagelab.sim.variants import Variant


def design_result(
    variant: Variant,
    outcome: dict[str, Any],
    simulation: dict[str, Any],
    info: TraceInfo,
    cpu: Cpu,
    profile: bool,
) -> DesignResult:
    memory = outcome["memory"]
    bloat = memory["resident_bytes"] / memory["touched_bytes"] - 1 if memory["touched_bytes"] else 0
    cpu = variant.cpu or cpu
    levels = [*(f"L{number}" for number in range(1, len(cpu.caches) + 1)), "memory"]
    # The repeats that a trace drops are hits in the first cache.
    beyond_first = outcome["data_refs_by_level"][1:]
    data_refs = [max(0, simulation["accesses"] - sum(beyond_first)), *beyond_first]
    refs = zip(levels, outcome["walk_refs_by_level"], data_refs, strict=True)
    return DesignResult(
        design=variant.label,
        series=variant.series,
        swept=variant.swept,
        accesses=simulation["accesses"],
        **_misses(outcome["data"]).model_dump(),
        fetches=_misses(outcome["fetches"]) if cpu.l1_itlb and info.instructions else None,
        sibling=_misses(outcome["sibling"]) if outcome["sibling"] else None,
        shootdowns=outcome["shootdowns"],
        events=outcome["events"],
        memory=MemoryUse(bloat=bloat, **memory),
        caches=[
            CacheLevel(
                level=level, walk_refs=walks, data_refs=data if info.detail == "lines" else None
            )
            for level, walks, data in refs
        ],
        profile=_profile(outcome["profile"], simulation["stacks"], info) if profile else None,
    )


def _misses(counts: dict[str, int]) -> Misses:
    return Misses(l1_misses=counts["l2_hits"] + counts["walks"], **counts)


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
