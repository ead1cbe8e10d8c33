"""The timing engine on a simulated machine, whose true speed-ups are known."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from markdown_table import print_table
from pagelab.study.steps import MOST_DECIDING_RUNS, MOST_ROUNDS, QUICK_RUNS
from pagelab.timing.contest import Contest, Outcome, Standings
from pagelab.timing.engine import Engine
from pagelab.timing.estimates import Estimate
from pagelab.timing.journal import Journal
from pagelab.timing.records import Phase, RunRecord
from pagelab.timing.subject import ALL_4K, NATIVE


@dataclass
class SimulatedMachine:
    """Its pace drifts, each run has noise of its own, and some take twice as long."""

    speedups: Mapping[str, float]
    seed: int
    noise: float = 0.1
    stalls: float = 0.1
    #: What slices leave of the noise, and what they multiply the logarithm of a speed-up by.
    sliced_noise: float = 0.01
    slice_bias: float = 1.0
    #: What cold memory adds to a candidate's time, in half of the runs that are not warmed.
    cold_cost: float = 0.0
    _pace: float = 0.0
    _runs: int = 0
    _random: random.Random = field(init=False)

    def __post_init__(self) -> None:
        self._random = random.Random(self.seed)

    def _drift(self) -> float:
        self._runs += 1
        self._pace += self._random.gauss(0, 0.015)
        return math.exp(self._pace + 0.15 * math.sin(self._runs / 10 + self.seed))

    def _disturbance(self) -> float:
        is_stalled = self._random.random() < self.stalls
        return self._drift() * math.exp(self._random.gauss(0, self.noise)) * (1 + is_stalled)

    def run(self, name: str, phase: Phase, plain: bool = False) -> RunRecord:
        run = _record(name, phase, self._disturbance() / self.speedups.get(name, 1))
        if plain and name != NATIVE and self._random.random() < 0.5:
            run.system_time = self.cold_cost * run.runtime
            run.runtime += run.system_time
        run.plain = plain
        return run

    def run_sliced(self, names: Sequence[str], phase: Phase) -> list[RunRecord]:
        shared = self._disturbance()
        own = (math.exp(self._random.gauss(0, self.sliced_noise)) for _ in names)
        return [
            _record(name, phase, shared * it / self.speedups.get(name, 1) ** self.slice_bias, True)
            for name, it in zip(names, own, strict=True)
        ]


def _record(name: str, phase: Phase, seconds: float, sliced: bool = False) -> RunRecord:
    times = {"runtime": seconds, "user_time": seconds, "system_time": 0, "faults": 0}
    return RunRecord.model_validate({"layout": name, "phase": phase, "sliced": sliced, **times})


@dataclass(frozen=True)
class Answer:
    outcome: Outcome
    candidate: str
    speedup: Estimate
    journal: list[RunRecord]

    def covers(self, truth: float) -> bool:
        return not (self.speedup.is_above(truth) or self.speedup.is_below(truth))


def decide(
    machine: SimulatedMachine, copies: int = 0, most_runs: int = MOST_DECIDING_RUNS
) -> Answer:
    """As a study does, with its watched runs and all-4K inside the budget."""
    names, engine = list(machine.speedups), Engine(machine, Journal(), machine.seed)
    for name in (NATIVE, *names):
        engine.prove(name)
    contest = Contest(
        "baselines",
        names,
        most_runs,
        MOST_ROUNDS,
        [ALL_4K],
        sharpening_runs=QUICK_RUNS,
        most_copies=lambda _: copies,
        needs_plain=bool(machine.cold_cost),
    )
    engine.time("baselines", contest)
    standings = Standings.of(
        contest.samples(engine.journal.runs), names, False, contest.needs_plain
    )
    outcome, nearest = standings.decide()
    assert nearest
    return Answer(outcome, nearest, standings.speedup(nearest), engine.journal.runs)


def row(
    speedups: Sequence[float], studies: int, copies: int = 0, most_runs: int = MOST_DECIDING_RUNS
) -> list[str]:
    truth = {f"candidate {at}": it for at, it in enumerate(speedups)}
    answers = [decide(SimulatedMachine(truth, seed), copies, most_runs) for seed in range(studies)]
    shares = [
        sum(it.outcome == outcome for it in answers) for outcome in ("helps", "does not help")
    ]
    shares.append(sum(it.covers(truth[it.candidate]) for it in answers))
    runs = sum(len(it.journal) for it in answers) / studies
    setting = [", ".join(f"{it:.2f}" for it in speedups), "yes" if copies else "no", str(most_runs)]
    return [*setting, *(f"{it / studies:.1%}" for it in shares), f"{runs:.0f}"]


def main() -> None:
    rows = [row(it, 2000) for it in ([1], [1.1])]
    rows += [row(it, 500) for it in ([1, 1, 1], [1.1, 1.1], [1, 1.1, 1], [1.3, 1.3])]
    rows += [row(it, 500, copies=8) for it in ([1, 1, 1], [1, 1.1, 1], [1.1, 1.1])]
    rows.append(row([1], 300, most_runs=400))
    header = ["true speed-ups", "slices", "most runs", "helps", "does not help", "interval covers"]
    print_table([*header, "mean runs"], rows)


if __name__ == "__main__":
    main()
