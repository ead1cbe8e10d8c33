"""The native runs of a command under `stat`."""

import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Literal

from pagelab.errors import PagelabError
from pagelab.files import file_digest
from pagelab.host.cpu import Cpu
from pagelab.host.isolation import Pinning, pinned
from pagelab.host.memory import host_reclaims_free_memory, warm_memory_for
from pagelab.layouts.layout import HEAP_POOLS, Layout
from pagelab.layouts.specs import build_layout
from pagelab.run.caveats import Caveat
from pagelab.run.counters import CounterPlan, counting_children
from pagelab.run.energy import metering
from pagelab.run.footprint import MemorySample, footprint_of_children
from pagelab.run.launch import Command, Exit, Launcher, Unattended, launch
from pagelab.run.on_layout import RunResult, run_on_layout
from pagelab.run.output import Output
from pagelab.run.peak import launch_for_peak, program_under
from pagelab.run.plan import Conditions
from pagelab.run.program import user_environment
from pagelab.run.sampling import sampling_children
from pagelab.stat.analysis.figures import Figure, Known, Unknown
from pagelab.stat.analysis.formulas import pages_in
from pagelab.stat.options import add_energy
from pagelab.stat.setups import Setups
from pagelab.stat.summary import Observation, Series

Pages = Literal["native", "4K", "2M"]


def layout_of(pages: Pages) -> Layout:
    return build_layout(huge="all" if pages == "2M" else ())


@dataclass
class Case:
    """A page size under one setup."""

    setup: str
    pages: Pages
    series: Series
    #: Whether it had huge pages outside the heaps.
    has_frames: bool = False
    #: The output of its first run, and a digest of every run's standard output.
    printed: Unattended | None = None
    digests: list[str] = field(default_factory=list)

    @property
    def peak(self) -> MemorySample | None:
        return self.series.footprint.at_the_peak if self.series.footprint else None

    def cold_walks(self) -> dict[str, Figure]:
        if self.peak is None or self.peak.huge is None:
            return {"cold_walks": Unknown("the program's memory is unknown")}
        return {"cold_walks": Known(pages_in(self.peak.resident, self.peak.huge), "predicted")}


@dataclass
class Runs:
    arguments: list[str]
    stdin: Path | None
    setups: Setups
    conditions: Conditions
    pinning: Pinning | None
    caveats: list[str] = field(default_factory=list)
    _has_shown_output: bool = False

    @property
    def streams(self) -> Unattended:
        return Output(self.setups.scratch).streams("program", self.stdin)

    def explore(self, case: Case) -> None:
        """An untimed run, which fills the page cache and takes the looks that would slow others."""
        with self.setups.applied(case.setup), ExitStack() as stack:
            footprint = stack.enter_context(footprint_of_children(program_under))
            stack.enter_context(pinned(self.pinning))
            ended, result = self._start(case, launch_for_peak)
        if not self._has_shown_output:
            self._show_output()
        self._require_success(case, ended, result)
        self._keep_output(case)
        footprint.note_peak(ended.peak_memory)
        case.series.footprint = footprint
        windows = result.proof.windows if result else []
        case.has_frames = any(it.pool not in HEAP_POOLS and it.touched_bytes for it in windows)

    def sample(self, case: Case, cpu: Cpu, top: int) -> None:
        """A run of its own, since the looks at memory cause misses."""
        with (
            self.setups.applied(case.setup),
            pinned(self.pinning),
            sampling_children(cpu) as sampler,
        ):
            ended, result = self._start(case)
        self._require_success(case, ended, result)
        case.series.functions = sampler.recording.functions(top)
        self.caveats += [f"{case.series.label}: {it}" for it in sampler.recording.caveats]

    def count(self, case: Case, plan: CounterPlan) -> Observation:
        """Runs once for each pass. Times and energy are the means of those runs."""
        readings, exits, results, meters = [], [], [], []
        for each in plan.passes:
            with self.setups.applied(case.setup), ExitStack() as stack:
                with pinned(self.pinning):
                    if case.series.footprint and self._needs_warming(case):
                        warm_memory_for(case.series.footprint.peak_bytes)
                meter = stack.enter_context(metering())
                stack.enter_context(pinned(self.pinning))
                counter = stack.enter_context(counting_children(each))
                ended, result = self._start(case)
            self._require_success(case, ended, result)
            exits.append(ended)
            readings.append(counter.readings)
            results += [result] if result else []
            meters.append(meter)
        counts = plan.combine(readings)
        counts.runtime = fmean(it.runtime for it in exits)
        counts.user_time = fmean(it.user_time for it in exits)
        counts.system_time = fmean(it.system_time for it in exits)
        counts.quantities["faults"] = fmean(it.faults for it in exits)
        counts.caveats = [
            *counts.caveats,
            *dict.fromkeys(it for run in results for it in run.caveats),
            *{str(Caveat("left idle")) for it in exits if it.left == "idle"},
        ]
        add_energy(counts, meters)
        faults = [it.proof.miss for it in results]
        faults += ["pagelab was suspended during the run" for it in exits if it.suspended]
        shares = [it.proof.huge_share for it in results if it.proof.huge_share is not None]
        rejected = next(filter(None, faults), None)
        return Observation(counts, case.cold_walks(), min(shares, default=None), rejected)

    def _needs_warming(self, case: Case) -> bool:
        """The run just before has freed as many 4K pages, unless a setup has come between."""
        is_warm = case.peak and case.peak.huge == 0 and not case.setup
        return host_reclaims_free_memory() and not is_warm

    def _start(self, case: Case, launcher: Launcher = launch) -> tuple[Exit, RunResult | None]:
        if case.pages == "native":
            return launcher(Command(self.arguments, user_environment()), self.streams), None
        result = run_on_layout(
            self.arguments, layout_of(case.pages), self.conditions, self.streams, launcher
        )
        return result.exit, result

    def _require_success(self, case: Case, ended: Exit, result: RunResult | None) -> None:
        if ended.failure:
            remedy = (result and result.killed_because) or (
                "it must succeed on every run (--stdin gives it input, and --config a clean start)"
            )
            failure = Output(self.setups.scratch).explain(ended.failure, self.streams)
            raise PagelabError(f"the program {failure} in a run of {case.series.label}; {remedy}")
        case.digests.append(file_digest(self.streams.stdout))

    def _keep_output(self, case: Case) -> None:
        case.printed = Output(self.setups.scratch).streams(f"native-{id(case)}")
        self.streams.stdout.rename(case.printed.stdout)
        self.streams.stderr.rename(case.printed.stderr)

    def _show_output(self) -> None:
        self._has_shown_output = True
        for ours, path in ((1, self.streams.stdout), (2, self.streams.stderr)):
            with suppress(OSError), path.open("rb") as kept, open(ours, "wb", closefd=False) as to:
                shutil.copyfileobj(kept, to)
