"""Tailored Page Sizes, CoLT and RMM against reservation-based THP, on the paper's TLBs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pagelab
from markdown_table import format_table
from pagelab.sim.results import DesignResult
from reproduce.cells import mean, percent
from reproduce.lab import Lab
from reproduce.programs import large_programs

BASELINE = "reservation"
RIVALS = {"TPS": "tps", "CoLT": "colt:huge=true", "RMM": "rmm:huge=true"}
#: The share of free memory in blocks below 2M. The paper's figure gives no number.
FRAGMENTATION = 0.9
#: Below this many events in 1,000 instructions there is nothing worth removing.
_LEAST_RATE = 0.5

Measure = Callable[[DesignResult], float | None]


def warm_l1_misses(result: DesignResult) -> float:
    """First touches are left out: they vanish in the paper's long runs, but not in these."""
    return result.l1_misses - result.cold_misses


def warm_walk_refs(result: DesignResult) -> float:
    """First touches are taken to read as many entries as the other walks."""
    return result.walk_refs * (1 - result.cold_walks / result.walks) if result.walks else 0.0


def user_time(result: DesignResult) -> float | None:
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


def speedups(simulation: pagelab.Simulation) -> list[float | None]:
    before, *after = map(user_time, simulation.results)
    return [before / it - 1 if before and it else None for it in after]


def table(simulations: Mapping[str, pagelab.Simulation]) -> str:
    shares = {
        name: [*removed(it, warm_l1_misses), *removed(it, warm_walk_refs), *speedups(it)]
        for name, it in simulations.items()
    }
    rates = {
        name: [f"{rate(it, count):.2f}" for count in (warm_l1_misses, warm_walk_refs)]
        for name, it in simulations.items()
    }
    shares["mean"] = [mean(column) for column in zip(*shares.values(), strict=True)]
    header = ["program", "THP's L1 misses", "THP's walk reads"]
    header += [f"{what}: {it}" for what in ("L1", "reads", "speed-up") for it in RIVALS]
    rows = ([name, *rates.get(name, ["", ""]), *map(percent, it)] for name, it in shares.items())
    return format_table(header, rows)


def _simulate(lab: Lab, scenario: str, name: str, trace: Path) -> pagelab.Simulation:
    options: dict[str, Any] = {"cpu": "skylake", "designs": [BASELINE, *RIVALS.values()]}
    if scenario == "smt":
        options["sibling"] = trace
    if scenario == "fragmented":
        options["settings"] = {"fragmentation": FRAGMENTATION}
    study = lab.studies.get(name)
    if study and study.fit and "walk_cycles" in study.count_sources:
        options["study"] = lab.directory(name)
    return lab.simulate(f"{name}-{scenario}", trace, **options)


def section(lab: Lab) -> str:
    # A server's trace holds its loading too, which its study does not time.
    traces = {
        it.name: lab.directory(it.name) / "program.trace"
        for it in lab.programs
        if not it.is_server and not lab.studies[it.name].untraced_because
    }
    traces |= {it.name: lab.trace(it) for it in large_programs(lab.small)}
    alone, smt, fragmented = (
        table({name: _simulate(lab, scenario, name, trace) for name, trace in traces.items()})
        for scenario in ("alone", "smt", "fragmented")
    )
    return (
        "## Translation designs\n\n"
        '"Tailored Page Sizes" finds that, against reservation-based THP, TPS removes 98.0% of the '
        "L1 misses, CoLT 36.6% and RMM none, and that TPS and RMM remove about 98% of the walks' "
        "reads. Its mean speed-ups are 15.7% for TPS, 2.7% for CoLT and 9.4% for RMM, and with SMT "
        "21.6%, 4.7% and 15.2%. Under fragmentation TPS still removes many misses, but few of "
        "GUPS's.\n\n"
        "Counts are simulated on `skylake`, without first touches; THP's are per 1,000 "
        "instructions, and the others are the share of those that a design removes, where THP has "
        f"at least {_LEAST_RATE}. Speed-ups are "
        "predicted from each program's study by the paper's three-part estimate.\n\n"
        f"Alone:\n\n{alone}\nWith a copy of the program on the same core:\n\n{smt}\n"
        f"With {FRAGMENTATION:.0%} of free memory in blocks below 2M:\n\n{fragmented}"
    )
