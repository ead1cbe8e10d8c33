"""The paper's Section 6: whether the guest can tell that the pager is there."""

from collections.abc import Mapping

from pagelab.big.recipes.distributions import GUEST_CYCLES, describe, tail_plot
from pagelab.big.recipes.latency import measurements
from pagelab.big.recipes.memcached import FILL
from pagelab.big.recipes.recipe import MEASURED, SIMULATED, Findings, Guest, Outcome, Recipe, Row
from pagelab.big.recipes.scripts import MEMCACHED, script
from pagelab.units import GIB

_EVENTS = ("timestamps", "touches", "insertions")
#: The source and the unit of each. Untimed guests are the control: there the host does show.
_CLOCKS = {"timed": (SIMULATED, GUEST_CYCLES), "untimed": (MEASURED, "host cycles (measured)")}


def _guests(memory: int) -> list[Guest]:
    text = script(measurements(memory), MEMCACHED, FILL)
    return [
        Guest(f"{clock}-{name}", text, memory, ("memcached",), name == "paged", clock == "timed")
        for clock in _CLOCKS
        for name in ("unpaged", "paged")
    ]


def _analyse(outcomes: Mapping[str, Outcome]) -> Findings:
    findings = Findings([], [])
    for clock, (source, unit) in _CLOCKS.items():
        for events in _EVENTS:
            name = f"{events}, {clock}"
            unpaged, paged = (
                outcomes[f"{clock}-{it}"].table(f"{events}.csv") for it in ("unpaged", "paged")
            )
            row: Row = {"events": name}
            for figure in ("mean", "p99.9"):
                row[f"{figure}_unpaged"] = describe(unpaged)[figure]
                row[f"{figure}_paged"] = describe(paged)[figure]
            findings.rows.append(row | {"identical": unpaged.equals(paged), "source": source})
            both = {"without the pager": unpaged, "with the pager": paged}
            findings.plots.append(tail_plot(f"{events}-{clock}", name.capitalize(), both, unit))
            if clock == "timed" and not unpaged.equals(paged):
                findings.warnings.append(
                    f"the timed {events} differ, so guest time is not independent of the host "
                    "with this QEMU and kernel"
                )
    return findings


RECIPE = Recipe(
    "The same latencies with and without the pager",
    "A guest that fits in memory takes timestamps, touches pages and fills memcached, without the "
    "pager and with it. Timed, the two histograms should be identical. Untimed, they show the "
    "emulator, the pager and the host's load, all of which guest time leaves out. No two untimed "
    "runs are identical, and on a busy host the load outweighs the pager.",
    GIB,
    _guests,
    _analyse,
    needs_eviction=True,
)
