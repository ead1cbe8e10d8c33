"""A server's decision from flips in its first life, which one restart then confirms.

It is a short cut. Wherever it is not valid, or ends in doubt, the study restarts for every run.
"""

import logging
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from pagelab.layouts.kinds import Held, MemoryKind
from pagelab.layouts.layout import PAGE_2M
from pagelab.run.in_place.arch import advise_from_inside
from pagelab.run.in_place.flips import Flipper, NoRoom
from pagelab.run.in_place.held import MADV_COLLAPSE, holding
from pagelab.run.in_place.pagemap import can_scan
from pagelab.run.in_place.survey import Memory
from pagelab.run.serving import Life, NotServed
from pagelab.run.usage import ResourceUse
from pagelab.study.decision import InPlace
from pagelab.study.downsides import unpaired_tail_latency
from pagelab.timing.comparison import cpu_costs
from pagelab.timing.contest import LEAST_GAIN, NOTABLE_GAIN
from pagelab.timing.engine import Engine, OutOfTime
from pagelab.timing.estimates import Estimate
from pagelab.timing.first_flip import UNTOUCHED
from pagelab.timing.flipping import Finding, FlipContest, FlipExecutor, use_of
from pagelab.timing.journal import Journal
from pagelab.timing.recording import record_of
from pagelab.timing.records import Phase, RunRecord, proofs_of, samples_of
from pagelab.timing.runner import Runner
from pagelab.timing.subject import NATIVE, Candidate

_log = logging.getLogger(__name__)

#: Flips are worth it if starting and loading take so many seconds, and so many runs of the client.
_LEAST_SECONDS, _LEAST_RUNS = 3, 2
#: The share of the small pages, other than files', that must be in reach. A switch must put this
#: share of what was flipped on huge pages.
_MOST = 0.8
#: Flips save no faults, so those may take only this share of the time, at so many seconds each.
_FAULT_SHARE, _FAULT_SECONDS = 0.02, 2e-6
#: A client whose later runs differ from its first by this factor does other work in them.
_OTHER_WORK = 1.5
_MOST_ROUNDS, _CONFIRMING_RUNS = 20, 6
_TOO_LITTLE = "too little of its memory can be flipped in place"


class _Invalid(Exception):
    """The text completes "Each run restarts the server, because"."""


@dataclass
class _Client:
    runner: Runner
    life: Life

    def measure(self, name: str, phase: Phase) -> RunRecord:
        runner, ending = self.runner, (self.life.measure(), None)
        streams = runner.streams("client")
        return record_of(runner.subject, Candidate(name=name), phase, ending, streams)


@dataclass
class Flips:
    runner: Runner
    #: The study's own; the flips have one with a journal in memory.
    engine: Engine
    #: The user has asked for flips, however soon the server starts.
    is_wanted: bool
    _finding: Finding | None = None
    _runs: list[RunRecord] = field(default_factory=list)
    _flipped: int = 0

    def time(self, life: Life) -> None:
        """Is called once the client has run for the first time."""
        is_slow = life.start_seconds >= max(_LEAST_SECONDS, _LEAST_RUNS * life.first.runtime)
        if not (is_slow or self.is_wanted):
            return
        with holding(life.root) as tree, closing(Memory(tree)) as memory:
            if tree.root.advise(0, 0, MADV_COLLAPSE):
                memory.advise = advise_from_inside
            try:
                self._require_valid(life, memory)
                _log.info("Flipping the server's pages in place, so that it need not restart.")
                self._time(life, memory)
            except (_Invalid, NotServed) as reason:
                self._give_up(str(reason))
            except NoRoom:
                self._give_up("there is too little memory for flips")
            except OutOfTime:
                pass

    def _give_up(self, reason: str) -> None:
        self._finding = None
        _log.info("Each run restarts the server, because %s.", reason)

    def _require_valid(self, life: Life, memory: Memory) -> None:
        if not can_scan():
            raise _Invalid("flips in place need Linux 6.7")
        if life.first.faults * _FAULT_SECONDS > _FAULT_SHARE * life.first.runtime:
            raise _Invalid("it takes new memory while it serves, which flips would not speed up")
        memory.survey()
        self._flipped = len(memory.reachable) * PAGE_2M
        own = (it for it in memory.mappings if it.pid != life.root and "file" not in it.skipped)
        if self._flipped <= _MOST * sum(it.resident - it.huge for it in own):
            raise _Invalid(_TOO_LITTLE)

    def _time(self, life: Life, memory: Memory) -> None:
        now = time.monotonic()
        deadline = now + (self.runner.deadline - now) / 2
        executor = FlipExecutor(Flipper(memory), _Client(self.runner, life), deadline)
        engine = Engine(executor, Journal(), self.engine.seed, self.engine.on_progress)
        engine.prove(NATIVE)
        contest = FlipContest(engine, executor, most_rounds=_MOST_ROUNDS)
        contest.run(deadline)
        self._finding, self._runs = contest.finding(), engine.journal.runs
        if self._finding is None or self._finding.outcome == "cannot tell":
            failure = next(filter(None, (it.rejected for it in self._runs)), None)
            raise _Invalid(f"the flips could not tell{f' ({failure})' if failure else ''}")
        later = statistics.median(it.runtime for it in self._untouched)
        if abs(math.log(later / life.first.runtime)) > math.log(_OTHER_WORK):
            raise _Invalid("the client's later runs were unlike its first")

    @property
    def _untouched(self) -> list[RunRecord]:
        return [it for it in samples_of(self._runs) if it.layout == UNTOUCHED]

    def confirm(self, candidates: Sequence[Candidate], has_others: bool) -> InPlace | None:
        """Restarts with the simplest candidate that does what the flips did.

        With `has_others`, some candidate would vary memory that the flips left alone.
        """
        if not (finding := self._finding):
            return None
        # Shared memory, for one, may be mapped only while the client runs.
        if self._flipped <= _MOST * _on_small_pages(
            proofs_of(self.engine.journal.runs)[NATIVE].use
        ):
            self._give_up(_TOO_LITTLE)
        elif has_others and finding.outcome != "helps":
            self._give_up("flips did not help, and they cannot reach its code or files")
        else:
            for name in (it.name for it in candidates if not it.needs_machine):
                if runs := self._restart(name):
                    return self._judge(finding, name, runs)
            self._give_up("no candidate did what the flips did")
        return None

    def _restart(self, name: str) -> list[RunRecord]:
        runs: list[RunRecord] = []
        before = _on_huge_pages(proofs_of(self._runs)[NATIVE].use)

        def time_it(life: Life) -> None:
            with holding(life.root) as tree, closing(Memory(tree)) as memory:
                huge = _on_huge_pages(use_of(memory))
            if huge - before >= _MOST * self._flipped:
                client = _Client(self.runner, life)
                with suppress(NotServed, OutOfTime):
                    runs[:] = [client.measure(name, "baselines") for _ in range(_CONFIRMING_RUNS)]

        with self.runner.going_on_with(time_it):
            self.engine.prove(name)
        proof = proofs_of(self.engine.journal.runs).get(name)
        return samples_of(runs) if proof and not proof.rejected else []

    def _judge(self, finding: Finding, name: str, runs: list[RunRecord]) -> InPlace | None:
        today = [
            it.model_copy(update={"layout": NATIVE, "phase": "baselines"}) for it in self._untouched
        ]
        both = [*today, *runs]
        costs = (
            cpu_costs(both) if finding.paired.measure == "CPU time" else [it.cost for it in both]
        )
        ratio = statistics.median(costs[: len(today)]) / statistics.median(costs[len(today) :])
        flips = finding.speedup
        is_confirmed = (
            math.log(ratio) >= max(LEAST_GAIN, math.log(flips.value) / 2)
            if finding.outcome == "helps"
            else math.log(ratio) < NOTABLE_GAIN
        )
        if not is_confirmed or flips.low is None or flips.high is None:
            self._give_up(f"the flips gave {flips.value:.2f}×, but a restart gave {ratio:.2f}×")
            return None
        # Each has a round of its own, since none ran beside another candidate.
        for run in both:
            self.engine.record(run, self.engine.journal.next_round())
        return InPlace(
            outcome=finding.outcome,
            candidate=name,
            speedup=Estimate(
                value=flips.value, low=min(flips.low, ratio), high=max(flips.high, ratio)
            ),
            measure=finding.paired.measure,
            pairs=finding.paired.rounds,
            over_split=finding.paired.speedup,
            restart=ratio,
            tail_latency=unpaired_tail_latency(today, runs),
        )


def _kinds(use: ResourceUse | None) -> Mapping[MemoryKind, Held]:
    return use.account.kinds if use and use.account else {}


def _on_huge_pages(use: ResourceUse | None) -> int:
    return sum(it.huge for it in _kinds(use).values())


def _on_small_pages(use: ResourceUse | None) -> int:
    """Without code and files."""
    own = (held for kind, held in _kinds(use).items() if kind not in ("code", "file"))
    return sum(it.resident - it.huge for it in own)
