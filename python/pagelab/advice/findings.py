"""A study as advice reads it, and whether it shows that huge pages help."""

import hashlib
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pagelab.advice.results import Outcome
from pagelab.errors import PagelabError
from pagelab.layouts.generators import Region, layout_of
from pagelab.layouts.layout import Layout
from pagelab.models.threads import ThreadLaw, fit_thread_law
from pagelab.run.placement import Span
from pagelab.study.directory import StudyDirectory
from pagelab.study.scaling import Scaling
from pagelab.study.summary import Study
from pagelab.study.verdict import SENSITIVITY_THRESHOLD, Verdict, describe_interval, reach_verdict
from pagelab.timing.estimates import Estimate
from pagelab.timing.records import (
    ALL_2M,
    ALL_4K,
    RunRecord,
    SimulationFile,
    StudyFile,
    touched_regions,
    walks_by_region,
)

#: A gain below this is not worth a change.
NOTABLE_SPEEDUP = 1.01
#: Seconds, each several times what it takes on a slow virtual machine.
_MOST_FOR_L2_HIT, _MOST_FOR_WALK, _MOST_FOR_FAULT = 10e-9, 1e-6, 20e-6


@dataclass(frozen=True)
class Findings:
    folder: StudyDirectory
    study: StudyFile
    summary: Study
    simulation: SimulationFile | None
    #: The samples, without those of a sweep of thread counts.
    runs: list[RunRecord]

    @classmethod
    def read(cls, directory: Path) -> Self:
        folder = StudyDirectory(directory.absolute())
        StudyDirectory(directory).require_study()
        runs = [it for it in folder.read_runs() if not it.rejected and it.phase != "threads"]
        if reach_verdict(runs) is None or not folder.summary.exists():
            raise PagelabError(
                f"the study in {directory} has no results yet; start it again to continue, or "
                "take the runs so far with `pagelab report`"
            )
        study, summary = StudyFile.load(folder.study_file), Study.load(folder.summary)
        return cls(folder, study, summary, folder.read_simulation(), runs)

    def median(self, layout: str, quantity: str) -> float | None:
        values = [getattr(run, quantity) for run in self.runs if run.layout == layout]
        known = [value for value in values if value is not None]
        return statistics.median(known) if known else None

    @cached_property
    def walks(self) -> dict[Region, int]:
        """On 4K pages, in each region that a layout can make huge."""
        walks = walks_by_region(self.simulation.profile if self.simulation else [])
        if not (self.simulation and self.simulation.sampled_from):
            return walks
        # Samples miss cold memory, whose faults may still be worth saving.
        return dict.fromkeys(sorted(touched_regions(self.runs)), 0) | walks

    @property
    def all_walks(self) -> int:
        return sum(region.walks for region in self.simulation.profile) if self.simulation else 0

    @cached_property
    def edition(self) -> str:
        """Changes with the trace or the CPU, so that what was derived from them can be kept."""
        # Without defaults, so that a field that a later release adds does not change it.
        basis = self.simulation and self.simulation.model_dump_json(
            include={"cpu", "trace"}, exclude_defaults=True
        )
        return hashlib.sha256((basis or "").encode()).hexdigest()[:16]

    def layout_of(self, regions: Sequence[Region]) -> Layout:
        return Layout(layout_of(regions).windows, bases=self.study.subject.bases)

    def mismatch(self, placement: Sequence[Span]) -> str | None:
        """Why the trace does not describe a run, if there is a trace and it does not."""
        return self.simulation.mismatch(placement) if self.simulation else None

    def verdict(self, more_runs: Sequence[RunRecord] = ()) -> Verdict:
        # Later rounds must not be paired with the study's.
        last = max(run.repeat for run in self.runs)
        later = [run.model_copy(update={"repeat": last + 1 + run.repeat}) for run in more_runs]
        verdict = reach_verdict([*self.runs, *later])
        assert verdict
        return verdict

    def judge(self, more_runs: Sequence[RunRecord] = ()) -> tuple[Outcome, str]:
        """Whether huge pages beat 4K pages, and that in a sentence."""
        verdict = self.verdict(more_runs)
        speedup = verdict.over_4k.speedup
        measured = f"all-2M runs at {speedup.value:.2f}× the speed of all-4K"
        if speedup.low is not None:
            measured += f" ({describe_interval(speedup)})"
        # Noise passes for a gain in one study of forty, and hides the lack of one in many more.
        if self.has_no_mmu_cost and not verdict.sensitive:
            return "does not help", (
                "Huge pages do not help this program: its TLB misses and page faults cannot take "
                f"even {NOTABLE_SPEEDUP - 1:.0%} of its time, and {measured}."
            )
        if speedup.is_above(1) and speedup.value >= NOTABLE_SPEEDUP:
            return "helps", f"Huge pages help this program: {measured}."
        if speedup.is_below(1 + SENSITIVITY_THRESHOLD):
            return "does not help", f"Huge pages do not help this program: {measured}."
        return "cannot tell", (
            f"These runs cannot tell whether huge pages help this program: {measured}. "
            "More --repeats, or a quieter machine, would tell."
        )

    @cached_property
    def has_no_mmu_cost(self) -> bool:
        """Whether misses and faults, at the most that they can cost, would still not be notable."""
        counts = self.simulation.counts.get(ALL_4K) if self.simulation else None
        if counts is None or all(self.mismatch(it.placement) for it in self._runs_on(ALL_4K)):
            return False
        faults = [self.median(name, "faults") or 0 for name in (ALL_4K, ALL_2M)]
        seconds = max(0, faults[0] - faults[1]) * _MOST_FOR_FAULT
        seconds += counts.l2_hits * _MOST_FOR_L2_HIT + counts.walks * _MOST_FOR_WALK
        return seconds < (NOTABLE_SPEEDUP - 1) * min(self.cpu_time, self.runtime)

    def _runs_on(self, layout: str) -> list[RunRecord]:
        return [run for run in self.runs if run.layout == layout]

    @property
    def cpu_time(self) -> float:
        return statistics.median(run.user_time + run.system_time for run in self._runs_on(ALL_4K))

    @property
    def runtime(self) -> float:
        """Of all-4K."""
        return statistics.median(run.runtime for run in self._runs_on(ALL_4K))

    def seconds(self, run: RunRecord) -> float:
        """With a figure of merit, the time that the run would need for all-4K's work."""
        return run.runtime if run.merit is None else run.cost * self._seconds_per_cost

    def thread_laws(self, scaling: Scaling) -> list[ThreadLaw]:
        """Of the runtime, and then of any energy, both for equal work.

        The study's own are flat for a client that runs for a set time.
        """
        runs = self.folder.read_runs()
        served = [(it.threads, it) for it in runs if it.threads and it.merit and not it.rejected]
        if not served:
            return [law for law in (scaling.runtime, scaling.energy) if law]
        times = [(count, self.seconds(run)) for count, run in served]
        joules = [
            (count, run.energy * self.seconds(run) / run.runtime)
            for count, run in served
            if run.energy
        ]
        measured = [times, joules] if scaling.energy else [times]
        return [fit_thread_law(*zip(*each, strict=True)) for each in measured]

    @cached_property
    def _seconds_per_cost(self) -> float:
        return self.runtime / statistics.median(run.cost for run in self._runs_on(ALL_4K))


def describe_speedup(speedup: Estimate) -> str:
    interval = "" if speedup.low is None else f" ({speedup.low:.2f}–{speedup.high:.2f})"
    return f"{speedup.value:.2f}×{interval}"
