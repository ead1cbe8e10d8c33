"""One configuration against a baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import sub
from statistics import fmean, variance

from pagelab.stat.analysis.figures import Figure, Figures, Known, Unknown, derive
from pagelab.stat.analysis.formulas import expected_speedup, ratio, share_saved
from pagelab.stat.analysis.metrics import CACHES, SIDES, ZONE, Scope
from pagelab.timing.estimates import log_speedup

Interval = tuple[float, float]
_OF_MISSES = ("l2_hits", "l2_hits_pki", "walks", "walks_pki", "cycles_per_walk", "walk_cycles")
_NORMALISED = (*(side + name for side in SIDES for name in _OF_MISSES), "instructions", "ipc")
_SAVED = ("backend_stalls", *(f"{cache}_misses" for cache in CACHES), "faults", "energy")
#: Each measured speed-up, and the metric that it compares.
_SPEEDUPS = {"speedup": "runtime", "cycles_speedup": "cycles"}


@dataclass(frozen=True)
class Side:
    """The metrics of a configuration, and of each of its runs."""

    metrics: Figures
    runs: list[Figures]
    scope: Scope
    #: The round of each run. Saved counts have none, and so cannot be paired.
    rounds: Sequence[int] = ()


def compare(
    baseline: Side, other: Side, is_same_work: bool = True
) -> tuple[dict[str, Figure], dict[str, Interval]]:
    """Returns the comparison's metrics, and 95% intervals where both sides have repeats."""
    before, after = baseline.metrics, dict(other.metrics)
    if baseline.scope != other.scope:
        unlike = Unknown("one side includes the kernel and the other does not")
        whole = {"runtime", "faults", "energy"}
        after |= {name: unlike for name in after.keys() - whole if isinstance(after[name], Known)}
    if _zones(before) and _zones(after) and _zones(before) != _zones(after):
        after["energy"] = Unknown("the two sides' energy covers different zones")
    metrics: dict[str, Figure] = {}
    intervals = {}
    for name, basis in _SPEEDUPS.items():
        metrics[name] = derive(ratio, before[basis], after[basis])
        if not isinstance(of_means := metrics[name], Known):
            continue
        if pairs := _pairs(baseline, other, basis):
            mean = log_speedup(*zip(*pairs, strict=True))
            metrics[name] = replace(of_means, value=math.exp(mean.value))
            if math.isfinite(margin := mean.margin()):
                intervals[name] = math.exp(mean.value - margin), math.exp(mean.value + margin)
        elif interval := ratio_interval(*(_values(it.runs, basis) for it in (baseline, other))):
            intervals[name] = interval
    metrics["expected_speedup"] = _expected(before, after)
    metrics["speedup_gap"] = derive(sub, metrics["cycles_speedup"], metrics["expected_speedup"])
    if not is_same_work:
        metrics = dict.fromkeys(metrics, Unknown("a period of fixed length has no speed-up"))
        intervals = {}
    metrics |= {f"{name}_ratio": derive(ratio, after[name], before[name]) for name in _NORMALISED}
    for mode in (":u", ":k"):
        name = f"walk_cycles{mode}"
        metrics[f"walk_cycles_ratio{mode}"] = derive(ratio, after[name], before[name])
    metrics |= {f"{name}_saved": derive(share_saved, before[name], after[name]) for name in _SAVED}
    return metrics, intervals


def _zones(metrics: Figures) -> set[str]:
    return {name for name in metrics if name.startswith(ZONE)}


def _expected(before: Figures, after: Figures) -> Figure:
    share = before["walk_share"]
    if isinstance(share, Known) and share.value >= 1:
        return Unknown("the baseline has more walk cycles than cycles, so Equation 1 does not hold")
    inputs = (before["cycles"], before["walk_cycles"], after["walk_cycles"])
    return derive(expected_speedup, *inputs, source="predicted")


def _values(runs: list[Figures], name: str) -> list[float]:
    return [it.value for run in runs if isinstance(it := run[name], Known)]


def _pairs(baseline: Side, other: Side, name: str) -> list[tuple[float, float]]:
    before, after = (
        {
            number: it.value
            for number, run in zip(side.rounds, side.runs, strict=False)
            if isinstance(it := run[name], Known) and it.value > 0
        }
        for side in (baseline, other)
    )
    return [(value, after[number]) for number, value in before.items() if number in after]


def ratio_interval(above: list[float], below: list[float]) -> Interval | None:
    """For the ratio of two means of unpaired runs: Welch's interval, on the logarithm."""
    sides = (above, below)
    if any(len(side) < 2 or fmean(side) <= 0 for side in sides):
        return None
    errors = [variance(side) / fmean(side) ** 2 / len(side) for side in sides]
    if not any(errors):
        return None
    from scipy.special import stdtrit

    weights = (error**2 / (len(side) - 1) for error, side in zip(errors, sides, strict=True))
    margin = math.exp(stdtrit(sum(errors) ** 2 / sum(weights), 0.975) * math.sqrt(sum(errors)))
    centre = fmean(above) / fmean(below)
    return centre / margin, centre * margin
