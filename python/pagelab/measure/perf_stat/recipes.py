"""Which events make up each quantity, best first. Names are as `parse_name` leaves them."""

from dataclasses import dataclass

from pagelab.measure.perf_stat.names import parse_name


@dataclass(frozen=True)
class Recipe:
    added: tuple[str, ...]
    subtracted: tuple[str, ...] = ()
    #: Where it is not quite the quantity; follows the events' names.
    caveat: str | None = None


def _sum(*names: str, less: str = "", caveat: str | None = None) -> Recipe:
    added, subtracted = (tuple(parse_name(it).event for it in its) for its in (names, less.split()))
    return Recipe(added, subtracted, caveat)


def _any(names: str, caveat: str | None = None) -> list[Recipe]:
    return [_sum(name, caveat=caveat) for name in names.split()]


_STARTED = "counts the walks that started, including those that were abandoned"
_PENDING = "adds up the cycles of all busy walkers, so it overstates the time spent in walks"
_GENERIC = (
    "is a generic event: walks completed on some CPUs, walks started on others, and on AMD those "
    "of stores too"
)


def _intel(side: str, event: str, generic: str) -> dict[str, list[Recipe]]:
    sizes = [f"{event}.walk_completed_{size}" for size in ("4k", "2m_4m", "1g")]
    return {
        f"{side}_l2_hits": [
            _sum(f"{event}.stlb_hit"),
            _sum(f"{event}.stlb_hit_4k", f"{event}.stlb_hit_2m"),
        ],
        f"{side}_walks": [
            *_any(f"{event}.walk_completed {event}.demand_ld_walk_completed"),
            _sum(*sizes),
            *_any(f"{event}.miss_causes_a_walk {event}.causes_a_walk", _STARTED),
            _sum(generic, caveat=_GENERIC),
        ],
        f"{side}_walk_cycles": [
            *_any(f"{event}.walk_active {event}.walk_pending:c=1 {event}.walk_duration:c=1"),
            *_any(f"{event}.walk_duration {event}.demand_ld_walk_duration {event}.walk_cycles"),
            _sum(f"{event}.walk_pending", caveat=_PENDING),
        ],
    }


def _amd(*masks: str) -> list[Recipe]:
    """As perf's events, one for each mask, and as libpfm4's, which may take them all at once."""
    masks = tuple(f"tlb_reload_{mask}" for mask in masks)
    return [
        *(
            _sum(*(f"{event}.{it}" for it in masks))
            for event in ("ls_l1_d_tlb_miss", "l1_dtlb_miss")
        ),
        _sum(":".join(["l1_dtlb_miss", *masks])),
    ]


RECIPES: dict[str, list[Recipe]] = {
    "cycles": _any(
        "cycles cpu-cycles perf_count_hw_cpu_cycles unhalted_core_cycles cpu_clk_unhalted.thread "
        "cpu_clk_unhalted.thread_p cpu_clk_unhalted.core cpu_clk_unhalted.core_p "
        "ls_not_halted_cyc cycles_not_in_halt"
    ),
    "instructions": _any(
        "instructions perf_count_hw_instructions inst_retired.any inst_retired.any_p inst_retired "
        "instruction_retired instructions_retired ex_ret_instr retired_instructions"
    ),
    **_intel("load", "dtlb_load_misses", "dTLB-load-misses"),
    **_intel("store", "dtlb_store_misses", "dTLB-store-misses"),
    **_intel("fetch", "itlb_misses", "iTLB-load-misses"),
    "l2_hits": [
        *_amd("4k_l2_hit", "coalesced_page_hit", "2m_l2_hit", "1g_l2_hit"),
        _sum("ls_l1_d_tlb_miss.all", less="ls_l1_d_tlb_miss.all_l2_miss"),
        _sum("l1_dtlb_misses", less="l2_dtlb_misses"),
        _sum("l1d_tlb_refill", less="dtlb_walk"),
    ],
    "walks": [
        *_amd("4k_l2_miss", "coalesced_page_miss", "2m_l2_miss", "1g_l2_miss"),
        *_any("ls_l1_d_tlb_miss.all_l2_miss l2_dtlb_misses dtlb_walk ls_tablewalker.dside"),
    ],
    "walk_cycles": [],
    "l1d_misses": _any("l1d.replacement L1-dcache-load-misses l1d_cache_refill"),
    "l2_misses": _any("l2_rqsts.miss l2_cache_req_stat.ls_rd_blk_c l2d_cache_refill"),
    "llc_misses": [
        *_any("longest_lat_cache.miss llc_misses ll_cache_miss_rd"),
        _sum("LLC-load-misses", caveat="leaves out the misses of stores and prefetches"),
        _sum("cache-misses", caveat="is a generic event, and not the last level's on every CPU"),
    ],
    "backend_stalls": _any(
        "stalled-cycles-backend idle-cycles-backend cycle_activity.stalls_total "
        "cycle_activity.cycles_no_execute stall_backend"
    ),
    "faults": [
        *_any("page-faults faults perf_count_sw_page_faults"),
        _sum("minor-faults", "major-faults"),
    ],
}
RECIPES["load_l2_hits"] += _any("dtlb_load_access.stlb_hit tlb_access.load_stlb_hit")
RECIPES["fetch_l2_hits"] += [
    *_any("bp_l1_tlb_miss_l2_hit bp_l1_tlb_miss_l2_tlb_hit l1_itlb_miss_l2_itlb_hit"),
    _sum("l1i_tlb_refill", less="itlb_walk"),
]
RECIPES["fetch_walks"][:0] = _any(
    "bp_l1_tlb_miss_l2_tlb_miss bp_l1_tlb_miss_l2_tlb_miss.all l2_itlb_misses itlb_walk"
)
