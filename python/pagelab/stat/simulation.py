"""The simulator in the place of counters that a machine lacks."""

import time
from collections.abc import Callable
from operator import mul
from pathlib import Path
from statistics import fmean

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.files import scratch_directory
from pagelab.host.cpu import Cpu
from pagelab.host.events import TLB_QUANTITIES
from pagelab.host.hugepages import why_no_thp
from pagelab.host.isolation import pinned
from pagelab.layouts.layout import HEAP_POOLS, PAGE_2M, Layout
from pagelab.sim.functions import simulated_functions
from pagelab.sim.native import choose_bursts
from pagelab.sim.printed import require_native_output
from pagelab.sim.recording import TraceInfo, pool_bases, record_trace, run_traced
from pagelab.sim.results import Detail, Simulation, misses_by_kind
from pagelab.sim.simulator import Experiment, replay_layouts
from pagelab.sim.valgrind import find_valgrind, has_valgrind
from pagelab.sim.variants import Variant
from pagelab.stat.analysis.figures import Figure, Figures, Known, Unknown, derive, look_up
from pagelab.stat.analysis.formulas import ratio
from pagelab.stat.analysis.metrics import CACHES, HARDWARE
from pagelab.stat.runs import Case, Runs, layout_of
from pagelab.stat.summary import BRIEF_PEAK, Observation

#: A native run passes for one of the two layouts if all but this share of its memory was so.
_STRAY_SHARE = 0.05
#: Seconds of user time from which tracing's slowness shows, and the least that it adds to them.
_LONG_ENOUGH, _LEAST_SLOWDOWN = 0.5, 0.5
_STOPS_BY_THE_CLOCK = Unknown(
    "the program took hardly longer under the tracer, so it seems to stop by the clock, and the "
    "simulation saw only part of its work; give it a fixed amount of work"
)


def supply_counts(
    runs: Runs, cases: list[Case], cpu: Cpu, detail: Detail, no_pmu: str | None
) -> None:
    """Simulates each setup once, and gives its observations what they lack."""
    clock_hz = _native.clock_rate()
    for setup in runs.setups.scripts:
        group = [case for case in cases if case.setup == setup]
        observations = [it for case in group for it in case.series.observations]
        runtime = min(it.counts.runtime or 0 for it in observations)
        user_time = fmean(it.counts.user_time or 0 for it in observations)
        try:
            if (
                user_time > _LONG_ENOUGH and has_valgrind()
            ):  # So that building the tracer is not timed.
                with scratch_directory() as scratch:
                    find_valgrind().tool_directory(scratch)
            with runs.setups.applied(setup):
                started = time.perf_counter()
                outcome = _simulate_pages(runs, group, cpu, detail)
                is_partial = stops_by_the_clock(runtime, user_time, time.perf_counter() - started)
        except PagelabError as error:
            runs.caveats.append(f"The simulation failed: {error}.")
            for case in group:
                case.is_untraceable = True
            continue
        for case in group:
            simulated = _simulated_quantities(outcome, case)
            for result in (it for it in outcome.results if it.design == simulated_pages(case)):
                case.series.simulated_walks = misses_by_kind(result.profile or [])
            for observation in case.series.observations:
                if no_pmu:
                    stand_in_for_pmu(observation, simulated, clock_hz, is_partial)
                else:
                    _price_walks(observation, simulated)
        runs.caveats += [_describe(no_pmu, observations[0], clock_hz), *outcome.caveats]
        if len(runs.setups.scripts) > 1:
            runs.caveats.append(
                "The simulator sees what a setup changes in the program, but not in the machine; "
                "it has no prefetchers."
            )


def supply_functions(runs: Runs, cases: list[Case], cpu: Cpu, top: int) -> None:
    case = next((it for it in cases if it.pages == "4K"), cases[0])
    if case.is_untraceable:
        return
    try:
        with runs.setups.applied(case.setup), pinned(runs.pinning):
            case.series.functions = simulated_functions(runs.arguments, cpu, runs.streams, top)
    except PagelabError as error:
        runs.caveats.append(f"The functions that miss most are unknown: {error}.")
    if case.series.functions and simulated_pages(case) != "4K":
        runs.caveats.append("The functions were simulated on 4K pages.")


def stops_by_the_clock(runtime: float, user_time: float, traced_runtime: float) -> bool:
    return user_time > _LONG_ENOUGH and traced_runtime - runtime < _LEAST_SLOWDOWN * user_time


def _simulate_pages(runs: Runs, cases: list[Case], cpu: Cpu, detail: Detail) -> Simulation:
    """Both page sizes in one run, for cases that share their setup."""
    small, huge = layout_of("4K"), layout_of("2M")
    bursts = choose_bursts("auto", False, small, None)

    def succeeded(info: TraceInfo) -> TraceInfo:
        if info.failure:
            raise PagelabError(f"under the tracer the program {info.failure}")
        assert cases[0].printed
        digests = [digest for case in cases for digest in case.digests]
        require_native_output(runs.streams, cases[0].printed, digests, info.caveats)
        return info

    # A program may size its buffers by the number of its cores.
    def trace(listen: Callable[[Path], _native.Recorder]) -> TraceInfo:
        with pinned(runs.pinning):
            return succeeded(
                run_traced(runs.arguments, listen, detail, small, runs.streams, bursts=bursts)
            )

    if any(case.has_frames for case in cases):
        # Where static data and shared memory lie is known only once the program has ended.
        stored = runs.setups.scratch / "trace"
        with pinned(runs.pinning):
            succeeded(
                record_trace(runs.arguments, stored, detail, small, runs.streams, bursts=bursts)
            )
        return replay_layouts(stored, cpu, {"4K": small, "2M": huge}, profile=True)
    huge = Layout(window for window in huge.windows if window.pool in HEAP_POOLS)
    variants = [Variant("4K", "4K", small), Variant("2M", "2M", huge)]
    experiment = Experiment(cpu, variants, profile=True)
    return experiment.follow(trace, detail, pool_bases(small), "")


def simulated_pages(case: Case) -> str | Unknown:
    """The layout whose simulation stands for a case."""
    if case.pages != "native":
        return case.pages
    peak, footprint = case.peak, case.series.footprint
    if peak is None and footprint and footprint.peak_bytes > PAGE_2M and not why_no_thp():
        return Unknown(f"{BRIEF_PEAK.reason}; --pages 4K,2M gives the two ends")
    share = (peak.huge or 0) / max(1, peak.anonymous) if peak else 0
    if _STRAY_SHARE < share < 1 - _STRAY_SHARE:
        return Unknown(
            f"natively {share:.0%} of the anonymous memory is on huge pages, and the simulator "
            "cannot know which part; --pages 4K,2M gives the two ends"
        )
    return "4K" if share <= _STRAY_SHARE else "2M"


def _simulated_quantities(simulation: Simulation, case: Case) -> dict[str, Figure]:
    names = [f"{name}:u" for name in HARDWARE if name != "cycles"]
    if isinstance(pages := simulated_pages(case), Unknown):
        return dict.fromkeys(names, pages)
    result = next(it for it in simulation.results if it.design == pages)
    figures: dict[str, Figure] = dict.fromkeys(names, Unknown("the simulator does not model it"))
    counts = {"instructions": simulation.instructions}
    for side, misses in (("", result), ("fetch_", result.fetches)):
        if misses:
            counts |= {side + name: getattr(misses, name) for name in TLB_QUANTITIES}
    served = [level.data_refs or 0 for level in result.caches]
    for cache, next_level in zip(CACHES, (1, 2, len(served) - 1), strict=True):
        if simulation.detail != "lines":
            figures[f"{cache}_misses:u"] = Unknown("add --detail lines, which takes much longer")
        elif 0 < next_level < len(served):
            counts[f"{cache}_misses"] = sum(served[next_level:])
    if result.cold_walks is not None:
        figures["cold_walks"] = Known(result.cold_walks, "simulated")
    return figures | {f"{name}:u": Known(count, "simulated") for name, count in counts.items()}


def stand_in_for_pmu(
    observation: Observation, simulated: Figures, clock_hz: float, is_partial: bool = False
) -> None:
    """Keeps what was counted in user mode. No tracer sees the kernel, so all else goes."""
    figures = observation.figures()
    cycles = derive(mul, figures["user_time"], Known(clock_hz), source="converted")
    hidden = Unknown("the simulator does not see the kernel")
    supplied = observation.supplied
    supplied |= {f"{name}{mode}": hidden for name in HARDWARE for mode in ("", ":k")}
    supplied |= {**simulated, "cycles:u": _STOPS_BY_THE_CLOCK if is_partial else cycles}
    if not is_partial:
        of_tlbs = tuple(f"{name}:u" for name in TLB_QUANTITIES)
        counted = (name for name in figures if name.endswith(":u") and not name.endswith(of_tlbs))
        supplied |= {name: it for name in counted if isinstance(it := figures[name], Known)}


def _price_walks(observation: Observation, simulated: Figures) -> None:
    """Fills in missing walk cycles: measured walks times simulated cycles a walk."""
    figures = observation.figures()
    for side in ("", "fetch_"):
        walks, cycles = f"{side}walks", f"{side}walk_cycles"
        price = derive(ratio, simulated[f"{cycles}:u"], simulated[f"{walks}:u"])
        for mode in ("", ":u"):
            if isinstance(look_up(figures, cycles + mode), Unknown):
                measured = look_up(figures, walks + mode)
                observation.supplied[cycles + mode] = derive(mul, measured, price)


def _describe(no_pmu: str | None, observation: Observation, clock_hz: float) -> str:
    overlap = "Simulated walks never overlap, so their cycles tend to be too many."
    if not no_pmu:
        return (
            "This CPU cannot count walk cycles, so they are its measured walks times the simulated "
            f"cycles of a walk in user mode. {overlap}"
        )
    conversion = f", and cycles are measured user time at the measured {clock_hz / 1e9:.2f} GHz"
    has_cycles = "cycles:u" in observation.counts.quantities
    return f"Walks are simulated{'' if has_cycles else conversion}, because {no_pmu}. {overlap}"
