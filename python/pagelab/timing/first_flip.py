"""The part of a gain that flips cannot take back, and so show only once.

The pages of a split huge page stay side by side in physical memory. Many CPUs then cover several
with one TLB entry, and a hypervisor's huge pages and the caches profit too. So the small pages
after the first flip can be much faster than those before it, and only the runs from before that
flip show by how much.
"""

import math
import statistics
from collections.abc import Sequence, Set
from dataclasses import dataclass

from pagelab.timing.comparison import Gain, cpu_costs
from pagelab.timing.contest import LEAST_GAIN, NOTABLE_GAIN, Outcome
from pagelab.timing.engine import Round
from pagelab.timing.estimates import Estimate, Mean, as_ratio
from pagelab.timing.records import RunRecord, samples_of
from pagelab.timing.subject import NATIVE

#: Today's backing, before any flip.
UNTOUCHED = "untouched"
#: The runs on each side of the first flip that are compared, in so many blocks.
_BLOCKS = 4
#: A service that gains this much within those runs is still warming up.
_WARMING = 0.03
#: The two sides are not paired, so the machine may have drifted between them. The margin is this
#: many times that of a single block, however many there are.
_DRIFT = 1.2
#: About how large the part is on CPUs that have it. A noisy measurement is drawn towards none.
_LIKELY = 0.1


def _warming(logarithms: Sequence[float]) -> float:
    """By how much the second half was faster than the first."""
    half = len(logarithms) // 2
    earlier, later = logarithms[:half], logarithms[half:]
    return max(0.0, statistics.median(earlier) - statistics.median(later)) if half else 0.0


@dataclass(frozen=True)
class Untouched:
    """The policy that times today's backing before the first flip, until its speed is steady."""

    count: int = 12

    def next_round(self, runs: Sequence[RunRecord], given_up: Set[str]) -> Round | None:
        return Round([UNTOUCHED]) if self.most_runs_left(runs, given_up) else None

    def most_runs_left(self, runs: Sequence[RunRecord], given_up: Set[str]) -> int:
        costs = [math.log(it.cost) for it in samples_of(runs) if it.layout == UNTOUCHED]
        if UNTOUCHED in given_up:
            return 0
        recent = costs[-self.count :]
        noise = statistics.pstdev(recent) if recent else 0
        is_warming = len(costs) < 2 * self.count and _warming(recent) > max(_WARMING, 1.5 * noise)
        return max(self.count - len(costs), int(is_warming))


@dataclass(frozen=True)
class FirstFlip:
    """The logarithm of the speed-up from before the first flip to small pages after it."""

    value: float
    margin: float

    @classmethod
    def of(cls, runs: Sequence[RunRecord], name: str, paired: Gain, count: int) -> "FirstFlip":
        """`paired` is the gain of the candidate `name` over the split pages."""
        samples = [it for it in samples_of(runs) if it.layout in (UNTOUCHED, NATIVE, name)]
        costs = cpu_costs(samples) if paired.measure == "CPU time" else [it.cost for it in samples]
        timed = [(it.layout, math.log(cost)) for it, cost in zip(samples, costs, strict=True)]
        before = [cost for layout, cost in timed if layout == UNTOUCHED][-count:]
        after = [cost + paired.value * (it == name) for it, cost in timed if it != UNTOUCHED]
        size = max(1, len(before) // _BLOCKS)
        sides = [_block_medians(before[len(before) % size :], size), _block_medians(after, size)]
        if not all(sides):
            return cls(0.0, math.inf)
        value = statistics.fmean(sides[0]) - statistics.fmean(sides[1][:_BLOCKS])
        if (freedom := sum(map(len, sides)) - 2) < 2:
            return cls(value, math.inf)
        squares = sum(len(side) * statistics.pvariance(side) for side in sides)
        one_block = Mean(0, math.sqrt(squares / freedom * (freedom + 1)), freedom + 1).margin()
        # A service that was still warming up would have gone on doing so.
        return cls(value, _DRIFT * one_block + _warming(before))

    @property
    def is_shown(self) -> bool:
        return abs(self.value) > max(self.margin, LEAST_GAIN)

    def corrected(self, outcome: Outcome, paired: Gain) -> tuple[Outcome, Estimate]:
        """The outcome and the speed-up over today's pages, from those over split ones."""
        # Half of the runs after the first flip are on huge pages, so half of the paired gain's
        # error cancels in the sum.
        margin = math.hypot(self.margin, Mean(0, paired.noise, paired.rounds).margin() / 2)
        whole = paired.value + self.value
        low = paired.value - paired.margin
        if self.value > 0 and (self.is_shown or (outcome != "helps" and whole > margin)):
            low = max(low, whole - margin)
            outcome = "helps" if low > 0 and whole >= LEAST_GAIN else "cannot tell"
            return outcome, _between(whole, low, whole + margin)
        if self.is_shown:
            if whole + margin < NOTABLE_GAIN:
                return "does not help", as_ratio(whole, margin)
            is_gain = outcome == "helps" and whole > margin
            return "helps" if is_gain else "cannot tell", as_ratio(whole, margin)
        # The margin is so wide that half of it rules a gain out about as surely as a paired one.
        if outcome == "does not help" and whole + margin / 2 >= NOTABLE_GAIN:
            outcome = "cannot tell"
        trust = _LIKELY**2 / (_LIKELY**2 + (self.margin / 2) ** 2)
        value = paired.value + trust * max(0.0, self.value)
        return outcome, _between(value, low, max(whole + margin, value + paired.margin))


def _between(value: float, low: float, high: float) -> Estimate:
    if not math.isfinite(low) or value - low > max(math.log(2), abs(value)):
        return Estimate(value=math.exp(value), low=None, high=None)
    high = min(high, value + max(math.log(2), abs(value)))
    return Estimate(value=math.exp(value), low=math.exp(low), high=math.exp(high))


def _block_medians(values: Sequence[float], size: int) -> list[float]:
    starts = range(0, len(values) - size + 1, size)
    return [statistics.median(values[start : start + size]) for start in starts]
