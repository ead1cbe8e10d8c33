"""What a study's sweep of thread counts shows."""

import statistics
from collections.abc import Sequence

from pydantic import BaseModel

from pagelab.models.threads import ThreadLaw, fit_thread_law
from pagelab.runner.records import RunRecord


class ThreadCount(BaseModel):
    threads: int
    samples: int
    #: Medians of measured values, in seconds and joules.
    runtime: float
    energy: float | None
    #: Over the fewest threads, by the client's figure of merit where there is one.
    speedup: float


class Scaling(BaseModel):
    """The program ran as it does today, on a core for each thread."""

    #: The count at which the layouts ran.
    threads: int
    counts: list[ThreadCount]
    runtime: ThreadLaw
    energy: ThreadLaw | None


def fit_scaling(runs: Sequence[RunRecord], threads: int) -> Scaling | None:
    """None until two counts have samples."""
    swept = [(run.threads, run) for run in runs if run.threads and not run.rejected]
    groups = {count: [run for it, run in swept if it == count] for count in sorted(dict(swept))}
    if len(groups) < 2:
        return None
    costs = {count: statistics.median(run.cost for run in it) for count, it in groups.items()}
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
                runtime=statistics.median(run.runtime for run in group),
                energy=energies.get(count),
                speedup=costs[min(costs)] / costs[count],
            )
            for count, group in groups.items()
        ],
        runtime=fit_thread_law(costs, costs.values()),
        energy=fit_thread_law(energies, energies.values()) if len(energies) > 1 else None,
    )
