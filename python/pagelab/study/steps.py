"""A study's timed runs, which pick up where an earlier start left off."""

import logging
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.host.isolation import disturbances
from pagelab.layouts.formats import write_layout
from pagelab.layouts.layout import Layout
from pagelab.study.directory import StudyDirectory
from pagelab.study.identity import (
    REMEDY,
    describe_subject,
    require_same_subject,
    warm_up_and_digest,
)
from pagelab.study.tables import SampleTables
from pagelab.study.verdict import reach_verdict
from pagelab.timing.records import (
    BASELINES,
    NATIVE,
    Phase,
    SimulationFile,
    StudyFile,
)
from pagelab.timing.schedule import MOST_REJECTIONS, Schedule, Stability
from pagelab.timing.trial import Trials
from pagelab.units import describe_duration

_log = logging.getLogger(__name__)

#: Seconds of tracing, and of simulating one layout, for a second of the program's user time.
_TRACING_COST = 10
_SIMULATION_COST = 1.5


@dataclass(frozen=True)
class Progress:
    """How far a phase of timed runs has come. The limits fall as layouts become stable."""

    phase: Phase | Literal["confirmation"]
    runs_done: int
    most_runs_left: int
    most_seconds_left: float


class StudyInProgress:
    def __init__(
        self,
        folder: StudyDirectory,
        trials: Trials,
        stability: Stability,
        seed: int,
        on_progress: Callable[[Progress], None] | None,
        uncounted_because: str | None,
    ) -> None:
        self.folder, self.trials, self.stability = folder, trials, stability
        self.seed, self.on_progress = seed, on_progress
        self.study = (
            self._resume() if folder.study_file.exists() else self._begin(uncounted_because)
        )
        self.runs = folder.read_runs()
        if self.runs:
            _log.info("Continuing the study in %s after %d runs.", folder.path, len(self.runs))
        self.simulation = folder.read_simulation()
        if not self.simulation and any(run.phase == "layouts" for run in self.runs):
            raise PagelabError(
                f"{folder.simulation}, which defines the layouts, is missing; {REMEDY}"
            )
        #: What a run takes with all that surrounds it, in seconds.
        self.run_costs: list[float] = []

    def _begin(self, uncounted_because: str | None) -> StudyFile:
        self.folder.prepare_for_runs()
        _log.info("Running the program once, untimed, without pagelab.")
        inputs = warm_up_and_digest(self.trials)
        subject = describe_subject(self.trials)
        begun = StudyFile(
            subject=subject,
            inputs=inputs,
            clock_hz=_native.clock_rate(),
            disturbances=list(map(str, disturbances(self.trials.rig.cpus))),
            uncounted_because=uncounted_because,
        )
        begun.save(self.folder.study_file)
        return begun

    def _resume(self) -> StudyFile:
        stored = StudyFile.load(self.folder.study_file)
        require_same_subject(stored, self.trials, self.folder.path)
        self.folder.prepare_for_runs()
        return stored

    def _run_cost(self) -> float:
        return statistics.fmean(self.run_costs or [run.runtime for run in self.runs] or [0.0])

    def keep(self, simulation: SimulationFile) -> None:
        self.simulation = simulation
        simulation.save(self.folder.simulation)

    def measure(self, phase: Phase, layouts: dict[str, Layout]) -> None:
        if phase == "layouts":
            self._write_copies(layouts)
        self._time(phase, dict.fromkeys([NATIVE, *layouts], self.trials), layouts)
        self._write_copies(layouts)

    def sweep(self, by_threads: dict[str, Trials]) -> None:
        self._time("threads", by_threads, {})

    def _time(self, phase: Phase, trials: dict[str, Trials], layouts: dict[str, Layout]) -> None:
        """Those without a layout run without pagelab."""
        schedule = Schedule(phase, trials, self.stability, self.seed, self.runs)
        tables = SampleTables(self.runs, self.simulation, self.study.clock_hz)
        while upcoming := schedule.next_run():
            name, repeat = upcoming
            started = time.monotonic()
            run = trials[name].run(name, layouts.get(name), phase, repeat)
            self.folder.append_run(run)
            self.runs.append(run)
            schedule.record(run)
            tables.add(run)
            tables.write(self.folder)
            self.run_costs.append(time.monotonic() - started)
            if schedule.has_given_up(name) and name in BASELINES:
                raise PagelabError(
                    f"the {name} baseline gave no sample in {MOST_REJECTIONS} tries: {run.rejected}"
                )
            if run.rejected:
                sequel = "giving the layout up" if schedule.has_given_up(name) else "trying again"
                _log.warning("A run of %s is not a sample: %s; %s.", name, run.rejected, sequel)
            if self.on_progress:
                left = schedule.most_runs_left()
                self.on_progress(
                    Progress(phase, schedule.runs_done(), left, left * self._run_cost())
                )

    def _write_copies(self, layouts: dict[str, Layout]) -> None:
        # Mosalloc has no bss pool, so the copies name it only for a program that has one.
        has_bss = any("bss" in run.touched for run in self.runs)
        for name, layout in layouts.items():
            if not self.folder.layout_file(name).exists():
                windows = [it for it in layout.windows if has_bss or it.pool != "bss"]
                write_layout(layout.with_windows(windows), self.folder.layout_file(name))

    def announce(self, layout_count: int, quick: bool, trace: bool) -> None:
        """Says whether the full study is worth its cost."""
        verdict = reach_verdict(self.runs)
        if self.simulation or verdict is None:
            return
        _log.info("%s", verdict.sensitivity_sentence)
        user_time = statistics.median(run.user_time for run in self.runs if run.layout == NATIVE)
        offline = user_time * (
            _TRACING_COST + _SIMULATION_COST * layout_count / self.study.subject.machine.cpus
        )
        least, most = (
            (layout_count + len(BASELINES)) * repeats
            for repeats in (self.stability.least_repeats("layouts"), self.stability.most_repeats)
        )
        runs = " to ".join(map(str, sorted({least, most})))
        durations = dict.fromkeys(
            describe_duration(count * self._run_cost()) for count in (least, most)
        )
        _log.info(
            "The full study %s %s more runs (%s)%s.",
            "would take" if quick else "takes",
            runs,
            " to ".join(durations),
            f", and roughly {describe_duration(offline + 2)} to trace and simulate"
            if trace
            else "",
        )
