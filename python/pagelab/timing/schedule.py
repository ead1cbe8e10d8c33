"""Decides which run comes next: rounds in random order, until runtimes are stable."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count

from pagelab.timing.estimates import mean_interval
from pagelab.timing.records import BASELINES, Phase, RunRecord

#: A layout is given up after this many rejected runs in a row.
MOST_REJECTIONS = 3
_LEAST_REPEATS: dict[Phase, int] = {"baselines": 5, "layouts": 3, "threads": 3}


@dataclass(frozen=True)
class Stability:
    most_repeats: int
    #: A layout is stable once the 95% interval of its mean runtime is within this fraction.
    precision: float

    def least_repeats(self, phase: Phase) -> int:
        return min(_LEAST_REPEATS[phase], self.most_repeats)

    def is_precise(self, runtimes: Sequence[float]) -> bool:
        mean = mean_interval(runtimes)
        return mean.high is not None and mean.high - mean.value <= self.precision * mean.value


class Schedule:
    """One phase of a study. It derives everything from the runs so far, so it can be resumed."""

    def __init__(
        self,
        phase: Phase,
        layouts: Iterable[str],
        stability: Stability,
        seed: int,
        runs: Iterable[RunRecord],
    ) -> None:
        self._phase, self._stability, self._seed = phase, stability, seed
        self._runtimes: dict[str, dict[int, float]] = {name: {} for name in layouts}
        # Earlier starts do not count here: the user may have mended the cause since.
        self._rejections: Counter[str] = Counter()
        self._unsettled = set(self._runtimes)
        self._baselines = [name for name in BASELINES if name in self._runtimes]
        for run in runs:
            if run.phase == phase and run.layout in self._runtimes and not run.rejected:
                self.record(run)

    def record(self, run: RunRecord) -> None:
        runtimes = self._runtimes[run.layout]
        self._rejections[run.layout] = self._rejections[run.layout] + 1 if run.rejected else 0
        if not run.rejected:
            runtimes[run.repeat] = run.cost
        enough = len(runtimes) >= self._stability.most_repeats or (
            len(runtimes) >= self._stability.least_repeats(self._phase)
            and self._stability.is_precise(list(runtimes.values()))
        )
        if enough or self.has_given_up(run.layout):
            self._unsettled.discard(run.layout)

    def has_given_up(self, layout: str) -> bool:
        return self._rejections[layout] >= MOST_REJECTIONS

    def _pending(self) -> list[str]:
        """The baselines run in every round, so that drift hits them as it hits the rest."""
        rounds = max(
            len(runtimes) + (name in self._unsettled) for name, runtimes in self._runtimes.items()
        )
        behind = [name for name in self._baselines if len(self._runtimes[name]) < rounds]
        return [name for name in {*self._unsettled, *behind} if not self.has_given_up(name)]

    def next_run(self) -> tuple[str, int] | None:
        """A layout and the number of its repeat."""

        def turn(name: str) -> tuple[int, float]:
            repeat = self._next_repeat(name)
            draw = f"{self._seed}/{self._phase}/{repeat}/{name}/{self._rejections[name]}"
            return repeat, random.Random(draw).random()

        name = min(self._pending(), key=turn, default=None)
        return None if name is None else (name, self._next_repeat(name))

    def _next_repeat(self, layout: str) -> int:
        return next(repeat for repeat in count() if repeat not in self._runtimes[layout])

    def runs_done(self) -> int:
        return sum(map(len, self._runtimes.values()))

    def most_runs_left(self) -> int:
        pending = self._pending()
        names = {*pending, *self._baselines} if self._unsettled else pending
        return sum(
            max(0, self._stability.most_repeats - len(self._runtimes[name])) for name in names
        )
