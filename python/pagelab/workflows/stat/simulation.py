"""The simulator in the place of counters that a machine lacks."""

from collections.abc import Callable
from operator import mul
from pathlib import Path

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.host.cpu import Cpu
from pagelab.host.isolation import pinned
from pagelab.layouts.layout import Layout
from pagelab.models.mmu.figures import Figure, Figures, Known, Unknown, derive, look_up
from pagelab.models.mmu.formulas import ratio
from pagelab.models.mmu.metrics import CACHES, HARDWARE
from pagelab.sim.recording import TraceInfo, pool_bases, record_trace, run_traced
from pagelab.sim.results import Detail, Simulation
from pagelab.sim.simulator import Experiment, replay_layouts
from pagelab.sim.variants import Variant
from pagelab.workflows.stat.runs import Case, Runs, layout_of
from pagelab.workflows.stat.summary import Observation

#: A native run passes for one of the two layouts if all but this share of its memory was so.
_STRAY_SHARE = 0.05


def simulate_pages(runs: Runs, cases: list[Case], cpu: Cpu, detail: Detail) -> Simulation:
    """Both page sizes in one run, for cases that share their setup."""
    small, huge = layout_of("4K"), layout_of("2M")

    def succeeded(info: TraceInfo) -> TraceInfo:
        if info.failure:
            raise PagelabError(f"under Valgrind the program {info.failure}")
        return info

    # A program may size its buffers by the number of its cores.
    def trace(listen: Callable[[Path], _native.Recorder]) -> TraceInfo:
        with pinned(runs.pinning):
            return succeeded(run_traced(runs.arguments, listen, detail, small, runs.streams))

    with runs.setups.applied(cases[0].setup):
        if any(case.has_huge_bss for case in cases):
            # Where the bss lies is known only once the program has ended.
            stored = runs.setups.scratch / "trace"
            with pinned(runs.pinning):
                succeeded(record_trace(runs.arguments, stored, detail, small, runs.streams))
            return replay_layouts(stored, cpu, {"4K": small, "2M": huge})
        huge = Layout(window for window in huge.windows if window.pool != "bss")
        experiment = Experiment(cpu, [Variant("4K", "4K", small), Variant("2M", "2M", huge)])
        return experiment.follow(trace, detail, pool_bases(small), "")


def simulated_pages(case: Case) -> str | Unknown:
    """The layout whose simulation stands for a case."""
    if case.pages != "native":
        return case.pages
    peak = case.series.footprint.peak if case.series.footprint else None
    share = (peak.huge or 0) / max(1, peak.anonymous) if peak else 0
    if _STRAY_SHARE < share < 1 - _STRAY_SHARE:
        return Unknown(
            f"natively {share:.0%} of the anonymous memory is on huge pages, and the simulator "
            "cannot know which part; 4K and 2M are the two ends"
        )
    return "4K" if share <= _STRAY_SHARE else "2M"


def simulated_quantities(simulation: Simulation, case: Case) -> dict[str, Figure]:
    names = [f"{name}:u" for name in HARDWARE if name != "cycles"]
    if isinstance(pages := simulated_pages(case), Unknown):
        return dict.fromkeys(names, pages)
    result = next(it for it in simulation.results if it.design == pages)
    figures: dict[str, Figure] = dict.fromkeys(names, Unknown("the simulator does not model it"))
    counts = {"instructions": simulation.instructions}
    for side, misses in (("", result), ("fetch_", result.fetches)):
        if misses:
            counts |= {f"{side}walks": misses.walks, f"{side}walk_cycles": misses.walk_cycles}
    served = [level.data_refs or 0 for level in result.caches]
    for cache, next_level in zip(CACHES, (1, 2, len(served) - 1), strict=True):
        if simulation.detail != "lines":
            figures[f"{cache}_misses:u"] = Unknown("add --detail lines, which takes much longer")
        elif 0 < next_level < len(served):
            counts[f"{cache}_misses"] = sum(served[next_level:])
    return figures | {f"{name}:u": Known(count, "simulated") for name, count in counts.items()}


def stand_in_for_pmu(observation: Observation, simulated: Figures, clock_hz: float) -> None:
    """What includes the kernel stays unknown, since Valgrind does not see it."""
    figures = observation.figures()
    cycles = derive(mul, figures["user_time"], Known(clock_hz), source="converted")
    hidden = Unknown("the simulator does not see the kernel")
    observation.supplied = {f"{name}{mode}": hidden for name in HARDWARE for mode in ("", ":k")}
    observation.supplied |= {**simulated, "cycles:u": cycles}


def price_walks(observation: Observation, simulated: Figures) -> None:
    """Fills in missing walk cycles: measured walks times simulated cycles a walk."""
    figures = observation.figures()
    for side in ("", "fetch_"):
        walks, cycles = f"{side}walks", f"{side}walk_cycles"
        price = derive(ratio, simulated[f"{cycles}:u"], simulated[f"{walks}:u"])
        for mode in ("", ":u"):
            if isinstance(look_up(figures, cycles + mode), Unknown):
                measured = look_up(figures, walks + mode)
                observation.supplied[cycles + mode] = derive(mul, measured, price)


def describe(no_pmu: str | None, clock_hz: float) -> str:
    overlap = "Simulated walks never overlap, so their cycles tend to be too many."
    if no_pmu:
        return (
            f"Walks are simulated, and cycles are measured user time at the measured "
            f"{clock_hz / 1e9:.2f} GHz, because {no_pmu}. {overlap}"
        )
    return (
        "This CPU cannot count walk cycles, so they are its measured walks times the simulated "
        f"cycles of a walk in user mode. {overlap}"
    )
