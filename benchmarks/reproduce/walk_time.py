"""The share of time in walks, and what 2M pages save of it."""

from dataclasses import dataclass

import pagelab
from markdown_table import format_table
from reproduce.cells import UNKNOWN, percent, times
from reproduce.lab import Lab


@dataclass(frozen=True)
class WalkTime:
    share_on_4k: float
    share_on_2m: float
    #: The paper's Equation 1; None if the walks that go took longer than the program.
    expected_speedup: float | None


def walk_time(cycles: tuple[float, float], walk_cycles: tuple[float, float]) -> WalkTime:
    """Each pair is for 4K and 2M pages."""
    expected = cycles[0] - walk_cycles[0] + walk_cycles[1]
    speedup = cycles[0] / expected if expected > 0 else None
    return WalkTime(walk_cycles[0] / cycles[0], walk_cycles[1] / cycles[1], speedup)


def _in_user_mode(study: pagelab.Study) -> list[str]:
    small, huge = study.layouts["all-4k"], study.layouts["all-2m"]
    if not all(it.user_time and "walk_cycles" in it.counts for it in (small, huge)):
        return [UNKNOWN] * 4
    found = walk_time(
        (small.user_time * study.clock_hz, huge.user_time * study.clock_hz),
        (small.counts["walk_cycles"], huge.counts["walk_cycles"]),
    )
    shares = [percent(found.share_on_4k, 0), percent(found.share_on_2m, 0)]
    return [*shares, times(found.expected_speedup), times(small.user_time / huge.user_time)]


def _speedup(study: pagelab.Study) -> str:
    if study.verdict.over_4k is None:
        return UNKNOWN
    it = study.verdict.over_4k.speedup
    return times(it.value) + (f" ({it.low:.2f}–{it.high:.2f})" if it.low is not None else "")


def _on_sandy_bridge(lab: Lab, name: str) -> str:
    """The paper's CPU, whose L2 TLB holds no 2M pages."""
    trace = lab.directory(name) / "program.trace"
    if not trace.exists():
        return UNKNOWN
    simulation = lab.simulate(f"{name}-sandybridge", trace, cpu="sandybridge", designs=["4k", "2m"])
    small, huge = simulation.results
    return times(huge.walks / small.walks)


def section(lab: Lab) -> str:
    header = ["program", "in walks, 4K", "in walks, 2M", "expected speed-up", "measured, user time"]
    header += ["measured, runtime", "walks on Sandy Bridge, 2M ÷ 4K"]
    rows = [
        [name, *_in_user_mode(study), _speedup(study), _on_sandy_bridge(lab, name)]
        for name, study in lab.studies.items()
    ]
    sources = {it.count_sources.get("walk_cycles", "absent") for it in lab.studies.values()}
    return (
        "## The share of time in walks\n\n"
        '"Performance Analysis of the Memory Management Unit under Scale-out Workloads" finds up '
        "to 16% of the time in walks, and speed-ups from 2M pages of up to 13.9%, which is up to "
        "3.8 points more than the saved walk cycles explain. On its Sandy Bridge, 2M pages raised "
        "the walks of two of seven programs.\n\n"
        f"Walk cycles are {' or '.join(sorted(sources))}, over measured user time converted to "
        "cycles. The last column is simulated.\n\n" + format_table(header, rows)
    )
