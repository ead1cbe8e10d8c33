"""What raw codes and generic names mean on each maker's CPUs, and which events to suggest."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pagelab.formats.perf_stat.names import ARM_PMU, parse_name
from pagelab.host.cpu import Cpu
from pagelab.host.events import Events


@dataclass(frozen=True)
class Vendor:
    name: str
    #: The starts of events' names that no other maker has.
    signs: tuple[str, ...]
    #: What an event is on all of its CPUs, both as `parse_name` leaves them.
    meanings: Mapping[str, str]
    #: The events that give H, M and C.
    sources: Mapping[str, str]


#: Event 0x45 has the L2 TLB's hits in its low four unit masks, and its misses in the high four.
_RELOADS = {
    f"tlb_reload_{size}_{result}": bit << shift
    for result, shift in (("hit", 0), ("miss", 4))
    for size, bit in (
        ("4k_l2", 1),
        ("coalesced_page", 2),
        ("32k_l2", 2),
        ("2m_l2", 4),
        ("1g_l2", 8),
    )
} | {"all_l2_miss": 0xF0, "all": 0xFF}
_FETCHES = {"if4k": 1, "if2m": 2, "if1g": 4, "coalesced_4k": 8, "coalesced4k": 8, "all": 0xF}
#: Where the L1 was filled from. Each generation, and libpfm4, has other names.
_FILLS = {
    name: mask
    for mask, names in {
        0x01: "ls_mabresp_lcl_l2 mabresp_lcl_l2 lcl_l2 local_l2",
        0x02: "ls_mabresp_lcl_cache int_cache local_ccx",
        0x04: "ext_cache_local ext_cache_lcl near_cache near_cache_near_far",
        0x08: "ls_mabresp_lcl_dram mem_io_local mem_io_lcl dram_io_near",
        0x10: "ls_mabresp_rmt_cache ext_cache_remote ext_cache_rmt far_cache far_cache_near_far",
        0x40: "ls_mabresp_rmt_dram mem_io_remote mem_io_rmt dram_io_far",
        0x80: "alternate_memories alt_mem_near_far",
        0xFF: "all",
    }.items()
    for name in names.split()
}
#: AMD's events whose unit masks may be counted together or apart, by perf's and libpfm4's names.
_MASKED = {
    name: (event, masks)
    for names, event, masks in (
        ("ls_l1_d_tlb_miss l1_dtlb_miss", 0x45, _RELOADS),
        ("bp_l1_tlb_miss_l2_tlb_miss l1_itlb_miss_l2_itlb_miss", 0x85, _FETCHES),
        ("ls_refills_from_sys data_cache_refills_from_system", 0x43, _FILLS),
        ("ls_dmnd_fills_from_sys demand_data_cache_fills_from_system", 0x43, _FILLS),
    )
    for name in names.split()
}
ADDITIVE_ON_AMD = {event for event, _ in _MASKED.values()}

INTEL = Vendor(
    "Intel",
    ("dtlb_load_misses.", "dtlb_store_misses.", "itlb_misses.", "cpu_clk_", "mem_load_"),
    {"r3c": "cycles", "rc0": "instructions", "r412e": "longest_lat_cache.miss"},
    {
        quantity: f"dtlb_load_misses.{mask} and dtlb_store_misses.{mask}"
        for quantity, mask in (
            ("l2_hits", "stlb_hit"),
            ("walks", "walk_completed"),
            ("walk_cycles", "walk_active"),
        )
    },
)
AMD = Vendor(
    "AMD",
    ("ls_", "bp_l1_", "ex_ret_", "de_no_", "l1_dtlb_miss", "l2_dtlb_miss", "l1_itlb_", *_MASKED),
    {
        "r76": "cycles",
        "rc0": "instructions",
        "r84": "bp_l1_tlb_miss_l2_tlb_hit",
        "rff85": "rf85",
        "bp_l1_tlb_miss_l2_tlb_miss": "rf85",
        "dispatch_stalls_1.be_stalls": "de_no_dispatch_per_slot.backend_stalls",
        "l1_dtlb_misses": "rff45",
        "l2_dtlb_misses": "rf045",
        "dtlb_loads": "rff45",
        "dtlb_load_misses": "rf045",
        "itlb_loads": "r84",
        "itlb_load_misses": "rff85",
    },
    {
        "l2_hits": "ls_l1_d_tlb_miss.all and ls_l1_d_tlb_miss.all_l2_miss (rff45 and rf045)",
        "walks": "ls_l1_d_tlb_miss.all_l2_miss (rf045)",
    },
)
ARM = Vendor(
    "Arm",
    ("dtlb_walk", "itlb_walk", "l1d_tlb", "l1i_tlb", "l2d_tlb", "l1d_cache", "stall_backend"),
    {
        "r11": "cycles",
        "r8": "instructions",
        "r34": "dtlb_walk",
        "r35": "itlb_walk",
        "r5": "l1d_tlb_refill",
        "r2": "l1i_tlb_refill",
        # Linux gives these names to the misses of the first TLB, most of which start no walk.
        "dtlb_load_misses": "l1d_tlb_refill",
        "dtlb_store_misses": "l1d_tlb_refill_wr",
        "itlb_load_misses": "l1i_tlb_refill",
    },
    {"l2_hits": "l1d_tlb_refill and dtlb_walk", "walks": "dtlb_walk"},
)
#: Apple's cores have Arm's instructions, but events of their own.
APPLE = Vendor("Apple", (), {"core_active_cycle": "cycles", "inst_all": "instructions"}, {})


class Dialect:
    """The names of one run's events. Its maker is the `cpu`'s, or else what the names show."""

    def __init__(self, events: Iterable[str], cpu: Cpu | None) -> None:
        self._table = cpu.events if cpu else None
        own = _events_of(self._table) if self._table else ()
        self.vendor = _vendor_of(own) or _vendor_of(events)
        self._meanings = dict(self.vendor.meanings) if self.vendor else {}
        if self._table:
            self._meanings = _by_code(self._table) | _generic_on_intel(self._table) | self._meanings

    def meaning(self, event: str) -> str:
        """One name for all that count the same thing. `event` is as `parse_name` leaves it."""
        while (known := self._meanings.get(event := _amd_code(event))) and _amd_code(
            known
        ) != event:
            event = known
        return event

    def why_no(self, quantity: str) -> str:
        """For H, M or C, where no event of the run bears on it."""
        if self._table and (terms := self._table.terms(quantity)):
            return f"no event that was counted gives it; count {' and '.join(terms)}"
        if self.vendor is None:
            examples = (
                f"{it.sources[quantity]} on {it.name}"
                for it in (INTEL, AMD, ARM)
                if quantity in it.sources
            )
            return (
                f"no event is known by its name to count it, such as {', or '.join(examples)}; "
                "raw codes need `stat --cpu`"
            )
        if source := self.vendor.sources.get(quantity):
            return f"no event that was counted gives it; on {self.vendor.name}, count {source}"
        return f"pagelab knows no event for it on {self.vendor.name}'s CPUs"


def _events_of(table: Events) -> list[str]:
    return [*table.codes, *(name for it in table.quantities for name in table.terms(it) or ())]


def _vendor_of(events: Iterable[str]) -> Vendor | None:
    for name in map(parse_name, events):
        if ARM_PMU.fullmatch(name.pmu):
            return APPLE if name.pmu.startswith("apple") else ARM
        if name.pmu.startswith("cpu_"):
            return INTEL
        if found := [it for it in (INTEL, AMD, ARM) if name.event.startswith(it.signs)]:
            return found[0]
    return None


def _amd_code(event: str) -> str:
    name, *masks = event.split(".")
    number, bits = _MASKED.get(name, (0, {}))
    if not masks or not bits.keys() >= set(masks):
        return event
    mask = 0
    for each in masks:
        mask |= bits[each]
    return f"r{mask << 8 | number:x}"


def _by_code(table: Events) -> dict[str, str]:
    """The names of a CPU's codes, and of those that differ from Intel's only by a known mask."""
    names: dict[int, str] = {}
    for text, code in table.codes.items():
        name = parse_name(text).event
        event, mask = code & 0xFF, code >> 8 & 0xFF
        if name.endswith(".walk_completed") and mask == 0x0E:
            sizes = {"4k": 0x02, "2m_4m": 0x04, "1g": 0x08}
            names |= {bit << 8 | event: f"{name}_{size}" for size, bit in sizes.items()}
        if name.endswith(".stlb_hit") and mask == 0x60:
            names |= {0x2000 | event: f"{name}_4k", 0x4000 | event: f"{name}_2m"}
        if re.search(r"\.walk_(active|pending)$", name):
            names[code & 0xFFFF] = f"{name.partition('.')[0]}.walk_pending"
        names[code] = name
    return {f"r{code:x}": name for code, name in names.items()}


def _generic_on_intel(table: Events) -> dict[str, str]:
    """Linux gives these names to the walks that start until Broadwell, and then to those that end.

    On Sierra Forest, the one for fetches is another event altogether.
    """
    if "dtlb_load_misses.walk_completed" not in table.codes:
        return {}
    masks = {parse_name(name).event.rpartition(".")[2] for name in table.codes}
    mask = "walk_completed" if masks & {"walk_active", "walk_pending"} else "miss_causes_a_walk"
    names = {event: f"{event}.{mask}" for event in ("dtlb_load_misses", "dtlb_store_misses")}
    return names | ({} if "walk_pending" in masks else {"itlb_load_misses": f"itlb_misses.{mask}"})
