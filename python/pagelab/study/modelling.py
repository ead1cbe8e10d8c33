"""The second half of a study: as many layouts as its model needs, or as were asked for."""

import logging
import math
import os
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from pagelab.errors import PagelabError
from pagelab.host.cpu import Cpu
from pagelab.layouts.formats import write_layout
from pagelab.layouts.generators import PAPER_LAYOUT_COUNT
from pagelab.layouts.layout import PAGE_2M
from pagelab.models.validation import held_out_error
from pagelab.run.backing import page_needs
from pagelab.study.files import SimulationFile
from pagelab.study.layouts import Chooser, begin_layouts, trace_if_possible
from pagelab.study.profile import UNWANTED, Sources
from pagelab.study.steps import MOST_RUNS, USUAL_REPEATS, StudyInProgress
from pagelab.study.tables import SampleTables, model_samples
from pagelab.study.tracing import has_outgrown_trace
from pagelab.timing.engine import OutOfTime
from pagelab.timing.subject import ALL_1G, ALL_2M, ALL_4K, BASELINES, NATIVE, Candidate
from pagelab.timing.survey import Survey
from pagelab.units import describe_duration

_log = logging.getLogger(__name__)

#: Layouts that fill gaps are timed in batches, after each of which the model is judged.
_FIRST_BATCH, _LATER_BATCHES = 6, 4
#: They end after this many batches in a row that did not cut the error by this share.
_PATIENCE, _IMPROVEMENT = 2, 0.1
#: A study that sizes itself: the fewest and the most layouts, and the runs of each.
_FEWEST_LAYOUTS, _MOST_LAYOUTS, _SIZED_REPEATS = 4, 14, 3
#: Seconds. For the budget a run counts as at least this long, since tracing has fixed costs.
_LEAST_RUN = 1.0
#: A trace takes at least this many times the program's user time.
_LEAST_TRACING_COST = 2
_REPORT_SECONDS = 5
_REFERENCES = (ALL_4K, ALL_2M)
_REMEDY = "give the same command with a longer --time to go on"


@dataclass
class Modeller:
    job: StudyInProgress
    sources: Sources
    cpu: Cpu
    #: None leaves the number of layouts to the study.
    count: int | None
    adaptive: bool
    with_1g: bool
    reserve: bool
    #: Whether a default study's budget of runs and time applies.
    has_budget: bool

    def __post_init__(self) -> None:
        job = self.job
        self._deadline = job.effort.deadline
        # The trace is a run too.
        self._most_runs = MOST_RUNS - 1 if self.has_budget else math.inf
        today = [run for run in job.runs if run.layout == NATIVE and not run.rejected]
        self._user_time = statistics.median(run.user_time for run in today)
        if self.has_budget:
            whole = [run for run in today if not run.sliced]
            # A server's start and its load are part of a run.
            seconds = job.engine.run_seconds if job.subject.service else 0
            seconds = max(seconds, statistics.median(run.runtime for run in whole), _LEAST_RUN)
            self._deadline = job.started + MOST_RUNS * seconds - _REPORT_SECONDS

    def run(self) -> None:
        try:
            self._run(self._begin())
        except OutOfTime:
            limit = f"a default study's budget of {MOST_RUNS} runs" if self.has_budget else "--time"
            what = "some layouts lack runs" if self.job.simulation else "there is no model"
            reason = f"To keep within {limit}, {what}; {_REMEDY}."
            self.job.note(cut_short_because=reason)
            _log.info("%s", reason)
        finally:
            self.job.runner.deadline = self.job.effort.deadline

    def _begin(self) -> Chooser:
        job = self.job
        if job.simulation:
            is_lacking = job.simulation.untraced_because == UNWANTED or (
                self.sources.is_whole and job.simulation.trace and job.simulation.trace.sampling
            )
            if is_lacking and not self.sources.untraced_because:
                trace_if_possible(job, job.simulation, self.sources)
                job.keep(job.simulation)
            return Chooser(job, job.simulation)
        # The rest is needed for simulating and timing the fewest layouts.
        timing = 2 * (_FEWEST_LAYOUTS + len(BASELINES)) * job.engine.run_seconds
        allowed = 0.4 * (self._deadline - time.monotonic() - timing)
        is_traced = not self.sources.untraced_because and not job.folder.trace.exists()
        if allowed <= (_LEAST_TRACING_COST * self._user_time if is_traced else 0):
            raise OutOfTime
        started = time.monotonic()
        job.runner.deadline = started + allowed
        simulation, replay = begin_layouts(job, self.sources, self.cpu)
        job.runner.deadline = job.effort.deadline
        if simulation.trace and is_traced:
            seconds = time.monotonic() - started
            _log.info("The trace and its miss profile took %s.", describe_duration(seconds))
        # Layouts are simulated side by side, but each is dearer than all-4K.
        simulation.seconds_a_layout = replay * min(1.0, 1.5 / len(os.sched_getaffinity(0)))
        simulation.is_sized = self.count is None and not self.adaptive
        simulation.adaptive = self.adaptive
        simulation.layout_count = 0 if simulation.is_sized else self._asked_for
        return Chooser(job, simulation)

    @property
    def _asked_for(self) -> int:
        return PAPER_LAYOUT_COUNT if self.count is None else self.count

    def _run(self, chooser: Chooser) -> None:
        job, simulation = self.job, chooser.simulation
        fills_gaps = bool(chooser.walks()) and (simulation.adaptive or simulation.is_sized)
        if simulation.is_sized and self.count is not None:  # The study is being extended.
            self._require_time_to_simulate(chooser, self.count)
            simulation.is_sized, simulation.layout_count, fills_gaps = False, self.count, False
            chooser.add_families(self.count)
        elif not fills_gaps and not simulation.layouts:
            count = (
                self._affordable(chooser, _FIRST_BATCH) if simulation.is_sized else self._asked_for
            )
            self._require_time_to_simulate(chooser, count)
            chooser.add_families(count)
        with ExitStack() as held:
            if self.with_1g:
                needs = page_needs(chooser.add_1g())
                needs.pop(PAGE_2M, None)  # Those are at hand already.
                held.enter_context(job.subject.pages_for(needs, self.reserve and bool(needs)))
            if fills_gaps and not simulation.has_families:
                self._adapt(chooser)
            self._measure(chooser)

    def _require_time_to_simulate(self, chooser: Chooser, count: int) -> None:
        """And then to run each layout once."""
        timing = (count + len(BASELINES)) * self.job.engine.run_seconds
        if (
            time.monotonic() + (count + 1) * chooser.simulation.seconds_a_layout + timing
            > self._deadline
        ):
            raise OutOfTime

    def _runs_left(self) -> float:
        by_time = (self._deadline - time.monotonic()) / max(self.job.engine.run_seconds, 1e-3)
        return min(by_time, self._most_runs - len(self.job.runs))

    def _affordable(self, chooser: Chooser, wanted: int) -> int:
        """The layouts for which the budget has room."""
        each = _SIZED_REPEATS + chooser.simulation.seconds_a_layout / max(
            self.job.engine.run_seconds, 1e-3
        )
        room = (self._runs_left() - _SIZED_REPEATS * len(BASELINES)) / each
        return int(min(wanted, max(room, 0 if self.job.simulation else _FEWEST_LAYOUTS)))

    def _adapt(self, chooser: Chooser) -> None:
        """Times batches of layouts that fill gaps, until the model is good or stops improving."""
        simulation, errors = chooser.simulation, chooser.simulation.held_out_errors
        most = _MOST_LAYOUTS if simulation.is_sized else simulation.layout_count
        while True:
            if (count := chooser.count) and count not in errors:
                self._measure(chooser)
                errors[count] = error = self._held_out_error()
                self.job.keep(simulation)
                if error is not None:
                    _log.info("With %d layouts the held-out error is %.1f%%.", count, 100 * error)
            size = min(most - count, _LATER_BATCHES if count else _FIRST_BATCH)
            if simulation.is_sized:
                error = errors.get(count)
                if error is not None and error <= self.job.effort.precision:
                    return
                size = self._affordable(chooser, size)
            if count < most and has_stopped_improving(list(errors.values()), simulation.is_sized):
                _log.info("The model has stopped improving, so %d layouts will do.", count)
                return
            if count and size < (2 if simulation.is_sized else 1):
                return
            self._require_time_to_simulate(chooser, size)
            left = size if simulation.is_sized else most - count
            if not chooser.fill_gaps(size, left, by_simulation=not simulation.is_sized):
                _log.info("After %d layouts, no gap is left that a window can fill.", count)
                return

    def _held_out_error(self) -> float | None:
        tables = SampleTables(self.job.runs, self.job.simulation, self.job.study.clock_hz)
        try:
            return held_out_error(model_samples(tables.runs()))
        except PagelabError:
            return None

    def _measure(self, chooser: Chooser) -> None:
        job, effort = self.job, self.job.effort
        layouts = {
            name: it for name, it in chooser.layouts().items() if name != ALL_1G or self.with_1g
        }
        job.runner.add(Candidate.on_layout(*it) for it in layouts.items())
        # Mosalloc has no bss pool, so the copies name it only for a program that has one.
        has_bss = any("bss" in run.touched for run in job.runs)
        for name, layout in layouts.items():
            if not job.folder.layout_file(name).exists():
                windows = [it for it in layout.windows if has_bss or it.pool != "bss"]
                write_layout(layout.with_windows(windows), job.folder.layout_file(name))
        survey = Survey(
            "layouts",
            list(layouts),
            effort.repeats or (_SIZED_REPEATS if chooser.simulation.is_sized else USUAL_REPEATS),
            references=_REFERENCES,
            bystanders=[NATIVE],
            precision=effort.precision,
            # Each copy would need 1G pages of its own.
            most_copies=(lambda _: 0) if self.with_1g else job.most_copies,
            seed=effort.seed,
        )
        needed = survey.most_runs_left(job.runs, job.engine.given_up.keys())
        if chooser.simulation.is_sized and not effort.repeats and needed > self._runs_left():
            survey = replace(survey, repeats=_SIZED_REPEATS - 1)
        if not job.engine.time("layouts", survey, self._deadline, self._most_runs):
            raise OutOfTime
        self._follow_stray_runs(chooser.simulation)

    def _follow_stray_runs(self, simulation: SimulationFile) -> None:
        """Takes the further traces that the first few runs gave no cause for."""
        job, others = self.job, len(self.job.folder.other_traces)
        replays = (1 + others) * len(simulation.layouts) * simulation.seconds_a_layout
        seconds = replays + others * _LEAST_TRACING_COST * self._user_time
        may_trace = (
            not self.sources.untraced_because and time.monotonic() + seconds < self._deadline
        )
        if may_trace and has_outgrown_trace(simulation, job.runs):
            trace_if_possible(job, simulation, self.sources)
            job.keep(simulation)


def has_stopped_improving(errors: Sequence[float | None], is_impatient: bool = False) -> bool:
    known, patience = [it for it in errors if it is not None], 1 if is_impatient else _PATIENCE
    earlier, latest = known[:-patience], known[-patience:]
    return bool(earlier) and min(latest) > (1 - _IMPROVEMENT) * min(earlier)
