"""The metrics of one run or configuration; `docs/stat.md` defines each."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Literal

from pagelab.host.events import TLB_QUANTITIES
from pagelab.stat.analysis import formulas
from pagelab.stat.analysis.figures import Figure, Figures, Known, derive, look_up
from pagelab.stat.analysis.formulas import WalkCosts, per_kilo_instruction, ratio, share_of_sum

Scope = Literal["all", "user"]
MODES = ("", ":u", ":k")
SIDES = ("", "load_", "store_", "fetch_")
CACHES = ("l1d", "l2", "llc")
#: What the metrics need of a PMU, in each mode.
HARDWARE = (
    "cycles",
    "instructions",
    *(side + name for side in SIDES for name in TLB_QUANTITIES),
    *(f"{cache}_misses" for cache in CACHES),
    "backend_stalls",
)
#: What describes a whole run, whatever the scope.
TOTALS = ("runtime", "user_time", "system_time", "faults", "energy")
#: Before a zone's name, for its part of the energy.
ZONE = "energy:"


def scope_of(quantities: Figures) -> Scope:
    """`user` where the kernel's work was out of sight."""

    def knows(mode: str) -> bool:
        return any(isinstance(quantities.get(name + mode), Known) for name in HARDWARE)

    return "user" if knows(":u") and not knows("") else "all"


def metrics_of(quantities: Figures, costs: WalkCosts, scope: Scope) -> dict[str, Figure]:
    """The metrics without a mode's suffix cover the `scope`."""
    widest = ":u" if scope == "user" else ""

    def of(formula: Callable[..., float], *names: str, mode: str = widest) -> Figure:
        return derive(formula, *(look_up(quantities, name + mode) for name in names))

    metrics = {name: look_up(quantities, name) for name in TOTALS}
    metrics |= {name: it for name, it in quantities.items() if name.startswith(ZONE)}
    metrics |= {name: look_up(quantities, name + widest) for name in HARDWARE}
    for mode in MODES:
        for name in ("instructions", "walk_cycles"):
            metrics[name + mode] = look_up(quantities, name + (mode or widest))
        metrics[f"ipc{mode}"] = of(ratio, "instructions", "cycles", mode=mode or widest)
    for mode, side in product(MODES, SIDES):
        walks, walk_cycles = f"{side}walks", f"{side}walk_cycles"
        in_mode = partial(of, mode=mode or widest)
        metrics |= {
            f"{side}walk_share{mode}": in_mode(ratio, walk_cycles, "cycles"),
            f"{side}walks_pki{mode}": in_mode(per_kilo_instruction, walks, "instructions"),
            f"{side}cycles_per_walk{mode}": in_mode(ratio, walk_cycles, walks),
        }
    for side in SIDES:
        metrics[f"{side}l2_hits_pki"] = of(per_kilo_instruction, f"{side}l2_hits", "instructions")
    for name in ("cycles", "walks", "walk_cycles"):
        metrics[f"kernel_share_of_{name}"] = of(ratio, f"{name}:k", name, mode="")
    metrics["kernel_share_of_time"] = of(share_of_sum, "system_time", "user_time", mode="")
    metrics["fetch_share_of_walk_cycles"] = of(share_of_sum, "fetch_walk_cycles", "walk_cycles")
    cold_walks = look_up(quantities, "cold_walks")
    metrics["cold_walk_share"] = derive(formulas.cold_share, cold_walks, metrics["walks"])
    metrics["backend_stall_share"] = of(ratio, "backend_stalls", "cycles")
    for name in (f"{cache}_misses" for cache in CACHES):
        metrics[f"{name}_pki"] = of(per_kilo_instruction, name, "instructions")
    bounds = {
        "perfect_mmu_llc": costs.llc,
        "perfect_mmu_l2": costs.l2,
        "perfect_mmu_l1": costs.l1,
        "perfect_tlb": costs.tlb,
    }
    for name, cost in bounds.items():
        formula = partial(formulas.share_at_cost, cost=cost)
        metrics[name] = derive(formula, metrics["walks"], metrics["cycles"], source="predicted")
    metrics["walks_per_llc_miss"] = of(ratio, "walks", "llc_misses")
    metrics["spared_by_virtual_caches"] = derive(
        formulas.spared_by_virtual_caches,
        metrics["walks"],
        metrics["llc_misses"],
        source="predicted",
    )
    return metrics
