"""What a study found: the contents of `summary.json`, and all that the report shows."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import ClassVar

import pandas as pd
from pydantic import BaseModel

from pagelab.errors import PagelabError
from pagelab.host.cpu import Cpu
from pagelab.layouts.layout import ANONYMOUS_POOLS
from pagelab.models.fitted import Fit
from pagelab.models.samples import INPUTS
from pagelab.models.table import read_samples
from pagelab.models.validation import fit_models
from pagelab.runner.records import ALL_4K, NATIVE, RunRecord, SimulationFile, StudyFile, Subject
from pagelab.runner.verdict import Verdict, reach_verdict
from pagelab.sim.results import DesignResult, RegionMisses
from pagelab.stored import Document

_LEAST_POOL_SHARE = 0.9
_MOST_WALKS_OUTSIDE = 0.1


class LayoutSummary(BaseModel):
    samples: int
    #: Medians of measured values; times are in seconds.
    runtime: float
    user_time: float
    system_time: float
    faults: float
    anonymous_bytes: float | None
    #: The least of any sample.
    pool_share: float | None
    huge_share: float | None
    fastest: float
    slowest: float
    #: None unless a trace describes at least one of the samples.
    simulated: DesignResult | None


class RejectedRuns(BaseModel):
    layout: str
    runs: int
    #: The latest one's.
    reason: str


class Study(Document):
    """The results of a study."""

    FORMAT: ClassVar[str] = "pagelab-study-summary"

    subject: Subject
    clock_hz: float
    verdict: Verdict
    #: Whether the runs printed what the program prints without pagelab; None if that varies.
    output_unchanged: bool | None
    warnings: list[str]
    layouts: dict[str, LayoutSummary]
    rejected: list[RejectedRuns]
    #: The rest is None for a study that stopped after its baselines.
    untraced_because: str | None
    simulated_cpu: str | None
    simulated_instructions: int | None
    #: Simulated misses on 4K pages.
    profile: list[RegionMisses] | None
    fit: Fit | None


def summarise_study(
    study: StudyFile,
    runs: Sequence[RunRecord],
    simulation: SimulationFile | None,
    table: pd.DataFrame,
) -> Study:
    verdict = reach_verdict(runs)
    if verdict is None:
        raise PagelabError("the study has not run its baselines yet; start it again to continue")
    samples = [run for run in runs if not run.rejected]
    by_layout: dict[str, list[RunRecord]] = defaultdict(list)
    for run in samples:
        by_layout[run.layout].append(run)
    counts = simulation.counts if simulation else {}
    described = set(table.dropna(subset="walks")["layout"])
    layouts = {
        name: _summarise_layout(group, counts[name] if name in described else None)
        for name, group in by_layout.items()
    }

    warnings = _run_warnings(samples)
    if study.subject.warm_memory:
        warnings.append(
            "Free memory was touched just before each run, so that no run waited for a hypervisor "
            "to back it. A program that starts on cold memory pays more for its faults, above all "
            "on huge pages; --no-warm-memory measures that."
        )
    output_unchanged = _check_output(samples, warnings)
    rejected = _rejected(runs)
    if rejected:
        total = sum(each.runs for each in rejected)
        warnings.append(f"{total} run(s) failed or missed their layout, and are not samples.")
    fit = None
    if simulation:
        warnings += _simulation_warnings(study, simulation, table)
        if output_unchanged and simulation.trace_stdout_digest not in (
            None,
            samples[0].stdout_digest,
        ):
            warnings.append(
                "The traced run printed something other than every timed run, so it may have done "
                "other work; compare output/trace.stdout with output/native.stdout."
            )
        if unmeasured := set(simulation.layouts) - set(layouts):
            total = len(simulation.layouts)
            warnings.append(f"{len(unmeasured)} of {total} layouts have no sample.")
        try:
            usable = table if _is_described(table) else table.drop(columns=list(INPUTS))
            fit = fit_models(read_samples(usable))
        except PagelabError as error:
            warnings.append(f"There is no model: {error}.")
    trace = simulation and simulation.trace
    return Study(
        subject=study.subject,
        clock_hz=study.clock_hz,
        verdict=verdict,
        output_unchanged=output_unchanged,
        warnings=warnings,
        layouts=layouts,
        rejected=rejected,
        untraced_because=simulation.untraced_because if simulation else None,
        simulated_cpu=simulation.cpu.name if simulation and trace else None,
        simulated_instructions=trace.instructions if trace else None,
        profile=simulation.profile if simulation and trace else None,
        fit=fit,
    )


def _is_described(table: pd.DataFrame) -> bool:
    """Whether enough layouts have simulated counts for the models to use those."""
    return 2 * table.dropna(subset="walks")["layout"].nunique() > table["layout"].nunique()


def _summarise_layout(runs: list[RunRecord], simulated: DesignResult | None) -> LayoutSummary:
    def known(name: str) -> list[float]:
        return [value for run in runs if (value := getattr(run, name)) is not None]

    return LayoutSummary(
        samples=len(runs),
        runtime=statistics.median(known("runtime")),
        user_time=statistics.median(known("user_time")),
        system_time=statistics.median(known("system_time")),
        faults=statistics.median(known("faults")),
        anonymous_bytes=statistics.median(sizes) if (sizes := known("anonymous_bytes")) else None,
        pool_share=min(known("pool_share"), default=None),
        huge_share=min(known("huge_share"), default=None),
        fastest=min(known("runtime")),
        slowest=max(known("runtime")),
        simulated=simulated,
    )


def _rejected(runs: Sequence[RunRecord]) -> list[RejectedRuns]:
    reasons = {run.layout: run.rejected for run in runs if run.rejected}
    totals = Counter(run.layout for run in runs if run.rejected)
    return [
        RejectedRuns(layout=name, runs=totals[name], reason=why) for name, why in reasons.items()
    ]


def _check_output(samples: list[RunRecord], warnings: list[str]) -> bool | None:
    native = [run.stdout_digest for run in samples if run.layout == NATIVE]
    differing = sum(run.stdout_digest != native[0] for run in samples)
    if not differing:
        return True
    if len(native) < 2 or len(set(native)) > 1:
        return None
    warnings.append(
        f"The program's standard output was the same in all {len(native)} runs without pagelab, "
        f"but different in {differing} run(s) with it. Unless it prints times or addresses, do "
        "not trust this study; compare output/native.stdout with output/latest.stdout."
    )
    return False


def _run_warnings(samples: list[RunRecord]) -> list[str]:
    caveats = {caveat.rpartition(":")[0]: caveat for run in samples for caveat in run.caveats}
    warnings = [f"In some runs there were {caveat}." for caveat in caveats.values()]
    shares = [
        run.pool_share for run in samples if run.layout == ALL_4K and run.pool_share is not None
    ]
    if shares and (share := statistics.median(shares)) < _LEAST_POOL_SHARE:
        warnings.append(
            f"Only {share:.0%} of the program's anonymous memory is in the pools. The rest "
            "(stacks, and static data that is small or in libraries) keeps its page size in every "
            "layout, so this study cannot say what huge pages would do for it."
        )
    return warnings


def _hypervisor_warning(cpu: Cpu) -> str:
    gap = (
        "the simulator has to assume how the CPU caches the host's page table"
        if cpu.host_pages
        else f"the preset {cpu.name} lacks the nested walks and split huge pages that `host` models"
    )
    return (
        f"This machine runs under a hypervisor, and {gap}, so the simulated counts may not "
        "describe the machine. The measured runtimes hold."
    )


def _simulation_warnings(
    study: StudyFile, simulation: SimulationFile, table: pd.DataFrame
) -> list[str]:
    if simulation.untraced_because:
        return [
            f"There is no trace, because {simulation.untraced_because}. The layouts are growing "
            "and random windows over the memory that the program touched, and there is no miss "
            "profile and no H, M or C: the model has only page faults to go by. Only a new study "
            "(--restart) can have a trace."
        ]
    warnings = list(simulation.caveats)
    if study.subject.machine.processor.hypervisor:
        warnings.append(_hypervisor_warning(simulation.cpu))
    total = sum(region.walks for region in simulation.profile)
    outside = sum(each.walks for each in simulation.profile if each.area not in ANONYMOUS_POOLS)
    if outside > _MOST_WALKS_OUTSIDE * total:
        warnings.append(
            f"{outside / total:.0%} of the simulated walks are in stacks, small static data or "
            "files, which no layout puts on huge pages."
        )
    if len(reasons := table["counts_missing_because"].dropna()):
        sequel = "They are left out of the models"
        if not _is_described(table):
            sequel = "The model has only page faults to go by"
        warnings.append(
            f"{len(reasons)} of {len(table)} samples have no simulated counts, because the trace "
            f"does not describe them: {reasons.iloc[0]}. {sequel}. "
            "The miss profile describes the traced run only."
        )
    return warnings
