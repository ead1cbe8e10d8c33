"""Runs the program under study once, and judges whether the run is a sample."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from pagelab.errors import PagelabError
from pagelab.files import file_digest
from pagelab.host.cpu import Cpu
from pagelab.host.isolation import pinned
from pagelab.host.memory import warm_memory_for
from pagelab.layouts.layout import ANONYMOUS_POOLS, Layout, Pool, Window
from pagelab.run.counters import Pass
from pagelab.run.launch import Command, Exit, Unattended
from pagelab.run.on_layout import ObservedRun, run_on_layout
from pagelab.run.output import Output
from pagelab.run.plan import Conditions
from pagelab.run.program import user_environment
from pagelab.timing.records import ALL_4K, Phase, RunRecord
from pagelab.timing.rig import Rig, Take

#: A traced run that takes this many native runs, and at least this many seconds, has hung.
_TRACING_PATIENCE, _LEAST_TRACING_PATIENCE = 1000, 600
_UNSEEN_SERVER = (
    "; it must exit when it is stopped, not die of the signal, so give a --stop command"
)


@dataclass(frozen=True)
class Attempt:
    take: Take
    #: For a server, the times are those of its client's run.
    exit: Exit
    #: None for a run without pagelab.
    result: ObservedRun | None
    #: Why it is not a sample.
    rejected: str | None


@dataclass
class Trials:
    arguments: list[str]
    stdin: Path | None
    prepare: str | None
    conditions: Conditions
    bases: Mapping[Pool, int]
    timeout: float | None
    #: The folder for the program's standard output and error.
    output: Path
    warm_memory: bool
    #: Known once the program has been warmed up.
    peak_memory: int | None = None
    rig: Rig = field(default_factory=Rig)

    def layout(self, windows: Iterable[Window] = ()) -> Layout:
        return Layout(windows, bases=self.bases)

    def streams(self, name: str) -> Unattended:
        return Output(self.output).streams(name, self.stdin, self.timeout)

    def traced_streams(self, name: str, native_seconds: float) -> Unattended:
        patience = max(_LEAST_TRACING_PATIENCE, _TRACING_PATIENCE * native_seconds)
        return Output(self.output).streams(name, self.stdin, patience)

    def run_prepare(self) -> None:
        output = Output(self.output)
        ended = None if self.prepare is None else output.shell("prepare", self.prepare)
        if ended and (failure := output.shell_failure("prepare", ended)):
            raise PagelabError(failure)

    def take(self, counters: Pass | None = None, sample_on: Cpu | None = None) -> Take:
        return Take(self.rig, Output(self.output), counters, sample_on)

    def warm_up(self) -> None:
        """An untimed native run, which fills the page cache and shows that the program works."""
        self.run_prepare()
        take, streams = self.take(), self.streams("native")
        ended = take.launch(Command(self.arguments, user_environment()), streams)
        if take.serving and take.serving.failure:
            raise PagelabError(f"in a run without pagelab, {take.serving.failure}")
        if failure := Output(self.output).explain(ended.failure, streams):
            remedy = "make it work first (--stdin and --prepare give it input and a clean start)"
            raise PagelabError(
                f"the program {failure} when run without pagelab; "
                + ("raise --timeout" if ended.timed_out else remedy)
            )
        self.peak_memory = ended.peak_memory

    def run(self, name: str, layout: Layout | None, phase: Phase, repeat: int) -> RunRecord:
        """Runs on a layout, or without pagelab. Events that found no counter get further runs."""
        plan = self.rig.counters
        first, *others = plan.passes if plan else [None]
        timed = self.attempt(layout, self.take(first))
        record = self._record(timed, name, phase, repeat)
        if plan is None or layout is None:
            return record
        readings = [timed.take.readings]
        for events in others:
            if record.rejected:
                return record
            again = self.attempt(layout, self.take(events))
            record.rejected = again.rejected
            readings.append(again.take.readings)
        counts = plan.combine(readings)
        for label in plan.sums:
            value = counts.quantities.get(label)
            record.counts[label.removesuffix(":u")] = None if value is None else round(value)
            if value is None:
                record.counts_missing_because = counts.missing[label]
        record.counter_caveats = counts.caveats
        return record

    def attempt(self, layout: Layout | None, take: Take) -> Attempt:
        if self.peak_memory is None:
            self.warm_up()
        self.run_prepare()
        if self.warm_memory and self.peak_memory:
            with pinned(self.rig.pinning):
                warm_memory_for(self.peak_memory)
        streams, result = self.streams("latest"), None
        if layout is None:
            ended = take.launch(Command(self.arguments, user_environment()), streams)
        else:
            result = run_on_layout(self.arguments, layout, self.conditions, streams, take.launch)
            ended = result.exit
        if take.serving:
            ended, failure = take.serving.window or ended, take.serving.failure
        else:
            failure = Output(self.output).explain(ended.failure, streams)
            failure = failure and f"the program {failure}"
        if failure and result and result.killed_because:
            failure += f": {result.killed_because}"
        if not failure and ended.suspended:
            failure = "pagelab was suspended during the run"
        if not failure and result and (failure := result.proof.miss):
            is_unseen = take.serving and result.proof.unfinished_programs
            failure += _UNSEEN_SERVER if is_unseen else ""
        return Attempt(take, ended, result, failure)

    def _record(self, attempt: Attempt, name: str, phase: Phase, repeat: int) -> RunRecord:
        ended, take = attempt.exit, attempt.take
        record = RunRecord(
            layout=name,
            phase=phase,
            repeat=repeat,
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            rejected=attempt.rejected,
            runtime=ended.runtime,
            user_time=ended.user_time,
            system_time=ended.system_time,
            faults=ended.faults,
            stdout_digest=file_digest(self.streams("latest").stdout),
            threads=self.rig.threads if phase == "threads" else None,
            energy=take.energy,
            disturbances=take.disturbances,
        )
        if take.serving:
            record.merit = take.serving.merit
            record.lower_is_better = take.serving.service.lower_is_better
        if result := attempt.result:
            processes = result.processes if name == ALL_4K else []
            record.anonymous_bytes = result.proof.anonymous_bytes
            record.pool_share, record.huge_share = result.proof.pool_share, result.proof.huge_share
            record.split_by_forks = result.proof.is_split_by_forks
            record.placement = result.placement
            record.touched = {
                pool: spans
                for pool in ANONYMOUS_POOLS
                if (spans := sorted({it for each in processes for it in each.touched[pool]}))
            }
            # A server is looked at when it exits, after its client has ended.
            record.caveats = result.proof.caveats if take.serving else result.caveats
        return record
