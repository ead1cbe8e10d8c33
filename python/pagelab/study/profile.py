"""Finds where a study's program misses: from a trace, from the PMU's samples, or from a file."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pagelab.errors import PagelabError
from pagelab.files import StrPath
from pagelab.formats.recordings import Recording, read_recording
from pagelab.host.cpu import Cpu
from pagelab.layouts.layout import PAGE_2M, PLACED_POOLS, Layout, Pool
from pagelab.models.samples import INPUTS
from pagelab.run.evidence import largest_bss
from pagelab.run.output import Output
from pagelab.run.placement import Span
from pagelab.run.sampling import why_no_sampling
from pagelab.sim.recording import TraceInfo, Untraceable, read_trace_info, record_trace
from pagelab.sim.results import RegionMisses
from pagelab.study.steps import StudyInProgress
from pagelab.text import as_text
from pagelab.timing.records import NATIVE
from pagelab.timing.rig import Rig

_log = logging.getLogger(__name__)

_BY_THE_PMU = "a run on 4K pages"


@dataclass(frozen=True)
class Sources:
    """Where the miss profile is to come from, and whether the program is to be traced."""

    #: None if the profile is simulated, or there is none.
    sampled_from: str | None
    #: None if it is still to be sampled.
    recording: Recording | None
    untraced_because: str | None

    @classmethod
    def choose(cls, profile: StrPath, trace: bool, rig: Rig, cpu: Cpu, bases: Layout) -> Self:
        is_counted = set(INPUTS) <= set(rig.counted)
        sampled_from = recording = None
        if profile == "trace":
            if not trace:
                raise PagelabError("--profile trace needs a trace; leave out --no-trace")
        elif profile == "auto":
            # A trace that is needed for the counts gives an exact profile too.
            is_worth_it = is_counted or (rig.counted and not trace)
            if is_worth_it and not why_no_sampling(cpu, addresses=True):
                sampled_from = _BY_THE_PMU
        elif profile == "sample":
            if reason := why_no_sampling(cpu, addresses=True):
                raise PagelabError(f"--profile sample cannot work here: {reason}")
            sampled_from = _BY_THE_PMU
        else:
            sampled_from, recording = as_text(profile), read_recording(profile)
            _require_pools(recording, sampled_from, bases)
        unneeded = "the PMU counts H, M and C" if is_counted and sampled_from else None
        return cls(sampled_from, recording, unneeded if trace else "--no-trace was given")


def _require_pools(recording: Recording, name: str, layout: Layout) -> None:
    """Without pagelab, a program has other addresses, which say nothing of a layout's."""
    if recording.pool_regions():
        return
    regions = _by_region(recording, _placed_pools(layout))
    if not any(region.offset is not None for region in regions):
        raise PagelabError(
            f"no miss in {name} lies in the pools; record the program under pagelab, as in "
            "`perf mem record -- pagelab run -- PROGRAM`"
        )


def sample_profile(
    job: StudyInProgress, sources: Sources, cpu: Cpu
) -> tuple[Recording, list[RegionMisses]]:
    trials, recording = job.trials, sources.recording
    pools = _placed_pools(trials.layout())
    if recording is None:
        _log.info("Sampling the program's TLB misses.")
        try:
            attempt = trials.attempt(trials.layout(), trials.take(sample_on=cpu))
            if attempt.rejected:
                raise PagelabError(attempt.rejected)
        except PagelabError as error:
            raise PagelabError(
                f"the run that samples misses failed: {error}. Start the study again, or give "
                "--profile trace"
            ) from error
        recording = attempt.take.recording
        assert recording
        assert attempt.result
        if bss := largest_bss(attempt.result.processes):
            pools["bss"] = bss
    return recording, _by_region(recording, pools)


def _placed_pools(layout: Layout) -> dict[Pool, Span]:
    return {
        pool: (layout.pool_base(pool), layout.pool_base(pool) + layout.pool_size(pool))
        for pool in PLACED_POOLS
    }


def _by_region(recording: Recording, pools: Mapping[Pool, Span]) -> list[RegionMisses]:
    misses = (
        Counter(
            {
                pools[pool][0] + offset: count
                for (pool, offset), count in recording.pool_regions().items()
            }
        )
        or recording.regions()
    )
    regions = []
    for address, walks in sorted(misses.items()):
        pool = next((it for it, (start, end) in pools.items() if start <= address < end), None)
        offset = None if pool is None else (address - pools[pool][0]) // PAGE_2M * PAGE_2M
        regions.append(
            RegionMisses(
                area=pool or "other", address=address, offset=offset, l2_hits=None, walks=walks
            )
        )
    return regions


def trace_program(job: StudyInProgress) -> TraceInfo:
    """Raises Untraceable if the study must go on without a trace."""
    folder, trials = job.folder, job.trials
    if folder.trace.exists() and _is_usable(kept := read_trace_info(folder.trace), trials.rig):
        return kept
    _log.info("Tracing the program under Valgrind.")
    trials.run_prepare()
    longest = max(max(run.runtime, run.user_time) for run in job.runs if run.layout == NATIVE)
    streams, take = trials.traced_streams("trace", longest), trials.take()
    info = record_trace(
        trials.arguments,
        folder.trace,
        "pages",
        trials.layout(),
        streams,
        trials.conditions.target,
        take.launch_traced,
        is_marked=trials.rig.service is not None,
    )
    if take.serving and take.serving.failure:
        raise Untraceable(f"under Valgrind {take.serving.failure}")
    if failure := Output(folder.output).explain(info.failure, streams):
        raise Untraceable(f"under Valgrind the program {failure}")
    if not _is_usable(info, trials.rig):
        raise Untraceable(
            "the server did too little for its client to tell that work from its start; give the "
            "client more requests"
        )
    return info


def _is_usable(info: TraceInfo, rig: Rig) -> bool:
    """The marks lag a little, so a client that asks for next to nothing can count as nothing."""
    start, end = info.served or (0, 0)
    return not info.failure and (rig.service is None or start < end)
