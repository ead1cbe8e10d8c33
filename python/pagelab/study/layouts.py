"""Chooses a study's layouts, simulates them, and has them timed."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pagelab.errors import PagelabError
from pagelab.files import file_digest
from pagelab.host.cpu import Cpu
from pagelab.layouts.adaptive import GapFiller
from pagelab.layouts.generators import Region, generate_layouts, on_1g_pages
from pagelab.layouts.layout import Layout
from pagelab.models.validation import held_out_error
from pagelab.sim.recording import Untraceable
from pagelab.sim.results import DesignResult
from pagelab.sim.simulator import replay_layouts
from pagelab.study.profile import Sources, sample_profile, trace_program
from pagelab.study.steps import StudyInProgress
from pagelab.study.tables import SampleTables, model_samples
from pagelab.timing.records import (
    ADAPTIVE,
    ALL_1G,
    ALL_4K,
    BASELINES,
    SimulationFile,
    touched_regions,
    walks_by_region,
)

_log = logging.getLogger(__name__)

#: Adaptive layouts are timed in batches, after each of which the model is judged.
_FIRST_BATCH, _LATER_BATCHES = 6, 4
#: They end after this many batches in a row that did not cut the error by this share.
_PATIENCE, _IMPROVEMENT = 2, 0.1
_MOST_WALKS_ASTRAY = 0.2
_TIMED_APART = (
    "The 1G layout was timed later than the others, so any drift in the machine's speed counts as "
    "the models' error on it."
)


def begin_layouts(
    job: StudyInProgress,
    baselines: dict[str, Layout],
    sources: Sources,
    cpu: Cpu,
    count: int,
    adaptive: bool,
) -> SimulationFile:
    """Finds the misses, and chooses the layouts unless they are to be adaptive."""
    info, reason = None, sources.untraced_because
    try:
        info = None if reason else trace_program(job)
    except Untraceable as error:
        reason = str(error)
        job.folder.trace.unlink(missing_ok=True)
        _log.warning("Going on without a trace, because %s.", reason)
    printed = job.trials.streams("trace").stdout
    simulation = SimulationFile(
        cpu=cpu,
        layout_count=count,
        seed=job.seed,
        trace=info,
        untraced_because=reason,
        trace_stdout_digest=file_digest(printed) if info and printed.exists() else None,
        layouts={},
        profile=[],
        counts={},
        caveats=[],
        sampled_from=sources.sampled_from,
        adaptive=adaptive,
    )
    if sources.sampled_from:
        recording, simulation.profile = sample_profile(job, sources, cpu)
        simulation.caveats += recording.caveats
    if info:
        only_4k = {ALL_4K: baselines[ALL_4K]}
        profile = replay_layouts(job.folder.trace, cpu, only_4k, profile=True).results[0].profile
        simulation.traced_regions = sorted(region.address for region in profile or [])
        if not sources.sampled_from:
            simulation.profile = profile or []
    chooser = Chooser(job, simulation)
    walks = chooser.walks()
    if sources.recording:
        simulation.caveats += _doubts_about_recording(walks, touched_regions(job.runs))
    generated = {}
    if not (adaptive and walks):
        regions = walks or touched_regions(job.runs)
        generated = generate_layouts(regions, count, job.seed)
        if len(generated) < count:
            _log.info(
                "The program touches %d 2 MiB regions in the pools, which allow only %d layouts.",
                len(regions),
                len(generated),
            )
    chooser.add(baselines | generated)
    return simulation


def _doubts_about_recording(walks: Mapping[Region, int], touched: set[Region]) -> list[str]:
    total = sum(walks.values())
    astray = sum(count for region, count in walks.items() if region not in touched)
    if astray <= _MOST_WALKS_ASTRAY * total:
        return []
    return [
        f"{astray / total:.0%} of the recording's misses in the pools are in memory that the timed "
        "runs did not touch, so it may be of another program or input."
    ]


@dataclass
class Chooser:
    job: StudyInProgress
    simulation: SimulationFile
    #: The 1G layout is to be timed with the others.
    with_1g: bool = False

    def walks(self) -> dict[Region, int]:
        """By region of the pools; empty without a profile that describes the timed runs."""
        simulation = self.simulation
        walks = walks_by_region(simulation.profile)
        if simulation.sampled_from:
            return walks and dict.fromkeys(touched_regions(self.job.runs), 0) | walks
        return walks if self._is_trace_faithful() else {}

    def _is_trace_faithful(self) -> bool:
        return self.simulation.trace is not None and not all(
            self.simulation.mismatch(run.placement)
            for run in self.job.runs
            if run.layout == ALL_4K and not run.rejected
        )

    def layouts(self) -> dict[str, Layout]:
        return {
            name: self.job.trials.layout(windows)
            for name, windows in self.simulation.layouts.items()
            if name != ALL_1G or self.with_1g
        }

    def add(
        self, layouts: Mapping[str, Layout], known: Mapping[Layout, DesignResult] | None = None
    ) -> None:
        """Records layouts with their simulated counts, of which some may be `known`."""
        simulation = self.simulation
        if simulation.trace:
            counts = dict(known or {})
            if missing := [layout for layout in layouts.values() if layout not in counts]:
                _log.info("Simulating %d layout(s) on %s.", len(missing), simulation.cpu.name)
                counts |= self._simulate(missing)
            for name, layout in layouts.items():
                naming = {"design": name, "series": name}
                simulation.counts[name] = counts[layout].model_copy(update=naming)
        simulation.layouts |= {name: list(layout.windows) for name, layout in layouts.items()}
        self.job.keep(simulation)

    def _simulate(self, layouts: Sequence[Layout]) -> dict[Layout, DesignResult]:
        trace = self.job.folder.trace
        if not trace.exists():
            raise PagelabError(f"further layouts need {trace}, which is missing; use --restart")
        placed = {str(at): self.job.trials.layout(it.windows) for at, it in enumerate(layouts)}
        simulated = replay_layouts(trace, self.simulation.cpu, placed)
        self.simulation.caveats = list(dict.fromkeys(self.simulation.caveats + simulated.caveats))
        return dict(zip(layouts, simulated.results, strict=True))

    def add_1g(self) -> Layout:
        if ALL_1G not in self.simulation.layouts:
            regions = touched_regions(self.job.runs) | set(self.walks())
            if not regions:
                raise PagelabError("the program touches nothing in the pools; drop --validate-1g")
            if any(run.phase == "layouts" for run in self.job.runs):
                self.simulation.caveats.append(_TIMED_APART)
            self.add({ALL_1G: on_1g_pages(regions)})
        return self.layouts()[ALL_1G]

    def adapt(self) -> None:
        """Times batches of layouts that fill gaps, until the model stops improving."""
        simulation, walks = self.simulation, self.walks()
        while walks and not simulation.has_families:
            layouts = {name: it for name, it in self.layouts().items() if name != ALL_1G}
            count = len(layouts.keys() - BASELINES)
            if count and count not in simulation.held_out_errors:
                self.job.measure("layouts", self.layouts())
                simulation.held_out_errors[count] = error = self._held_out_error()
                self.job.keep(simulation)
                if error is not None:
                    _log.info("With %d layouts the held-out error is %.1f%%.", count, 100 * error)
            left = simulation.layout_count - count
            if left and has_stopped_improving(list(simulation.held_out_errors.values())):
                _log.info("The model has stopped improving, so %d layouts will do.", count)
                return
            size = min(left, _LATER_BATCHES if count else _FIRST_BATCH)
            if not self._add_batch(walks, layouts, size, left):
                if left:
                    _log.info("After %d layouts, no gap is left that a window can fill.", count)
                return

    def _add_batch(
        self, walks: dict[Region, int], layouts: dict[str, Layout], size: int, left: int
    ) -> bool:
        simulated: dict[Layout, DesignResult] = {}
        counts = self.simulation.counts if self._is_trace_faithful() else {}

        def cycles(candidates: Sequence[Layout]) -> list[float]:
            if not counts:  # The walks that stay on 4K pages stand in for them.
                return [1 - filler.covered_share(layout) for layout in candidates]
            simulated.update(self._simulate(candidates))
            return [simulated[layout].walk_cycles for layout in candidates]

        filler = GapFiller(walks, cycles, self.job.seed)
        known = {
            Layout(layout.windows): counts[name].walk_cycles if counts else cycles([layout])[0]
            for name, layout in layouts.items()
        }
        chosen = filler.choose(known, size, left)
        first = len(layouts.keys() - BASELINES) + 1
        self.add({f"{ADAPTIVE}{at}": it for at, it in enumerate(chosen, first)}, simulated)
        return bool(chosen)

    def _held_out_error(self) -> float | None:
        tables = SampleTables(self.job.runs, self.simulation, self.job.study.clock_hz)
        try:
            return held_out_error(model_samples(tables.runs()))
        except PagelabError:
            return None


def has_stopped_improving(errors: Sequence[float | None]) -> bool:
    known = [error for error in errors if error is not None]
    earlier, latest = known[:-_PATIENCE], known[-_PATIENCE:]
    return bool(earlier) and min(latest) > (1 - _IMPROVEMENT) * min(earlier)
