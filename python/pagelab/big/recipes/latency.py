"""The paper's Figures 3a and 3b."""

from collections.abc import Mapping

from pagelab.big.recipes.distributions import describe, tail_plot
from pagelab.big.recipes.recipe import SIMULATED, Findings, Guest, Outcome, Recipe, Row
from pagelab.big.recipes.scripts import script
from pagelab.units import GIB

_MOST_TIMESTAMPS = 4_000_000
_PAGES_IN_A_HUGE_ONE = 512
_LEAST_HUGE_SHARE = 0.95


def measurements(memory: int) -> str:
    return f"""
        huge_pages madvise
        step timestamps --count {min(memory // 2048, _MOST_TIMESTAMPS)} --out /out/timestamps.csv
        step touch --size "$(percent 80)" --out /out/touches.csv
    """


def _guests(memory: int) -> list[Guest]:
    huge = 'counted huge step touch --size "$(percent 80)" --huge --out /out/huge-touches.csv\n'
    return [Guest("guest", script(measurements(memory), huge), memory)]


def _analyse(outcomes: Mapping[str, Outcome]) -> Findings:
    guest, warnings = outcomes["guest"], []
    stamps = {"timestamps": guest.table("timestamps.csv")}
    touches = {"touches, 4K pages": guest.table("touches.csv")}
    huge = guest.table("huge-touches.csv")
    huge_faults = guest.growth("huge", "thp_fault_alloc") or 0
    if (share := huge_faults * _PAGES_IN_A_HUGE_ONE / huge["count"].sum()) >= _LEAST_HUGE_SHARE:
        touches["touches, 2M pages"] = huge
    else:
        warnings.append(
            f"the guest's kernel gave huge pages for only {share:.0%} of the memory that asked "
            "for them, so those touches are left out"
        )
    rows: list[Row] = [
        {"events": name, **describe(histogram), "source": SIMULATED}
        for name, histogram in (stamps | touches).items()
    ]
    plots = [
        tail_plot("timestamps", "From one timestamp to the next", stamps),
        tail_plot("touches", "The first touch of each 4 KiB", touches),
    ]
    return Findings(rows, plots, warnings)


RECIPE = Recipe(
    "Timestamp and page-touch latency",
    "A loop stores successive timestamps, so its tail is page faults and interrupts. Another "
    "writes to each 4 KiB of 80% of memory. Latencies are in guest cycles.",
    4 * GIB,
    _guests,
    _analyse,
)
