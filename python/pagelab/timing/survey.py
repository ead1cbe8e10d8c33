"""The policy that measures each of many candidates a few times, beside common references."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass

from pagelab.timing.engine import Round
from pagelab.timing.estimates import log_speedup
from pagelab.timing.records import Phase, RunRecord, samples_of

#: Candidates in a round, besides the references. In a longer round the machine would drift.
_MOST_IN_A_ROUND = 9
_LEAST_REPEATS = 3


@dataclass(frozen=True)
class Survey:
    phase: Phase
    names: Sequence[str]
    repeats: int
    #: These run in every round, and tie the rounds together.
    references: Sequence[str] = ()
    #: These need the repeats too, but are nobody's reason for a round.
    bystanders: Sequence[str] = ()
    #: A candidate is done early once its ratio to the first reference is known this well.
    precision: float = 0.0
    #: How many copies may take turns, given the runs so far; below 2, none do.
    most_copies: Callable[[Sequence[RunRecord]], int] = lambda _: 0
    seed: int = 0

    def next_round(self, runs: Sequence[RunRecord], given_up: Set[str]) -> Round | None:
        done, pending = self._state(runs, given_up)
        if not pending:
            return None
        fewest = min(done[name] for name in pending)
        references = [name for name in self.references if name not in given_up]
        behind = [it for it in pending if done[it] == fewest and it not in references]
        random.Random(f"{self.seed}/{len(runs)}").shuffle(behind)
        extra = [it for it in self.bystanders if done[it] <= fewest and it not in given_up]
        room = _MOST_IN_A_ROUND if references else max(1, len(behind))
        if sliced := (copies := self.most_copies(runs)) >= 2:
            references = references[: copies // 2]
            extra = extra[: copies - len(references) - 1]
            room = min(room, copies - len(references) - len(extra))
        # Rounds of equal size, so that none is left with a candidate or two.
        size = math.ceil(len(behind) / max(1, math.ceil(len(behind) / room)))
        names = [*references, *extra, *behind[:size]]
        if not behind:  # Only references are, and one that had no room must now have it.
            missing = [it for it in pending if it not in references and it in self.references]
            names = [*references, *missing[:1], *extra][: copies if sliced else None]
            if len(names) == 1:  # Alone, it could be compared with nothing.
                names += [it for it in self.names if it not in {*names, *given_up}][:1]
        return Round(names, sliced)

    def most_runs_left(self, runs: Sequence[RunRecord], given_up: Set[str]) -> int:
        done, pending = self._state(runs, given_up)
        left = [self.repeats - done[name] for name in pending if name not in self.references]
        passes = max((self.repeats - done[name] for name in pending), default=0)
        rounds = max(passes, math.ceil(sum(left) / _MOST_IN_A_ROUND))
        return sum(left) + rounds * len(self.references) + passes * len(self.bystanders)

    def _state(
        self, runs: Sequence[RunRecord], given_up: Set[str]
    ) -> tuple[Counter[str], list[str]]:
        """Each candidate's samples, and those that need more."""
        samples = [run for run in samples_of(runs) if run.phase == self.phase]
        sizes = Counter(run.round for run in samples)
        wanted = [it for it in dict.fromkeys([*self.names, *self.references]) if it not in given_up]
        # A run whose round was cut short before any other can be compared with nothing.
        needs_partner = len(wanted) > 1 and any(it in wanted for it in self.references)
        done = Counter(run.layout for run in samples if sizes[run.round] > needs_partner)
        precise = self._precise(samples)
        return done, [it for it in wanted if done[it] < self.repeats and it not in precise]

    def _precise(self, samples: Sequence[RunRecord]) -> set[str]:
        if not self.precision or not self.references:
            return set()

        def cost(run: RunRecord) -> float:
            return run.cpu_cost if run.sliced else run.cost

        reference = {run.round: cost(run) for run in samples if run.layout == self.references[0]}
        pairs = defaultdict(list)
        for run in samples:
            if run.round in reference:
                pairs[run.layout].append((reference[run.round], cost(run)))
        return {
            name
            for name, own in pairs.items()
            if _LEAST_REPEATS <= len(own) < self.repeats
            and log_speedup(*zip(*own, strict=True)).margin() <= self.precision
        }
