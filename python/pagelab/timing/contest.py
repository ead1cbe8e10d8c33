"""The policy that finds what to advise, and spends runs only where they could change that."""

import math
from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from functools import partial
from typing import Literal

from pagelab.timing.comparison import Gain, Gains, compare, is_bound_by_cpu, pairs_of
from pagelab.timing.engine import Round
from pagelab.timing.estimates import Estimate, error_rate_after
from pagelab.timing.records import Phase, RunRecord, samples_of
from pagelab.timing.subject import NATIVE

Outcome = Literal["helps", "does not help", "cannot tell"]

#: A smaller gain is not worth a change.
LEAST_GAIN = math.log(1.01)
#: A candidate is dropped once it cannot gain the first. It "does not help" if not the second.
_FUTILE, NOTABLE_GAIN = math.log(1.03), math.log(1.05)
#: A simpler candidate is preferred if it has this share of the best one's gain.
_ENOUGH = 0.75
#: The unsliced rounds that confirm a decision.
CONFIRMING_ROUNDS = 3
#: Without warming, a run may or may not meet cold memory, so it takes more to meet it at all.
_PLAIN_ROUNDS = 4
#: An interval is sharp once its margin is this share of the gain.
_SHARP = 0.25


@dataclass(frozen=True)
class Standings:
    """The candidates' gains over today, the simplest first. The intervals hold together."""

    gains: dict[str, Gains]
    #: A gain must also show without the warming of memory, as it is then that the user runs.
    needs_plain: bool = False

    @classmethod
    def of(
        cls,
        samples: Sequence[RunRecord],
        names: Sequence[str],
        may_use_cpu: bool,
        needs_plain: bool = False,
    ) -> "Standings":
        pairs = {name: own for name in names if (own := pairs_of(samples, NATIVE, name))}
        error_rate = partial(error_rate_after, candidates=len(pairs))
        found = {name: compare(own, may_use_cpu, error_rate) for name, own in pairs.items()}
        return cls({name: gains for name, gains in found.items() if gains}, needs_plain)

    def __getitem__(self, name: str) -> Gain:
        return self.gains[name].overall

    def is_shown(self, name: str) -> bool:
        is_refuted = not self.may_gain(name, NOTABLE_GAIN) and self.gains[name].cold is not None
        return self[name].value >= max(LEAST_GAIN, self[name].margin) and not is_refuted

    def may_gain(self, name: str, gain: float) -> bool:
        bounds = filter(None, (self[name], self.gains[name].cold))
        return all(it.value + it.margin >= gain for it in bounds)

    def speedup(self, name: str) -> Estimate:
        """Where cold memory matters, a gain that plain runs confirm lies between theirs and that on
        warm memory, by how long ago the machine last used the memory."""
        warm, cold = self[name], self.gains[name].cold
        if cold is None:
            return warm.speedup
        if not (self.is_shown(name) and self.is_confirmed(name)):
            return cold.speedup
        return Estimate(
            value=math.exp(min(cold.value, warm.value)),
            low=math.exp(min(cold.least, warm.value - warm.margin)),
            high=math.exp(warm.value + warm.margin),
        )

    def is_confirmed(self, name: str) -> bool:
        """Whether runs without slices, and without warming, bear out what the others say."""
        gains, is_shown = self.gains[name], self.is_shown(name)
        if is_shown and self.needs_plain and gains.plain_rounds < _PLAIN_ROUNDS:
            return False
        if gains.cold:
            return not is_shown or gains.cold.least >= LEAST_GAIN
        sliced, unsliced = gains.sliced, gains.unsliced
        if sliced is None or self[name] is unsliced:
            return True
        if unsliced is None or unsliced.rounds < CONFIRMING_ROUNDS:
            return False
        if is_shown:
            return unsliced.value >= sliced.value / 2 and unsliced.less(1.5) >= 0
        return unsliced.value < NOTABLE_GAIN or unsliced.less(1.5) < 0

    def error(self, name: str) -> float:
        """Roughly, the standard error. Few rounds say little of the noise, so all share one."""
        noise = self[max(self.gains, key=lambda it: self[it].rounds)].noise
        return noise / math.sqrt(self[name].rounds)

    def favourite(self, names: Sequence[str]) -> str:
        """The simplest that gains about as much as the best can be trusted to."""
        best = max(names, key=lambda it: self[it].value - self.error(it))
        enough = min(self[best].value, _ENOUGH * self[best].value)
        return next(name for name in names if self[name].value >= enough)

    def decide(self) -> tuple[Outcome, str | None]:
        """With the candidate that is advised, or else the one that came nearest."""
        if shown := [it for it in self.gains if self.is_shown(it) and self.is_confirmed(it)]:
            return "helps", self.favourite(shown)
        if not self.gains:
            return "cannot tell", None
        if undecided := [it for it in self.gains if self.may_gain(it, NOTABLE_GAIN)]:
            return "cannot tell", self.favourite(undecided)
        if not any(map(self._is_checked, self.gains)) or any(
            self.is_shown(it) and not self._is_checked(it) for it in self.gains
        ):
            return "cannot tell", self.favourite(list(self.gains))
        return "does not help", self.favourite(list(filter(self._is_checked, self.gains)))

    def _is_checked(self, name: str) -> bool:
        """Also true of a small gain in slices that the runs without them have not borne out."""
        sliced, unsliced = self.gains[name].sliced, self.gains[name].unsliced
        if self.is_confirmed(name) or not (sliced and unsliced):
            return self.is_confirmed(name)
        return unsliced.rounds >= CONFIRMING_ROUNDS and unsliced.value < sliced.value / 2


@dataclass(frozen=True)
class Contest:
    phase: Phase
    #: From the simplest to deploy.
    names: Sequence[str]
    #: With the watched ones.
    most_runs: int
    #: The most rounds of a candidate with slices, and again without.
    most_rounds: int
    #: These are no candidates, but join the first rounds.
    bystanders: Sequence[str] = ()
    #: The margin that the advised gain should reach; 0 never stops early.
    precision: float = 0.03
    #: Once the outcome is clear, runs go on towards that margin only up to so many in all.
    sharpening_runs: int = 0
    #: How many copies may take turns, given the runs so far; below 2, none do.
    most_copies: Callable[[Sequence[RunRecord]], int] = lambda _: 0
    #: Every candidate has this many rounds before any is preferred.
    first_rounds: int = 2
    #: The journal's runs before this one belong to other contests.
    start: int = 0
    needs_plain: bool = False

    def samples(self, runs: Sequence[RunRecord]) -> list[RunRecord]:
        return [
            run
            for run in samples_of(runs[self.start :], with_plain=True)
            if run.phase == self.phase
        ]

    def _runs_left(self, runs: Sequence[RunRecord]) -> int:
        return self.most_runs - sum(
            run.phase in ("proof", self.phase) for run in runs[self.start :]
        )

    def next_round(self, runs: Sequence[RunRecord], given_up: Set[str]) -> Round | None:
        names = [name for name in self.names if name not in given_up]
        samples, left, copies = self.samples(runs), self._runs_left(runs), self.most_copies(runs)
        standings = Standings.of(samples, names, is_bound_by_cpu(runs), self.needs_plain)
        first = [it for it in (*names, *self.bystanders) if it not in given_up]
        done = Counter[tuple[str, bool, bool]]()
        for name in first:
            for _, run in pairs_of(samples, NATIVE, name):
                done[name, run.sliced, run.plain] += 1

        def limit(name: str, sliced: bool) -> int:
            """A gain gets its confirming rounds, however few were asked for."""
            is_owed = not sliced and name in standings.gains and standings.is_shown(name)
            is_owed = is_owed and not standings.is_confirmed(name)
            return max(self.most_rounds, _PLAIN_ROUNDS * is_owed)

        def round_of(wanted: Sequence[str], sliced: bool, plain: bool = False) -> Round | None:
            allowed = [name for name in wanted if done[name, sliced, plain] < limit(name, sliced)]
            allowed.sort(key=lambda name: done[name, sliced, plain])
            allowed = allowed[: max(0, min(left, copies if sliced else left) - 1)]
            return Round([NATIVE, *allowed], sliced, plain) if allowed else None

        # The last runs of the budget are kept for confirming.
        may_slice = copies >= 2 and left >= 2 * _PLAIN_ROUNDS + 2
        least = (
            min(self.first_rounds, self.most_rounds) if self.precision != 0 else self.most_rounds
        )
        if behind := [it for it in first if done[it, True, False] + done[it, False, False] < least]:
            return round_of(behind, may_slice)
        if not standings.gains:  # Today alone is timed once, for the report.
            return None if samples else Round([NATIVE])
        for wanted, is_confirming in self._wishes(standings, self.most_runs - left):
            upcoming = round_of(wanted, True) if may_slice and not is_confirming else None
            is_plain = self.needs_plain and is_confirming and all(map(standings.is_shown, wanted))
            if upcoming := upcoming or round_of(wanted, False, is_plain):
                return upcoming
        return None

    def _wishes(self, standings: Standings, spent: int) -> list[tuple[list[str], bool]]:
        """The candidates whose next run could change the decision, and whether it must be
        unsliced. A later wish counts once the earlier ones have had all their rounds."""
        names = list(standings.gains)
        alive = [it for it in names if standings.is_shown(it) or standings.may_gain(it, _FUTILE)]
        # One that plain runs have refuted gains nothing from further rounds on warm memory.
        alive = [it for it in alive if standings.is_shown(it) or not standings.gains[it].cold]
        if not alive:
            is_done = any(map(standings.is_confirmed, names))
            return [] if is_done else [([standings.favourite(names)], True)]
        leader = standings.favourite(alive)
        gain = standings[leader]
        rivals = [it for it in alive if it != leader and self._may_overtake(standings, it, leader)]
        confirming = [] if standings.is_confirmed(leader) else [([leader], True)]
        if not standings.is_shown(leader):
            # Where none looks good, all must be ruled out, and they can share today's runs.
            together = alive if gain.value < _FUTILE else [leader, *rivals]
            spent_on = all(self._are_slices_spent(standings.gains[it]) for it in together)
            return [(together, spent_on), *confirming]
        wishes = [(rivals, False), *confirming]
        if standings.gains[leader].cold:
            return wishes + [([leader], True)] * (spent + 2 <= self.sharpening_runs)
        if (
            gain.margin > max(self.precision, _SHARP * gain.value)
            and spent + 2 <= self.sharpening_runs
        ):
            wishes.append(([leader], self._are_slices_spent(standings.gains[leader])))
        return wishes

    @staticmethod
    def _are_slices_spent(gains: Gains) -> bool:
        """Whether their possible bias now outweighs their noise, or other runs refute them."""
        sliced = gains.sliced
        return bool(
            sliced and (sliced.margin < 1.25 * sliced.bias or gains.overall is gains.unsliced)
        )

    def _may_overtake(self, standings: Standings, rival: str, leader: str) -> bool:
        """A rival gets at most half the leader's rounds, unless it takes the lead."""
        is_simpler = self.names.index(rival) < self.names.index(leader)
        needed = standings[leader].value * (_ENOUGH if is_simpler else 1 / _ENOUGH)
        is_behind = 2 * standings[rival].rounds < standings[leader].rounds
        return is_behind and standings[rival].value + standings.error(rival) > needed

    def most_runs_left(self, runs: Sequence[RunRecord], given_up: Set[str]) -> int:
        by_rounds = self.most_rounds * (1 + len(self.names) + len(self.bystanders))
        return max(0, min(self._runs_left(runs), by_rounds - len(self.samples(runs))))
