"""Intervals for the counts that bursts estimate."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from pagelab import _native
from pagelab.sim.results import Estimate, Sampling

#: The standard error of a thread's native speed as bursts measure it, which no number of bursts
#: reduces. `docs/figures.md` has the errors that it was taken from.
_SPEED_ERROR = 0.1
#: Where counting slows a thread much, that error is this share of the slowing instead.
_SLOWING_ERROR = 0.35
#: How far the truth may lie below and above a total, as a share of that, in a JIT compiler's code.
#: It is below if a loop's own waits hide the checks for which the tracer has taken time off.
_GENERATED_EXCESS, _GENERATED_SHORTFALL = 0.7, 2.5
_GENERATED_RATE_ERROR = 0.25
#: Generated code that has this share of the time may make all the misses.
_GENERATED_HOT = 1 / 3
#: That of one phase's speed against another's. Counting slows a phase that overlaps its misses.
_PHASE_ERROR = 0.12
_FEWEST_BURSTS = 3
#: The most that walks were too low where a warm-up filled next to none of the L2 TLB.
_COLD_ERROR = 0.3
#: Fewer walks for each instruction are too few for their error to need a caveat.
_NOTABLE_WALKS = 1e-5

_Burst = Mapping[str, int]
_Machine = Mapping[str, Any]


def filling_rate(entries: int, machine: _Machine, sampling: Sampling) -> float:
    """The walks for each instruction at which a warm-up fills an L2 TLB of so many entries."""
    is_bimodal = any(it["replacement"] == "bimodal" for it in machine["l2_tlb"])
    return entries / max(1, sampling.warm_up) * (_native.FAVOURED_ONE_IN if is_bimodal else 1)


def unfilled_share(rate: float, filling: float, sampling: Sampling) -> float:
    """Of the L2 TLB's entries, after a warm-up at this rate of walks; 0 if it cannot matter."""
    return _unfilled(rate, filling) if sampling.bursts and rate >= _NOTABLE_WALKS else 0.0


def _unfilled(rate: float, filling: float) -> float:
    return 1 - rate / filling if rate < filling else 0.0


def estimates(
    totals: Mapping[str, int],
    instructions: int,
    bursts: Sequence[_Burst],
    sampling: Sampling,
    filling: float,
) -> dict[str, Estimate]:
    """`totals` include what was traced whole, which has no error."""
    bursts = [it for it in bursts if it["weight"]]
    weights = sum(it["weight"] for it in bursts)
    sampled_share = min(1.0, weights * sampling.measured / max(1, instructions))
    quantile, found = _quantile(len(bursts) - 1), {}
    speed_error = max(_SPEED_ERROR, _SLOWING_ERROR * sampling.slowing)
    # A burst's walks may be of pages that the rest of the TLB would have held.
    measured = max(1, sampling.measured)
    doubts = [_unfilled(it["walks"] / it["weight"] / measured, filling) for it in bursts]
    for name, total in totals.items():
        if 0 < len(bursts) < _FEWEST_BURSTS:
            continue
        sampled = sum(it[name] for it in bursts)
        # No miss in any burst still leaves room for a few.
        spread = max(_spread(bursts, name), weights / max(1, len(bursts)))
        mean = sampled / max(1, weights)
        unevenness = sum(abs(it[name] - mean * it["weight"]) for it in bursts)
        spread = math.hypot(spread, _PHASE_ERROR * unevenness)
        of_total = quantile * math.hypot(spread, speed_error * sampled)
        # Speeds that are all wrong alike move a rate only against the part that was traced whole.
        shift = speed_error * (sampled - sampled_share * total)
        generated = sampling.generated * sampled
        of_rate = quantile * math.hypot(spread, shift) + _GENERATED_RATE_ERROR * generated
        shortfall = _GENERATED_SHORTFALL * min(sampled, generated / _GENERATED_HOT)
        # The instructions are too few as well, but only those of generated code.
        rate_shortfall = shortfall * (1 - sampling.generated)
        doubted = (doubt * it[name] for doubt, it in zip(doubts, bursts, strict=True))
        spurious = 0 if name == "l1_misses" else sum(doubted)
        cold = _COLD_ERROR * spurious
        low = total - of_total - spurious - _GENERATED_EXCESS * generated
        high = total + of_total + cold + shortfall
        found[name] = Estimate(
            low=max(total - sampled, round(low)),
            high=round(high / sampling.covered),
            rate_low=1000 * max(0.0, total - of_rate - spurious) / max(1, instructions),
            rate_high=1000 * (total + of_rate + cold + rate_shortfall) / max(1, instructions),
        )
    return found


def covering(one: Mapping[str, Estimate], other: Mapping[str, Estimate]) -> dict[str, Estimate]:
    return {
        name: Estimate(
            low=min(it.low, other[name].low),
            high=max(it.high, other[name].high),
            rate_low=min(it.rate_low, other[name].rate_low),
            rate_high=max(it.rate_high, other[name].rate_high),
        )
        for name, it in one.items()
    }


def _spread(bursts: Sequence[_Burst], name: str) -> float:
    """The standard error of the sum. Each period has one burst, so neighbours stand in for the
    bursts that it might have had, and a program's slow phases add no error."""
    squares = sum(
        (one[name] / one["weight"] - other[name] / other["weight"]) ** 2
        * (one["weight"] ** 2 + other["weight"] ** 2)
        for one, other in pairwise(bursts)
    )
    return math.sqrt(squares / 4 * len(bursts) / max(1, len(bursts) - 1))


def _quantile(freedom: int) -> float:
    """Student's for 95%, by its series, since SciPy takes longer to load than a short run."""
    return 1.96 + 2.37 / max(1, freedom) + 2.82 / max(1, freedom) ** 2 + 2.56 / max(1, freedom) ** 3
