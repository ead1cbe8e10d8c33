"""What the three ways into `stat` share."""

from collections.abc import Iterable
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.formats.readings import Counts, mean_by_zone
from pagelab.formats.recordings import read_recording
from pagelab.host.cpu import Cpu, describes, is_host_preset
from pagelab.host.isolation import Disturbance, disturbances
from pagelab.host.machine import this_processor
from pagelab.run.counters import CounterPlan, plan_counters, why_no_kernel_counts, why_no_pmu
from pagelab.run.energy import Meter
from pagelab.stat.analysis.metrics import HARDWARE, MODES
from pagelab.stat.results import RegionMisses, SampledMisses

_COUNTED_WHOLE = ("l2_hits", "misses", "stalls")


def require_counts(repeats: int, functions: int) -> None:
    if repeats < 1 or functions < 0:
        raise PagelabError("stat needs --repeats of 1 or more, and --functions of 0 or more")


def plan_for(cpu: Cpu, events: str | Iterable[str]) -> CounterPlan:
    # Counting the modes apart takes further passes, which hits, caches and stalls are not worth.
    is_user_only = why_no_kernel_counts()
    by_mode = [it for it in HARDWARE if is_user_only or not it.endswith(_COUNTED_WHOLE)]
    quantities = [*HARDWARE, *(name + mode for name in by_mode for mode in MODES)]
    extra = [events] if isinstance(events, str) else events
    plan = plan_counters(cpu, [*quantities, "faults"], extra)
    if no_pmu := why_no_pmu(cpu, cores=()):  # That the CPU lacks an event is then beside the point.
        plan.missing.update({name: no_pmu for name in plan.missing if "walk_cycles" in name})
    return plan


def counts_walk_cycles(plan: CounterPlan) -> bool:
    return not {"walk_cycles", "walk_cycles:u"} <= plan.missing.keys()


def other_cpu_caveats(cpu: Cpu) -> list[str]:
    if is_host_preset(cpu) or describes(cpu, this_processor()):
        return []
    return [
        f"This machine is no {cpu.name}. What is measured is its own, while the bounds' costs and "
        f"whatever is simulated are those of {cpu.name}, so a share of cycles mixes the two."
    ]


def add_energy(counts: Counts, meters: list[Meter]) -> None:
    if energies := [it.energy for it in meters if it.energy]:
        counts.energy_zones = mean_by_zone([it.zones for it in energies])
        counts.energy = sum(counts.energy_zones.values())
    else:
        counts.missing["energy"] = str(meters[0].missing)


def read_samples(samples: StrPath | None, top: int) -> tuple[SampledMisses | None, list[str]]:
    """What misses most in a `perf` recording, and its caveats."""
    if samples is None:
        return None, []
    recording = read_recording(Path(samples))
    total = recording.by_address.total()
    regions = [
        RegionMisses(address=address, share=count / total)
        for address, count in (+recording.by_address).most_common(top)
    ]
    functions = recording.functions(top)
    misses = SampledMisses(samples=recording.samples, functions=functions, regions=regions)
    return misses, list(recording.caveats)


def describe_disturbances(
    cpus: list[int], seen: list[Disturbance], node: int | None = None
) -> list[str]:
    return [f"The measurement may be disturbed: {it}." for it in disturbances(cpus, node) + seen]
