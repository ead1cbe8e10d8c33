"""A study as advice reads it."""

import hashlib
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pagelab.errors import PagelabError
from pagelab.layouts.generators import Region, layout_of
from pagelab.layouts.kinds import KIND_OF_POOL, MemoryKind
from pagelab.layouts.layout import Layout
from pagelab.models.threads import ThreadLaw, fit_thread_law
from pagelab.run.placement import Span
from pagelab.study.decision import Decision
from pagelab.study.directory import StudyDirectory
from pagelab.study.files import SimulationFile, StudyFile
from pagelab.study.judging import judge_study
from pagelab.study.scaling import Scaling, fit_scaling
from pagelab.study.verdict import Comparison, compare_baselines
from pagelab.timing.comparison import is_bound_by_cpu
from pagelab.timing.levelling import levelled_runtimes
from pagelab.timing.records import RunRecord, samples_of
from pagelab.timing.subject import ALL_2M, ALL_4K, NATIVE


def shared_bytes(runs: Iterable[RunRecord]) -> float:
    """The median of the resident shared memory, which counts once over all processes."""
    held = [run.memory["shared"].resident for run in runs if "shared" in run.memory]
    return statistics.median(held or [0])


@dataclass(frozen=True)
class Findings:
    folder: StudyDirectory
    study: StudyFile
    simulation: SimulationFile | None
    journal: list[RunRecord]

    @classmethod
    def read(cls, directory: Path) -> Self:
        folder = StudyDirectory(directory.absolute())
        StudyDirectory(directory).require_study()
        journal = folder.read_runs()
        if not any(run.layout == NATIVE for run in samples_of(journal)):
            raise PagelabError(
                f"the study in {directory} has no results yet; start it again to continue"
            )
        return cls(folder, StudyFile.load(folder.study_file), folder.read_simulation(), journal)

    @cached_property
    def runs(self) -> list[RunRecord]:
        """The samples, without those of a sweep of thread counts."""
        return [run for run in samples_of(self.journal) if not run.threads]

    @cached_property
    def seconds(self) -> list[float | None]:
        """For each of those, the time for equal work at the machine's usual pace."""
        return levelled_runtimes(self.runs, is_bound_by_cpu(self.journal))

    @cached_property
    def decision(self) -> Decision:
        return judge_study(self.folder, self.study, self.journal, self.simulation)

    @cached_property
    def over_4k(self) -> Comparison | None:
        return compare_baselines(self.runs, ALL_4K, ALL_2M, is_bound_by_cpu(self.journal))

    @cached_property
    def scaling(self) -> Scaling | None:
        with suppress(PagelabError):
            threads = self.study.subject.threads
            return fit_scaling(self.journal, threads) if threads else None
        return None

    def median(self, layout: str, quantity: str) -> float | None:
        values = [getattr(run, quantity) for run in self.runs if run.layout == layout]
        known = [value for value in values if value is not None]
        return statistics.median(known) if known else None

    def shared_bytes(self, layout: str) -> float:
        return shared_bytes(run for run in self.runs if run.layout == layout)

    @cached_property
    def walks(self) -> dict[Region, int]:
        """On 4K pages, in each region that layouts are made of."""
        return self.simulation.walks_by_region(self.runs) if self.simulation else {}

    @property
    def walks_outside(self) -> Counter[MemoryKind]:
        """The rest of the profile's."""
        outside = Counter(self.simulation.misses_by_kind() if self.simulation else {})
        for (pool, _), count in self.walks.items():
            outside[KIND_OF_POOL[pool]] -= count
        return +outside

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

    @property
    def _baseline(self) -> str:
        return ALL_4K if any(run.layout == ALL_4K for run in self.runs) else NATIVE

    @property
    def cpu_time(self) -> float:
        return statistics.median(run.cpu_time for run in self.runs if run.layout == self._baseline)

    @property
    def runtime(self) -> float:
        """Of all-4K, if it ran."""
        timed = zip(self.runs, self.seconds, strict=True)
        return statistics.median(
            it or run.runtime for run, it in timed if run.layout == self._baseline
        )

    def thread_laws(self, scaling: Scaling) -> list[ThreadLaw]:
        """Of the runtime, and then of any energy, both for equal work.

        The study's own are flat for a client that runs for a set time.
        """
        runs, pace = self.journal, self._seconds_per_cost
        served = [(it.threads, it) for it in runs if it.threads and it.merit and not it.rejected]
        if not served:
            return [law for law in (scaling.runtime, scaling.energy) if law]
        times = [(count, run.cost * pace) for count, run in served]
        joules = [
            (count, run.energy * run.cost * pace / run.runtime)
            for count, run in served
            if run.energy
        ]
        measured = [times, joules] if scaling.energy else [times]
        return [fit_thread_law(*zip(*each, strict=True)) for each in measured]

    @cached_property
    def _seconds_per_cost(self) -> float:
        costs = (run.cost for run in self.runs if run.layout == self._baseline)
        return self.runtime / statistics.median(costs)
