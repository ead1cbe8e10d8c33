"""The native simulator's outcomes, as results."""

from collections.abc import Callable
from typing import Any

from pagelab.formats.recordings.recording import rank_functions
from pagelab.layouts.kinds import MemoryKind
from pagelab.layouts.layout import HEAP_POOLS, PAGE_2M, POOL_CAPACITY
from pagelab.run.evidence import Frames
from pagelab.sim.blame import sites_of, walks_by_function
from pagelab.sim.estimates import estimates, filling_rate, unfilled_share
from pagelab.sim.recording import TraceInfo
from pagelab.sim.results import (
    Area,
    CacheLevel,
    CurvePoint,
    DesignResult,
    MemoryUse,
    Misses,
    RegionMisses,
)
from pagelab.sim.variants import Variant


def design_result(
    variant: Variant,
    outcome: dict[str, Any],
    simulation: dict[str, Any],
    info: TraceInfo,
    machine: dict[str, Any],
    profile: bool,
) -> DesignResult:
    memory = outcome["memory"]
    bloat = memory["resident_bytes"] / memory["touched_bytes"] - 1 if memory["touched_bytes"] else 0
    levels = [*(f"L{number}" for number in range(1, len(machine["caches"]) + 1)), "memory"]
    # The repeats that a trace drops are hits in the first cache.
    beyond_first = outcome["data_refs_by_level"][1:]
    data_refs = [max(0, simulation["accesses"] - sum(beyond_first)), *beyond_first]
    refs = zip(levels, outcome["walk_refs_by_level"], data_refs, strict=True)
    result = DesignResult(
        design=variant.label,
        series=variant.series,
        swept=variant.swept,
        accesses=simulation["accesses"],
        has_only_4k_pages=variant.has_only_4k_pages,
        **_misses(outcome["data"]).model_dump(),
        fetches=_misses(outcome["fetches"]) if machine["l1_itlb"] and info.instructions else None,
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
        profile=_profile(outcome["profile"], info) if profile else None,
    )
    if info.sampling:
        totals = {name: getattr(result, name) for name in ("l1_misses", "walks", "walk_cycles")}
        instructions, entries = simulation["instructions"], outcome["base_entries"][1]
        rate, sampling = result.walks / max(1, instructions), info.sampling
        filling = filling_rate(entries, machine, sampling)
        result.unfilled = unfilled_share(rate, filling, sampling)
        result.intervals = estimates(totals, instructions, outcome["bursts"], sampling, filling)
        result.memory, result.shootdowns, result.events = None, None, {}
        for misses in filter(None, (result, result.fetches, result.sibling)):
            misses.cold_misses = misses.cold_walks = misses.cold_walk_refs = None
    else:
        faulting = memory["faults"] * machine["fault_overhead"]
        result.exposed_cycles = outcome["data"]["exposed_cycles"] + faulting
    return result


def curve_point(variant: Variant, outcome: dict[str, Any], accesses: int) -> CurvePoint:
    assert variant.curve
    is_second = variant.curve == "l2"
    misses = outcome["data"]["walks" if is_second else "l2_hits"]
    return CurvePoint(
        design=variant.label,
        level=variant.curve,
        entries=outcome["base_entries"][is_second],
        misses=misses,
        miss_rate=misses / max(1, accesses),
    )


def add_blame(
    result: DesignResult, blamed: dict[str, Any], info: TraceInfo, functions: int, allocations: bool
) -> None:
    def offset_in_code(place: dict[str, Any]) -> int | None:
        area, offset = locate(place)
        return offset if area == "code" else None

    locate = _locator(info)
    if functions:
        result.functions = rank_functions(walks_by_function(blamed), functions, "simulated")
    if allocations:
        result.allocations = sites_of(blamed, offset_in_code)


def _locator(info: TraceInfo) -> Callable[[dict[str, Any]], tuple[Area, int | None]]:
    frames = {space: it.frames for it in info.programs or () for space in it.address_spaces}
    return lambda it: _locate(
        it["address"], it["kind"], frames.get(it["program"], info.common_frames), info
    )


def _misses(counts: dict[str, int]) -> Misses:
    return Misses(l1_misses=counts["l2_hits"] + counts["walks"], **counts)


def _profile(rows: list[list[dict[str, Any]]], info: TraceInfo) -> list[RegionMisses]:
    """Programs share a region if they have it at one offset of a pool, or else at one address."""
    locate = _locator(info)
    regions: dict[tuple[Area, int | None, int | None], RegionMisses] = {}
    for place, counts in rows:
        address, (area, offset) = place["address"], locate(place)
        blank = RegionMisses(area=area, address=address, offset=offset, l2_hits=0, walks=0)
        region = regions.setdefault((area, offset, address if offset is None else None), blank)
        region.l2_hits += counts["l2_hits"]
        region.walks += counts["walks"]
    return sorted(regions.values(), key=lambda it: (it.address, it.area))


def _locate(
    address: int, kind: MemoryKind, frames: list[Frames], info: TraceInfo
) -> tuple[Area, int | None]:
    for pool, start, end, offset in frames:
        if start <= address < end:
            return pool, offset + address - start
    for pool, base in sorted(info.pool_bases.items(), key=lambda item: -item[1]):
        if base - PAGE_2M < address < base + POOL_CAPACITY:
            return pool, max(0, address - base) if pool in HEAP_POOLS else None
    # Only the calls in a trace of today's tell a module's data from a heap or a file.
    return kind if info.programs is not None or kind in ("stack", "code") else "other", None
