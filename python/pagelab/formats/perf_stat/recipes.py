"""Which events make up each quantity, best first. Names are as `parse_name` leaves them."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from pagelab.formats.perf_stat.names import parse_name
from pagelab.formats.perf_stat.vendors import ADDITIVE_ON_AMD, AMD, Dialect
from pagelab.host.cpu import Cpu
from pagelab.host.events import Events


@dataclass(frozen=True)
class Recipe:
    #: Events, each with its factor in a sum.
    terms: Mapping[str, Fraction | int]
    #: Where it is not quite the quantity; follows the first event's name.
    caveat: str | None = None

    @property
    def is_generic(self) -> bool:
        return self.caveat == _GENERIC


def _recipe(terms: Mapping[str, Fraction | int], caveat: str | None = None) -> Recipe:
    return Recipe({parse_name(name).event: factor for name, factor in terms.items()}, caveat)


def _sum(*names: str, less: str = "", caveat: str | None = None) -> Recipe:
    return _recipe(dict.fromkeys(names, 1) | dict.fromkeys(less.split(), -1), caveat)


def _any(names: str, caveat: str | None = None) -> list[Recipe]:
    return [_sum(name, caveat=caveat) for name in names.split()]


_STARTED = "counts the walks that started, including those that were abandoned"
_STARTS = ("miss_causes_a_walk", "causes_a_walk", "miss_caused_walk")
_PENDING = "adds up the cycles of all busy walkers, so it overstates the time spent in walks"
_DURATION = "overstates the time spent in walks on Broadwell, where it adds up two walkers"
_GENERIC = (
    "is a generic event: walks completed on some CPUs, walks started on others, and on Arm all "
    "misses of the first TLB; name the CPU with `stat --cpu`"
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
            *(_sum(f"{event}.{mask}", caveat=_STARTED) for mask in _STARTS),
            _sum(generic, caveat=_GENERIC),
        ],
        f"{side}_walk_cycles": [
            *_any(f"{event}.walk_active {event}.walk_pending:c=1 {event}.walk_duration:c=1"),
            _sum(f"{event}.walk_duration", caveat=_DURATION),
            *_any(f"{event}.demand_ld_walk_duration {event}.walk_cycles"),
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
    "l1d_misses": _any(
        "l1d.replacement L1-dcache-load-misses l1d_cache_refill ls_dmnd_fills_from_sys.all "
        "mem_load_uops_retired.l1_miss"
    ),
    "l2_misses": [
        *_any("mem_load_retired.l2_miss mem_load_uops_retired.l2_miss"),
        _sum(
            "mem_load_uops_retired.llc_hit",
            "mem_load_uops_llc_hit_retired.xsnp_hit",
            "mem_load_uops_llc_hit_retired.xsnp_hitm",
            "mem_load_uops_misc_retired.llc_miss",
        ),
        *_any("l2_lines_in.all l2_lines_in.any l2_rqsts.miss"),
        *_any("l2_cache_req_stat.ls_rd_blk_c l2d_cache_refill"),
    ],
    "llc_misses": [
        *_any("mem_load_retired.l3_miss mem_load_uops_retired.l3_miss"),
        *_any("mem_load_uops_retired.llc_miss mem_load_uops_misc_retired.llc_miss"),
        *_any("longest_lat_cache.miss llc_misses last_level_cache_misses ll_cache_miss_rd"),
        _sum("LLC-load-misses", caveat="leaves out the misses of stores and prefetches"),
        *_any(
            "cache-misses perf_count_hw_cache_misses",
            "is a generic event, and not the last level's on every CPU",
        ),
    ],
    "backend_stalls": _any(
        "stalled-cycles-backend idle-cycles-backend cycle_activity.stalls_total "
        "cycle_activity.cycles_no_execute cycle_activity.cycles_no_dispatch stall_backend "
        "perf_count_hw_stalled_cycles_backend"
    ),
    "faults": [
        *_any("page-faults faults perf_count_sw_page_faults"),
        _sum("minor-faults", "major-faults"),
        _sum("perf_count_sw_page_faults_min", "perf_count_sw_page_faults_maj"),
    ],
}
RECIPES["load_l2_hits"] += _any("dtlb_load_access.stlb_hit tlb_access.load_stlb_hit")
RECIPES["fetch_l2_hits"] += [
    *_any("bp_l1_tlb_miss_l2_hit bp_l1_tlb_miss_l2_tlb_hit l1_itlb_miss_l2_itlb_hit"),
    _sum("l1i_tlb_refill", less="itlb_walk"),
]
RECIPES["fetch_walks"][:0] = _any(
    "bp_l1_tlb_miss_l2_tlb_miss bp_l1_tlb_miss_l2_tlb_miss.all bp_l1_tlb_miss_l2_miss "
    "l2_itlb_misses itlb_walk"
)
_KNOWN = {name for recipes in RECIPES.values() for recipe in recipes for name in recipe.terms}
_KNOWN |= {"task_clock", "cpu_clock", "context_switches", "branches", "duration_time"}


def recipes_for(cpu: Cpu | None, dialect: Dialect) -> dict[str, list[Recipe]]:
    """In the names of the `dialect`. A known CPU's own formulas come first."""
    recipes, table = {}, (cpu and cpu.events) or Events()
    for quantity, known in RECIPES.items():
        own = [_recipe(table.terms(quantity) or {})] if quantity in table.quantities else []
        meant = [
            Recipe({dialect.meaning(name): by for name, by in it.terms.items()}, it.caveat)
            for it in own + known
            # There a generic name has become that of the event which it stands for.
            if not (it.is_generic and any(dialect.meaning(name) != name for name in it.terms))
        ]
        recipes[quantity] = meant + (_mask_by_mask(meant) if dialect.vendor is AMD else [])
    return recipes


def _mask_by_mask(recipes: list[Recipe]) -> list[Recipe]:
    """One of AMD's events with several unit masks is also the sum of one event for each."""
    codes = (parse_name(name).code for it in recipes if len(it.terms) == 1 for name in it.terms)
    return [
        _sum(*(f"r{1 << bit | code & 0xFF:x}" for bit in range(8, 16) if code >> bit & 1))
        for code in codes
        if code and code & 0xFF in ADDITIVE_ON_AMD and 0xFF < code <= 0xFFFF
    ]


def is_known(event: str) -> bool:
    name = parse_name(event)
    return bool(name.pmu) or name.event in _KNOWN
