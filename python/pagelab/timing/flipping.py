"""Runs candidates on processes that keep running, by changing their page size in place."""

import math
import time
from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass, field
from typing import Protocol

from pagelab.layouts.layout import PAGE_2M
from pagelab.run.in_place.flips import Flipper
from pagelab.run.in_place.survey import Memory, Region
from pagelab.run.usage import ResourceUse, Watch
from pagelab.timing.comparison import Gain, compare, is_bound_by_cpu, pairs_of
from pagelab.timing.contest import Contest, Outcome, Standings
from pagelab.timing.engine import Engine, OutOfTime, Round
from pagelab.timing.estimates import Estimate
from pagelab.timing.first_flip import UNTOUCHED, FirstFlip, Untouched
from pagelab.timing.records import Phase, RunRecord, proofs_of
from pagelab.timing.subject import NATIVE
from pagelab.units import describe_size

#: All the memory that can be flipped.
FLIPPED = "huge pages in place"
#: A run is a sample if this share of the regions was as it should be.
_PROVED = 0.9
#: The share of the time for the runs before the first flip, which cannot be made up for later.
_UNTOUCHED_SHARE = 0.3
#: Today's pages are as a split leaves them if this share of the regions is.
_CONTIGUOUS = 0.9
#: Flips are slow, so a contest ends long before its looks have spent their chance of a miss.
_LAST_ERROR_RATE = 0.03


def use_of(memory: Memory) -> ResourceUse | None:
    """At this moment, and with the shared memory that no process has mapped."""
    (watch := Watch(lambda: [it.pid for it in memory.tree.members()])).look()
    if (use := watch.result()) and (account := use.account):
        shared, mapped = memory.shared_sizes(), account.kinds.get("shared")
        if shared.resident > (mapped.resident if mapped else 0):
            account.kinds["shared"] = shared
        use.resident = account.resident
    return use


class Load(Protocol):
    def measure(self, name: str, phase: Phase) -> RunRecord:
        """Times some work, once the last flip has had its effects."""


@dataclass
class FlipExecutor:
    flipper: Flipper
    load: Load
    #: On the monotonic clock.
    deadline: float = math.inf
    #: The regions of each candidate other than today's and FLIPPED.
    groups: dict[str, Collection[Region]] = field(default_factory=dict)
    #: What each flip to FLIPPED took.
    flip_seconds: list[float] = field(default_factory=list)

    def require_time_left(self) -> None:
        if time.monotonic() >= self.deadline:
            raise OutOfTime

    def run(self, name: str, phase: Phase, plain: bool = False) -> RunRecord:
        self.require_time_left()
        is_flipped = name != UNTOUCHED and bool(name != NATIVE or self.flipper.changed)
        wanted = self.flip(name) if is_flipped else set()
        record = self.load.measure(name, phase)
        if is_flipped and not record.rejected:
            record.rejected = self._why_unproved(wanted)
        if phase == "proof":
            record.use = use_of(self.flipper.memory)
            if record.use:  # One look cannot tell it.
                record.use.busy_share = min(1.0, record.cpu_time / record.runtime)
        return record

    def run_sliced(self, names: Sequence[str], phase: Phase) -> list[RunRecord]:
        """There is one copy, so the candidates follow each other."""
        return [self.run(name, phase) for name in names]

    def _one_way(self) -> set[Region]:
        return {region for region, it in self.flipper.memory.reachable.items() if it.is_one_way}

    def flip(self, name: str) -> set[Region]:
        """Returns the regions that should now be huge."""
        flipper, started, calls = self.flipper, time.monotonic(), self.flipper.stalls.calls
        if name == FLIPPED:
            flipper.memory.survey()
        wanted = set(flipper.memory.reachable if name == FLIPPED else self.groups.get(name, ()))
        flipper.split(keep=wanted | self._one_way())
        flipper.collapse(sorted(wanted))
        if name == FLIPPED and flipper.stalls.calls > calls:
            self.flip_seconds.append(time.monotonic() - started)
        return wanted

    def _why_unproved(self, wanted: set[Region]) -> str | None:
        flipper = self.flipper
        others = flipper.changed - wanted - self._one_way()
        if len(stuck := flipper.huge(others)) > (1 - _PROVED) * len(others | wanted):
            return f"{describe_size(len(stuck) * PAGE_2M)} did not go back to small pages"
        huge = flipper.huge(wanted)
        # What the process has freed, or has taken with it as it ended, is not missed.
        missed = [it for it in wanted - huge if flipper.is_intact(it)]
        if len(missed) > (1 - _PROVED) * (len(missed) + len(huge)):
            refusal = next(filter(None, map(flipper.refusals.get, missed)), None)
            return f"{describe_size(len(missed) * PAGE_2M)} " + (
                f"got no huge pages ({refusal})" if refusal else "did not stay on huge pages"
            )
        if wanted and 2 * len(huge) < sum(bool(flipper.memory.space(it.space)) for it in wanted):
            return "most of the memory has been freed, or is shared with a forked child"
        return None


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    #: Over today's pages as they were before the first flip.
    speedup: Estimate
    #: Over split pages.
    paired: Gain
    #: None if today's pages were already as a split leaves them.
    first_flip: FirstFlip | None


@dataclass
class FlipContest:
    """Today's backing as it is, and then against huge pages in random order."""

    engine: Engine
    executor: FlipExecutor
    untouched: Untouched = field(default_factory=Untouched)
    most_rounds: int = 400
    _is_contiguous: bool = False
    #: The rounds ended at a limit, and not because of what they showed.
    _is_last_look: bool = False

    @property
    def contest(self) -> Contest:
        return Contest(
            "baselines", [FLIPPED], 2**31, self.most_rounds, sharpening_runs=30, first_rounds=6
        )

    def next_round(self, runs: Sequence[RunRecord], given_up: Set[str]) -> Round | None:
        """Once the first flip has shown a gain, further pairs could change little."""
        is_enough = len(self.contest.samples(runs)) >= self.contest.sharpening_runs // 2
        if is_enough and (finding := self.finding()) and finding.outcome == "helps":
            first = finding.first_flip
            if first and first.is_shown and finding.paired.margin < 2 * first.margin:
                return None
        return None if NATIVE in given_up else self.contest.next_round(runs, given_up)

    def most_runs_left(self, runs: Sequence[RunRecord], given_up: Set[str]) -> int:
        return self.contest.most_runs_left(runs, given_up)

    def run(self, deadline: float) -> None:
        engine, memory = self.engine, self.executor.flipper.memory
        regions = memory.reachable.values()
        contiguous = sum(it.is_contiguous and not it.is_one_way for it in regions)
        self._is_contiguous = contiguous > _CONTIGUOUS * len(regions)
        now = time.monotonic()
        # The guard against a slowdown needs a few of these runs in any case.
        before = Untouched(3) if self._is_contiguous else self.untouched
        engine.time("untouched", before, now + _UNTOUCHED_SHARE * (deadline - now))
        engine.prove(FLIPPED)
        if (proof := proofs_of(engine.journal.runs).get(FLIPPED)) and not proof.rejected:
            for region in list(self.executor.flipper.refusals):
                memory.drop(region, "refused")
            is_content = engine.time("baselines", self, deadline)
            rounds = len(self.contest.samples(engine.journal.runs)) // 2
            self._is_last_look = not is_content or rounds >= self.most_rounds

    def finding(self) -> Finding | None:
        runs = self.engine.journal.runs
        samples = self.contest.samples(runs)
        standings = Standings.of(samples, [FLIPPED], is_bound_by_cpu(runs))
        if not standings.gains:
            return None
        if self._is_last_look:
            pairs = pairs_of(samples, NATIVE, FLIPPED)
            gains = compare(pairs, is_bound_by_cpu(runs), lambda _: _LAST_ERROR_RATE)
            standings = Standings({FLIPPED: gains}) if gains else standings
        outcome, paired = standings.decide()[0], standings[FLIPPED]
        if self._is_contiguous:
            return Finding(outcome, paired.speedup, paired, None)
        before = [it for it in runs if it.layout == UNTOUCHED]
        first = FirstFlip.of([*before, *samples], FLIPPED, paired, self.untouched.count)
        return Finding(*first.corrected(outcome, paired), paired, first)
