"""The part of a gain that only the first flip shows, on simulated services."""

import math
import random

import pytest

from pagelab.timing.comparison import compare, pairs_of
from pagelab.timing.contest import Standings
from pagelab.timing.first_flip import UNTOUCHED, FirstFlip, Untouched
from pagelab.timing.records import RunRecord
from pagelab.timing.subject import NATIVE

HUGE = "huge"


def trial(seed, hidden=1.0, paired=1.0, drift=0.0, warming=0.0):
    """The outcome and the speed-up. `drift` is a slow noise, which pairs do not meet."""
    chance, runs, level = random.Random(seed), [], 0.0

    def run(name, number, speed):
        nonlocal level
        level = 0.8 * level + chance.gauss(0, drift)
        cold = warming * math.exp(-len(runs) / 10)
        cost = math.exp(level + cold + chance.gauss(0, 0.02)) / speed
        times = {"runtime": cost, "user_time": cost, "system_time": 0, "faults": 0}
        runs.append(RunRecord(layout=name, phase="baselines", round=number, **times))

    while Untouched().next_round(runs, set()):
        run(UNTOUCHED, -1 - len(runs), 1)
    for number in range(14):
        for name in chance.sample([NATIVE, HUGE], 2):
            run(name, number, hidden * (paired if name == HUGE else 1))
    gain = compare(pairs_of(runs, NATIVE, HUGE), False).overall
    outcome, _ = Standings.of(runs, [HUGE], False).decide()
    return FirstFlip.of(runs, HUGE, gain, 12).corrected(outcome, gain)


@pytest.mark.parametrize("noise", [{}, {"drift": 0.03}, {"warming": 0.5}])
def test_no_gain_is_seldom_called_one(noise):
    outcomes = [trial(seed, **noise)[0] for seed in range(60)]
    assert outcomes.count("helps") <= 4
    assert noise or outcomes.count("does not help") > 45


@pytest.mark.parametrize(("hidden", "paired"), [(1.3, 1.0), (1.1, 1.1), (1.03, 1.1), (0.85, 1.3)])
def test_the_interval_holds_the_whole_gain(hidden, paired):
    results = [trial(seed, hidden, paired) for seed in range(30)]
    assert all(outcome == "helps" for outcome, _ in results)
    assert sum(it.low <= hidden * paired <= it.high for _, it in results) >= 28


def test_a_gain_over_slower_split_pages_is_none():
    assert trial(0, hidden=1 / 1.2, paired=1.2)[0] != "helps"
