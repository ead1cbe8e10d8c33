"""The steps of a study, each of which picks up where an earlier start left off."""

import logging
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from pagelab import _native
from pagelab.errors import PagelabError
from pagelab.host.cpu import Cpu
from pagelab.layouts.formats import write_layout
from pagelab.layouts.generators import Region, generate_layouts
from pagelab.layouts.layout import ANONYMOUS_POOLS, PAGE_2M, Layout
from pagelab.measure.placement import placement_mismatch
from pagelab.runner.directory import StudyDirectory
from pagelab.runner.identity import (
    REMEDY,
    describe_subject,
    require_same_subject,
    warm_up_and_digest,
)
from pagelab.runner.output import Output, file_digest
from pagelab.runner.records import (
    ALL_4K,
    BASELINES,
    NATIVE,
    Phase,
    SimulationFile,
    StudyFile,
)
from pagelab.runner.schedule import MOST_REJECTIONS, Schedule, Stability
from pagelab.runner.tables import SampleTables
from pagelab.runner.trial import Trials
from pagelab.runner.verdict import reach_verdict
from pagelab.sim.recording import TraceInfo, Untraceable, read_trace_info, record_trace
from pagelab.sim.results import RegionMisses
from pagelab.sim.simulator import replay_layouts
from pagelab.units import describe_duration
from pagelab.workflows.reporting import load_simulation

_log = logging.getLogger(__name__)

#: Seconds of tracing, and of simulating one layout, for a second of the program's user time.
_TRACING_COST = 10
_SIMULATION_COST = 1.5
#: A traced run that takes this many native runs, and at least this many seconds, has hung.
_TRACING_PATIENCE, _LEAST_TRACING_PATIENCE = 1000, 600


@dataclass(frozen=True)
class Progress:
    """How far a phase of timed runs has come. The limits fall as layouts become stable."""

    phase: Phase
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
    ) -> None:
        self.folder, self.trials, self.stability = folder, trials, stability
        self.seed, self.on_progress = seed, on_progress
        self.study = self._resume() if folder.study_file.exists() else self._begin()
        self.runs = folder.read_runs()
        if self.runs:
            _log.info("Continuing the study in %s after %d runs.", folder.path, len(self.runs))
        self.simulation = load_simulation(folder)
        if not self.simulation and any(run.phase == "layouts" for run in self.runs):
            raise PagelabError(
                f"{folder.simulation}, which defines the layouts, is missing; {REMEDY}"
            )
        #: What a run takes with all that surrounds it, in seconds.
        self.run_costs: list[float] = []

    def _begin(self) -> StudyFile:
        self.folder.prepare_for_runs()
        _log.info("Running the program once, untimed, without pagelab.")
        inputs = warm_up_and_digest(self.trials)
        subject = describe_subject(self.trials)
        begun = StudyFile(subject=subject, inputs=inputs, clock_hz=_native.clock_rate())
        begun.save(self.folder.study_file)
        return begun

    def _resume(self) -> StudyFile:
        stored = StudyFile.load(self.folder.study_file)
        require_same_subject(stored, self.trials, self.folder.path)
        self.folder.prepare_for_runs()
        return stored

    def _run_cost(self) -> float:
        return statistics.fmean(self.run_costs or [run.runtime for run in self.runs] or [0.0])

    def measure(self, phase: Phase, layouts: dict[str, Layout]) -> None:
        if phase == "layouts":
            self._write_copies(layouts)
        schedule = Schedule(phase, [NATIVE, *layouts], self.stability, self.seed, self.runs)
        tables = SampleTables(self.runs, self.simulation, self.study.clock_hz)
        while upcoming := schedule.next_run():
            name, repeat = upcoming
            started = time.monotonic()
            run = self.trials.run(name, layouts.get(name), phase, repeat)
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
                left = schedule.most_runs_left() if schedule.next_run() else 0
                self.on_progress(
                    Progress(phase, schedule.runs_done(), left, left * self._run_cost())
                )
        self._write_copies(layouts)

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

    def choose_layouts(
        self, baselines: dict[str, Layout], cpu: Cpu, count: int, trace: bool
    ) -> SimulationFile:
        """With a trace, from the misses, and simulated. Without, from the touched memory."""
        info, reason = None, "--no-trace was given"
        try:
            info = self._trace() if trace else None
        except Untraceable as error:
            reason = str(error)
            self.folder.trace.unlink(missing_ok=True)
            _log.warning("Going on without a trace, because %s.", reason)
        profile: list[RegionMisses] = []
        if info:
            profiled = replay_layouts(
                self.folder.trace, cpu, {ALL_4K: baselines[ALL_4K]}, profile=True
            )
            profile = profiled.results[0].profile or []
        touched = sorted(region.address for region in profile)
        is_faithful = info and not all(
            placement_mismatch(info.placement, touched, run.placement)
            for run in self.runs
            if run.layout == ALL_4K and not run.rejected
        )
        regions = _walks_by_region(profile) if is_faithful else self._touched_regions()
        generated = generate_layouts(regions, count, self.seed)
        if len(generated) < count:
            _log.info(
                "The program touches %d 2 MiB regions in the pools, which allow only %d layouts.",
                len(regions),
                len(generated),
            )
        layouts = baselines | {it: self.trials.layout(generated[it].windows) for it in generated}
        simulated = None
        if info:
            _log.info("Simulating %d layouts on %s.", len(generated), cpu.name)
            simulated = replay_layouts(self.folder.trace, cpu, layouts)
        printed = self.trials.streams("trace").stdout
        self.simulation = SimulationFile(
            cpu=cpu,
            layout_count=count,
            seed=self.seed,
            trace=info,
            untraced_because=None if info else reason,
            trace_stdout_digest=file_digest(printed) if info and printed.exists() else None,
            layouts={name: list(layout.windows) for name, layout in layouts.items()},
            profile=profile,
            counts={result.design: result for result in simulated.results} if simulated else {},
            caveats=simulated.caveats if simulated else [],
        )
        self.simulation.save(self.folder.simulation)
        return self.simulation

    def _touched_regions(self) -> set[Region]:
        return {
            (pool, offset)
            for run in self.runs
            for pool, spans in run.touched.items()
            for start, end in spans
            for offset in range(start, end, PAGE_2M)
        }

    def _trace(self) -> TraceInfo:
        if self.folder.trace.exists() and not (kept := read_trace_info(self.folder.trace)).failure:
            return kept
        _log.info("Tracing the program under Valgrind.")
        self.trials.run_prepare()
        longest = max(max(run.runtime, run.user_time) for run in self.runs if run.layout == NATIVE)
        patience = max(_LEAST_TRACING_PATIENCE, _TRACING_PATIENCE * longest)
        streams = replace(self.trials.streams("trace"), timeout=patience)
        arguments, target = self.trials.arguments, self.trials.conditions.target
        layout = self.trials.layout()
        info = record_trace(arguments, self.folder.trace, "pages", layout, streams, target)
        if failure := Output(self.folder.output).explain(info.failure, streams):
            raise Untraceable(f"under Valgrind the program {failure}")
        return info


def _walks_by_region(profile: list[RegionMisses]) -> dict[Region, int]:
    return {
        (pool, region.offset): region.walks
        for region in profile
        for pool in ANONYMOUS_POOLS
        if region.area == pool and region.offset is not None
    }
