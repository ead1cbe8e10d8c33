"""Estimates from paired runs, which resist outliers, and their 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

#: The chance that an interval misses, where the number of runs was fixed in advance.
ERROR_RATE = 0.05
#: A run has stalled if it is slower than its neighbours by this many standard deviations, and by
#: at least this share.
STALL_DEVIATIONS, LEAST_STALL = 3.4, 0.15
#: The standard deviation of a normal distribution over its median absolute deviation.
MAD_TO_DEVIATION = 1.4826
#: The rounds that show how fast the machine was around a run.
_NEIGHBOURS = 5
#: The chance of a miss that one look may take: the least, and the most at the planned last round.
_LEAST_SPENT, _MOST_SPENT, _PLANNED_ROUNDS = 0.002, 0.02, 41


class Estimate(BaseModel):
    """The bounds are None when the runs are too few to tell the noise."""

    value: float
    low: float | None
    high: float | None

    def is_above(self, threshold: float) -> bool:
        return self.low is not None and self.low > threshold

    def is_below(self, threshold: float) -> bool:
        return self.high is not None and self.high < threshold


@dataclass(frozen=True)
class Mean:
    value: float
    #: The standard deviation of one observation; infinite if there is only one.
    deviation: float
    count: int

    @classmethod
    def of(cls, values: Sequence[float] | NDArray[np.float64]) -> "Mean":
        deviation = float(np.std(values, ddof=1)) if len(values) > 1 else math.inf
        return cls(float(np.mean(values)), deviation, len(values))

    def margin(self, error_rate: float = ERROR_RATE) -> float:
        """Half the width of Student's interval."""
        from scipy.special import stdtrit  # Late, since it loads slowly.

        if self.count < 2:
            return math.inf
        quantile = float(stdtrit(self.count - 1, 1 - error_rate / 2))
        return quantile * self.deviation / math.sqrt(self.count)

    def estimate(self) -> Estimate:
        if math.isinf(margin := self.margin()):
            return Estimate(value=self.value, low=None, high=None)
        return Estimate(value=self.value, low=self.value - margin, high=self.value + margin)


def as_ratio(logarithm: float, margin: float) -> Estimate:
    """An interval that reaches beyond a factor of two each way says nothing, and is left out."""
    if margin > max(math.log(2), abs(logarithm)):
        return Estimate(value=math.exp(logarithm), low=None, high=None)
    low, value, high = (math.exp(logarithm + it) for it in (-margin, 0, margin))
    return Estimate(value=value, low=low, high=high)


def error_rate_after(rounds: int, candidates: int = 1) -> float:
    """For intervals that are looked at after every round, and may stop the runs.

    Each look may miss, so each gets a part of the 5%: little at first, when only a large effect
    can show, and most where a study's budget ends. Candidates share it, and take some of each
    other's rounds. The constants come from simulated studies.
    """
    planned = _PLANNED_ROUNDS / (1 + 0.2 * (candidates - 1))
    nearness = min(rounds / planned, planned / rounds)
    spent = max(_LEAST_SPENT * min(1.0, 2 * planned / rounds), _MOST_SPENT * nearness**3)
    return spent / candidates


def undisturbed(before: Sequence[float], after: Sequence[float]) -> NDArray[np.bool_]:
    """Which pairs of times to keep: those in which no run stalled, or both did alike.

    A disturbance only ever slows a run, and shows more sharply against the neighbouring runs than
    in a pair's ratio, which holds the noise of two.
    """
    count, first, second = len(before), np.log(before), np.log(after)
    if count < 3:
        return np.ones(count, dtype=bool)
    ratios = first - second
    typical = np.median(ratios)
    both = np.column_stack([first, second + typical])
    width = min(count, _NEIGHBOURS)
    starts = np.clip(np.arange(count) - width // 2, 0, count - width)
    pace = np.median(both[starts[:, None] + np.arange(width)].reshape(count, -1), axis=1)
    excess = both - pace[:, None]
    # A deviation from few runs is itself uncertain.
    deviation = MAD_TO_DEVIATION * np.median(np.abs(excess)) * (1 + 3 / count)
    limit = max(LEAST_STALL, STALL_DEVIATIONS * deviation)
    kept = ~((excess > limit).any(axis=1) & (np.abs(ratios - typical) > limit))
    return np.asarray(kept if 2 * kept.sum() > count else np.ones(count, dtype=bool))


def log_speedup(before: Sequence[float], after: Sequence[float]) -> Mean:
    """The mean logarithm of paired ratios, so that swapping the sides only inverts the answer."""
    return Mean.of(np.log(np.divide(before, after))[undisturbed(before, after)])


def paired_speedup(before: Sequence[float], after: Sequence[float]) -> Estimate:
    """For a number of pairs that was fixed in advance."""
    mean = log_speedup(before, after)
    return as_ratio(mean.value, mean.margin())


def describe_speedup(speedup: Estimate, label: str = "") -> str:
    interval = "" if speedup.low is None else f" ({label}{speedup.low:.2f}–{speedup.high:.2f})"
    return f"{speedup.value:.2f}×{interval}"


def describe_interval(speedup: Estimate, is_range: bool = False) -> str:
    if speedup.low is None:
        return "too few runs for an interval"
    return f"{'likely' if is_range else '95% interval'} {speedup.low:.2f}–{speedup.high:.2f}×"
