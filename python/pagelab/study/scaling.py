"""What a study's sweep of thread counts shows."""

import statistics
from collections.abc import Sequence

from pydantic import BaseModel

from pagelab.errors import PagelabError
from pagelab.models.threads import ThreadLaw, fit_thread_law
from pagelab.timing.comparison import compare, pairs_of
from pagelab.timing.estimates import Estimate
from pagelab.timing.records import RunRecord


class ThreadCount(BaseModel):
    threads: int
    samples: int
    #: Medians of measured values, in seconds and joules.
    runtime: float
    energy: float | None
    #: Over the fewest threads, by runtime.
    speedup: float


class Scaling(BaseModel):
    """The program ran as it does today, on a core for each thread."""

    #: The count at which the layouts ran.
    threads: int
    counts: list[ThreadCount]
    #: The most threads over the fewest, in pairs of runs; by the figure of merit if there is one.
    speedup: Estimate
    runtime: ThreadLaw
    energy: ThreadLaw | None


def fit_scaling(runs: Sequence[RunRecord], threads: int) -> Scaling:
    swept = [(run.threads, run) for run in runs if run.threads and not run.rejected]
    groups = {count: [run for it, run in swept if it == count] for count in sorted(dict(swept))}
    names = [group[0].layout for group in groups.values()]
    pairs = pairs_of([run for _, run in swept], names[0], names[-1]) if len(names) > 1 else []
    if not (ends := compare(pairs, may_use_cpu=False)):
        raise PagelabError("fewer than two counts of --threads have a sample")
    times = {count: statistics.median(run.runtime for run in it) for count, it in groups.items()}
    energies = {
        count: statistics.median(joules)
        for count, group in groups.items()
        if (joules := [run.energy for run in group if run.energy])
    }
    return Scaling(
        threads=threads,
        counts=[
            ThreadCount(
                threads=count,
                samples=len(group),
                runtime=times[count],
                energy=energies.get(count),
                speedup=times[min(times)] / times[count],
            )
            for count, group in groups.items()
        ],
        speedup=ends.overall.speedup,
        runtime=fit_thread_law(times, times.values()),
        energy=fit_thread_law(energies, energies.values()) if len(energies) > 1 else None,
    )
