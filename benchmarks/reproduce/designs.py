"""Tailored Page Sizes, CoLT and RMM against reservation-based THP, on the paper's TLBs."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import pagelab
from markdown_table import format_table
from pagelab.models.anchored import L2_HIT_CYCLES
from pagelab.sim.results import DesignResult
from pagelab.units import MIB
from reproduce.cells import mean, median, percent
from reproduce.lab import Lab
from reproduce.programs import unstudied_programs

BASELINE = "reservation"
RIVALS = {
    "TPS": "tps",
    "TPS, migrating": "tps:merging=migrate",
    "CoLT": "colt:huge=true",
    "RMM": "rmm:huge=true",
}
DESIGNS = [BASELINE, *RIVALS.values()]
#: The share of free memory in blocks below 2M. The paper's figure gives no number.
FRAGMENTATION = 0.9
#: Below this many events in 1,000 instructions there is nothing worth removing.
_LEAST_RATE = 0.5
_SPARE_MEMORY = 1.05
_PAGE_TABLE_MEGABYTES = 4

Measure = Callable[[DesignResult], float | None]


def warm_l1_misses(result: DesignResult) -> float:
    """First touches are left out: they vanish in the paper's long runs, but not in these."""
    return result.l1_misses - (result.cold_misses or 0)


def _warm_share_of_walks(result: DesignResult) -> float:
    """First touches are taken to cost as much as the other walks."""
    return 1 - (result.cold_walks or 0) / result.walks if result.walks else 0.0


def warm_walk_refs(result: DesignResult) -> float:
    return result.walk_refs * _warm_share_of_walks(result)


def translation_cycles(result: DesignResult) -> float:
    """As if none overlapped with other work."""
    walking = result.walk_cycles * _warm_share_of_walks(result)
    return L2_HIT_CYCLES * warm_l1_misses(result) + walking


def three_part_time(result: DesignResult) -> float | None:
    """The paper's own estimate, which leaves the kernel out."""
    parts = result.prediction.three_part if result.prediction else None
    return parts.runtime - parts.system if parts else None


def rate(simulation: pagelab.Simulation, count: Measure) -> float:
    return 1000 * (count(simulation.results[0]) or 0) / simulation.instructions


def removed(simulation: pagelab.Simulation, count: Measure) -> list[float | None]:
    before, *after = map(count, simulation.results)
    if rate(simulation, count) < _LEAST_RATE:
        return [None] * len(after)
    return [1 - it / before if before and it is not None else None for it in after]


def speedups(simulation: pagelab.Simulation, time: Measure) -> list[float | None]:
    before, *after = map(time, simulation.results)
    return [before / it - 1 if before and it else None for it in after]


def priced_speedups(simulation: pagelab.Simulation, other_cycles: float) -> list[float | None]:
    return speedups(simulation, lambda result: other_cycles + translation_cycles(result))


def table(simulations: Mapping[str, pagelab.Simulation], cycles: Mapping[str, float]) -> str:
    shares = {
        name: [
            *removed(it, warm_l1_misses),
            *removed(it, warm_walk_refs),
            *priced_speedups(it, cycles[name]),
        ]
        for name, it in simulations.items()
    }
    rates = {
        name: " / ".join(f"{rate(it, count):.1f}" for count in (warm_l1_misses, warm_walk_refs))
        for name, it in simulations.items()
    }
    columns = list(zip(*shares.values(), strict=True))
    shares |= {"mean": list(map(mean, columns)), "median": list(map(median, columns))}

    def cells(row: list[float | None]) -> list[str]:
        by_rival = (row[index :: len(RIVALS)] for index in range(len(RIVALS)))
        return [" / ".join(map(percent, it, (0, 0, 1))) for it in by_rival]

    rows = ([name, rates.get(name, ""), *cells(row)] for name, row in shares.items())
    return format_table(["program", "THP's L1 misses / reads", *RIVALS], rows)


def _three_part_speedups(simulations: Mapping[str, pagelab.Simulation]) -> str:
    found = {name: speedups(it, three_part_time) for name, it in simulations.items()}
    rows = [[name, *map(percent, it)] for name, it in found.items() if mean(it) is not None]
    if not rows:
        return "No study was quiet enough for the paper's three-part estimate.\n"
    return (
        "Speed-ups by the paper's three-part estimate, where a study gives one. Its caveats are in "
        f"`simulations/`.\n\n{format_table(['program', *RIVALS], rows)}"
    )


def _with_just_enough_memory(design: str, alone: DesignResult) -> str:
    """As in the paper. Eager paging needs more than the others."""
    megabytes = (
        round(alone.require_memory().resident_bytes * _SPARE_MEMORY / MIB) + _PAGE_TABLE_MEGABYTES
    )
    return f"{design}{',' if ':' in design else ':'}memory={megabytes}M"


def _simulate(lab: Lab, name: str, trace: Path) -> list[pagelab.Simulation]:
    """Alone, with a sibling, and in fragmented memory."""
    study = lab.studies.get(name)
    has_model = study and study.fit and "walk_cycles" in study.count_sources
    basis = lab.directory(name) if has_model else None
    simulate = partial(lab.simulate, trace=trace, cpu="skylake", study=basis)
    alone = simulate(f"{name}-alone", designs=DESIGNS)
    tight = list(map(_with_just_enough_memory, DESIGNS, alone.results))
    return [
        alone,
        simulate(f"{name}-smt", designs=DESIGNS, sibling=trace),
        simulate(f"{name}-fragmented", designs=tight, settings={"fragmentation": FRAGMENTATION}),
    ]


def section(lab: Lab) -> str:
    # A server's trace holds its loading too, which its study does not time.
    studied = [
        it for it in lab.programs if not it.is_server and not lab.studies[it.name].untraced_because
    ]
    others = unstudied_programs(lab.small)
    cycles = {it.name: lab.user_cycles_on_2m(it) for it in studied + others}
    traces = {it.name: lab.directory(it.name) / "program.trace" for it in studied}
    traces |= {it.name: lab.trace(it) for it in others}
    scenarios = zip(*(_simulate(lab, name, trace) for name, trace in traces.items()), strict=True)
    by_name = [dict(zip(traces, it, strict=True)) for it in scenarios]
    alone, smt, fragmented = (f"{table(it, cycles)}\n{_three_part_speedups(it)}" for it in by_name)
    return (
        "## Translation designs\n\n"
        '"Tailored Page Sizes" finds that, against reservation-based THP, TPS removes 98.0% of the '
        "L1 misses, CoLT 36.6% and RMM none, and that TPS and RMM remove about 98% of the walks' "
        "reads. Its mean speed-ups are 15.7% for TPS, 2.7% for CoLT and 9.4% for RMM, and with SMT "
        "21.6%, 4.7% and 15.2%. Under fragmentation TPS still removes many misses, but few of "
        "GUPS's.\n\n"
        "Counts are simulated on `skylake`, without first touches; THP's are per 1,000 "
        "instructions. A design's cell holds the share of those L1 misses that it removes, the "
        f"share of those reads (each where THP has at least {_LEAST_RATE}), and its estimated "
        "speed-up. For that, time is the measured user cycles on 2M pages, plus the simulated walk "
        f"cycles and {L2_HIT_CYCLES} cycles an L1 miss.\n\n"
        f"Alone:\n\n{alone}\nWith a copy of the program on the same core:\n\n{smt}\n"
        f"With {FRAGMENTATION:.0%} of free memory in blocks below 2M:\n\n{fragmented}"
    )
