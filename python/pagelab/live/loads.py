"""The work that `try` times: a client's, or the real load's as a counter shows it."""

import re
import time
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime

from pagelab.errors import PagelabError
from pagelab.run.in_place.held import Tree
from pagelab.run.launch import Exit
from pagelab.run.output import Output
from pagelab.run.processes import Usage
from pagelab.run.service import Service
from pagelab.timing.engine import OutOfTime
from pagelab.timing.first_flip import UNTOUCHED
from pagelab.timing.records import Phase, RunRecord

_COUNT = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:[eE][-+]?\d+)?(?![\w.])")
#: So many looks in a row must find the service slow.
_SLOW_LOOKS = 4
#: A process that is busy for less of the time has no load to speak of.
_LEAST_BUSY = 0.01
#: Seconds: for the --progress command, for its count to move, and for a flip's faults to die down.
_COMMAND_PATIENCE, _COUNT_PATIENCE, _FAULT_PATIENCE = 10, 5, 5
_SETTLING_SECONDS = 0.1
#: Faults a second beyond the usual, which cost about 0.5% of a core.
_SPARE_FAULTS = 2000


class Stopped(Exception):
    """The trial must end now. The text completes "The trial stopped early, because"."""


@dataclass
class Guard:
    """Watches the service's speed against the least that it had before the first flip."""

    most_slowdown: float
    _usual: list[tuple[float, ...]] = field(default_factory=list)
    _recent: deque[float] = field(default_factory=lambda: deque(maxlen=_SLOW_LOOKS))

    def note(self, speeds: tuple[float, ...], is_usual: bool) -> None:
        """Each speed is by another measure, and the worst counts."""
        if is_usual or not self._usual:
            self._usual.append(speeds)
            return
        usual = map(min, zip(*self._usual, strict=True))
        self._recent.append(max(1 - now / it for now, it in zip(speeds, usual, strict=True) if it))
        if len(self._recent) == _SLOW_LOOKS and (least := min(self._recent)) > self.most_slowdown:
            raise Stopped(
                f"the service slowed by {least:.0%}, and --max-slowdown allows "
                f"{self.most_slowdown:.0%}"
            )


@dataclass
class _Load:
    tree: Tree
    output: Output
    guard: Guard
    has_flipped: bool = False

    def _shell(self, name: str, line: str, timeout: float | None = None) -> Exit:
        ended = self.output.shell(name, line, timeout, {"PAGELAB_SERVER": str(self.tree.root.pid)})
        self._require_alive()
        if failure := self.output.shell_failure(name, ended):
            if time.monotonic() >= self.output.deadline:
                raise OutOfTime
            raise self._ending(failure, "make it work first")
        return ended

    def _require_alive(self) -> None:
        if self.tree.root.has_ended:
            raise PagelabError(f"PID {self.tree.root.pid} ended during the trial; see its log")

    def _ending(self, cause: str, remedy: str) -> Exception:
        return Stopped(cause) if self.has_flipped else PagelabError(f"{cause}; {remedy}")

    def _record(self, name: str, phase: Phase, seconds: float, used: Usage) -> RunRecord:
        record = RunRecord(
            layout=name,
            phase=phase,
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            runtime=seconds,
            is_served=True,
            **used._asdict(),
        )
        if record.cpu_time < 0:
            record.rejected = "a process left the tree, and took its CPU time with it"
        elif record.cpu_time < _LEAST_BUSY * seconds:
            raise self._ending(
                f"PID {self.tree.root.pid} was all but idle",
                "check that it is the process that does the work, and that it has a load",
            )
        return record

    def keep_watch(self) -> None:
        """Is called often during a flip."""
        self.has_flipped = True


@dataclass(kw_only=True)
class ClientLoad(_Load):
    service: Service

    def measure(self, name: str, phase: Phase) -> RunRecord:
        before = self.tree.usage()
        ended = self._shell("client", self.service.client)
        record = self._record(name, phase, ended.runtime, self.tree.usage().since(before))
        if ended.suspended:
            record.rejected = "pagelab was suspended during the run"
        record.latency = self.service.read_latency(printed := self.output.printed("client"))
        if self.service.merit:
            try:
                record.merit = self.service.read_merit(printed)
            except ValueError as reason:
                raise self._ending(str(reason), "mend --merit") from None
            record.lower_is_better = self.service.lower_is_better
        self.guard.note((1 / record.cost,), is_usual=not self.has_flipped)
        return record


@dataclass(frozen=True)
class _Reading:
    count: float
    time: float
    used: Usage

    def speeds(self, earlier: "_Reading") -> tuple[float, float]:
        """The work in a second, and in a CPU second."""
        work, used = self.count - earlier.count, self.used.since(earlier.used)
        return work / (self.time - earlier.time), work / max(1e-6, sum(used[:2]))


@dataclass(kw_only=True)
class ProgressLoad(_Load):
    command: str
    #: Of one run.
    seconds: float
    _guarded: _Reading | None = None
    _usual_faults: list[float] = field(default_factory=list)

    def measure(self, name: str, phase: Phase) -> RunRecord:
        if self.has_flipped:
            self._settle()
        first = self._next_reading()
        time.sleep(self.seconds)
        last = self._next_reading()
        record = self._record(name, phase, last.time - first.time, last.used.since(first.used))
        if not record.rejected:
            record.merit, record.lower_is_better = 1 / last.speeds(first)[1], True
        if name == UNTOUCHED:
            self._usual_faults.append(record.faults / record.runtime)
        self._show_guard(last)
        return record

    def keep_watch(self) -> None:
        super().keep_watch()
        if self._guarded and time.monotonic() > self._guarded.time + max(1, self.seconds):
            self._show_guard(self._next_reading())

    def _show_guard(self, reading: _Reading) -> None:
        """It sees all of the time, with the flips."""
        earlier, self._guarded = self._guarded, reading
        if earlier and reading.count > earlier.count:
            self.guard.note(reading.speeds(earlier), is_usual=not self.has_flipped)

    def _settle(self) -> None:
        """Waits for the caches to refill, and for the faults that a flip causes."""
        most = 1.5 * max(self._usual_faults, default=0) + _SPARE_FAULTS
        for _ in range(round(_FAULT_PATIENCE / _SETTLING_SECONDS)):
            before = self.tree.usage()
            time.sleep(_SETTLING_SECONDS)
            if self.tree.usage().since(before).faults <= most * _SETTLING_SECONDS:
                return

    def _next_reading(self) -> _Reading:
        """Just after the count has moved, since many counters are published only now and then."""
        first, pause = self._read(), 0.0
        while (reading := self._read()).count == first.count:
            if reading.time > first.time + _COUNT_PATIENCE:
                raise self._ending(
                    f"the count of --progress stood still for {_COUNT_PATIENCE} s",
                    "give one that grows with the work done, while the service has a load",
                )
            time.sleep(pause := min(pause + 0.001, 0.01))
        if reading.count < max(it.count for it in (first, self._guarded) if it):
            raise self._ending("the count of --progress fell", "give a total, not a rate")
        return reading

    def _read(self) -> _Reading:
        self._shell("progress", self.command, _COMMAND_PATIENCE)
        now, used = time.monotonic(), self.tree.usage()
        printed = self.output.streams("progress").stdout.read_text(errors="replace")
        if len(counts := _COUNT.findall(printed)) != 1:
            raise self._ending(
                f"the --progress command printed {len(counts)} numbers",
                "make it print one count, as with grep or awk",
            )
        return _Reading(float(counts[0]), now, used)
