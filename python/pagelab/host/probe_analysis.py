"""What the latencies of pointer chases say about the TLBs. Nothing here measures."""

import statistics
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate
from typing import Literal, Self

from pydantic import BaseModel

#: Nanoseconds a load, by the number of 4K pages that the chase visits.
Curve = dict[int, float]

#: Misses must raise the latency by this share, or the rise may be the clock rate's drift.
_LEAST_RISE = 0.3
#: A chase's spill is what it loses to misses, over what a chase of twice the pages loses. A third
#: more pages than entries spill about a half with random replacement, and all with LRU.
_OVERFLOWS_ABOVE = 0.42
#: The core's other thread holds on to entries of the L2 TLB, so a chase that fits spills too.
_L1_FITS_BELOW, _L2_FITS_BELOW = 0.15, 0.38
#: Of the cost that 4K pages add to a chase, the share that remains on huge pages.
_WHOLE_BELOW, _SPLINTERED_ABOVE = 0.25, 0.5
#: A thread that has its core to itself issues within this share of its peak rate.
_RATE_TOLERANCE = 0.04
#: Fewer readings than these may be flukes.
_LEAST_READINGS = 5


class Curves(BaseModel):
    """The least latencies that were seen."""

    #: One line in each of up to 256 pages, so that all of them stay in the first data cache.
    small: Curve = {}
    #: Some of the same chases, in each of several regions that are proven to be on huge pages.
    huge: list[Curve] = []
    #: The same over adjacent pages, which a TLB may join.
    adjacent: list[Curve] = []
    #: More pages than any L1 TLB holds, all of them aliases of one physical page.
    aliased: Curve = {}
    #: How often each of `small` and `aliased` was timed while the core's other thread was idle.
    small_alone: dict[int, int] = {}
    aliased_alone: dict[int, int] = {}
    #: All timings of those two, alone or not.
    timings: int = 0

    def share_alone(self) -> float:
        alone = sum(self.small_alone.values()) + sum(self.aliased_alone.values())
        return alone / self.timings if self.timings else 0


class Latencies(BaseModel):
    """In cycles."""

    #: Of a load, nearest first.
    caches: list[int]
    memory: int
    #: For how long an unused line stays in the last cache, if others soon evict it.
    last_cache_lifetime: int | None = None
    #: What a lookup in the L2 TLB adds, and what a walk with cached entries adds to that.
    l2_tlb: int
    walk: int | None
    #: The user time that a page fault costs.
    fault: int = 0
    #: The instructions, not cycles, within which independent loads overlap.
    window: int | None = None


class Findings(BaseModel):
    """None is "could not tell"."""

    source: Literal["measured"] = "measured"
    #: For loads from 4K pages.
    l1_entries: int | None = None
    l2_entries: int | None = None
    #: What each adds to a load that hits in the L1 TLB. The walk finds its entries in the caches.
    l1_miss_ns: float | None = None
    walk_ns: float | None = None
    #: Whether most huge pages get TLB entries that are no use beyond a few 4K pages.
    splinters: bool | None = None
    #: Where they are splintered, the share in which the TLBs still join four adjacent 4K pages.
    joined: float | None = None
    #: Only `doctor` measures them.
    latencies: Latencies | None = None

    def completed_by(self, earlier: Self) -> Self:
        return earlier.model_copy(update={name: it for name, it in self if it is not None})

    def without_sizes_below(self, known: Self) -> Self:
        """A sibling that never pauses passes for a smaller TLB, but nothing for a larger one."""
        withdrawn: list[str] = []
        if self.l1_entries and self.l1_entries < (known.l1_entries or 0):
            withdrawn += ["l1_entries", "l1_miss_ns", "walk_ns"]
        if self.l2_entries and self.l2_entries < (known.l2_entries or 0):
            withdrawn += ["l2_entries", "walk_ns"]
        return self.model_copy(update=dict.fromkeys(withdrawn))


def analyse(curves: Curves) -> Findings:
    small, aliased = _floor(curves.small), _floor(curves.aliased)
    l1 = _capacity(small, curves.small_alone, _L1_FITS_BELOW)
    l2 = _capacity(aliased, curves.aliased_alone, _L2_FITS_BELOW)
    l1_miss = _added(small, l1 // 2, 2 * l1) if l1 else None
    splinters = _splinters(_remaining(small, curves.huge))
    adjacent = _remaining(small, curves.adjacent) if splinters else []
    return Findings(
        l1_entries=l1,
        l2_entries=l2,
        l1_miss_ns=l1_miss,
        # Without strict LRU, some loads still hit at twice the size.
        walk_ns=l1_miss + _added(aliased, l2 // 2, 4 * l2) if l1_miss and l2 else None,
        splinters=splinters,
        joined=statistics.fmean(it < _SPLINTERED_ABOVE for it in adjacent) if adjacent else None,
    )


def foot_of_step(curve: Curve) -> list[int]:
    """The first chases that seem to miss, which a quiet moment may yet show to fit."""
    floor = _floor(curve)
    slower = [pages for pages in floor if floor[pages] > 1.1 * floor[min(floor)]]
    return slower[:3]


def count_alone(issue_rates: Mapping[int, Counter[float]], peak: float | None) -> dict[int, int]:
    """Of each chase's timings, which are tallied by issue rate, those that were at the peak."""
    return {pages: _near(tally, peak) if peak else 0 for pages, tally in issue_rates.items()}


def peak_rate(tally: Counter[float]) -> float | None:
    """The issue rate of a core that is ours alone, if it was ever seen.

    Readings pile up at that rate, whereas beside a busy thread they thin out towards the highest.
    """
    rates = sorted(tally, reverse=True)
    at_least = zip(rates, accumulate(tally[rate] for rate in rates), strict=True)
    peak = next((rate for rate, count in at_least if count >= _LEAST_READINGS), None)
    if peak is None:
        return None
    at_peak = _near(tally, peak)
    just_below = _near(tally, peak * (1 - _RATE_TOLERANCE) ** 2) - at_peak
    return peak if at_peak > just_below else None


def _near(tally: Counter[float], rate: float) -> int:
    """Readings that are above the rate, or within the tolerance."""
    return sum(count for each, count in tally.items() if each >= rate * (1 - _RATE_TOLERANCE))


def _floor(curve: Curve) -> Curve:
    """Noise only adds time, and more pages are never faster."""
    descending = sorted(curve, reverse=True)
    least = accumulate((curve[pages] for pages in descending), min)
    return dict(sorted(zip(descending, least, strict=True)))


def _added(curve: Curve, fewer: int, more: int) -> float:
    within = [latency for pages, latency in curve.items() if fewer <= pages <= more]
    return within[-1] - within[0]


def _capacity(curve: Curve, alone: Mapping[int, int], fits_below: float) -> int | None:
    """The pages of the last chase that fits, if the next one clearly does not.

    A busy sibling makes as clean a step as a smaller TLB does, so the chases that decide must have
    been timed without one.
    """
    hit = min(curve.values(), default=0)
    fitting = None
    for pages, latency in curve.items():
        at_twice = curve.get(2 * pages)
        if at_twice is None or at_twice - hit < _LEAST_RISE * hit:
            continue
        spill = (latency - hit) / (at_twice - hit)
        if spill > fits_below:
            is_sure = fitting and alone.get(pages, 0) >= _LEAST_READINGS and alone.get(2 * fitting)
            return fitting if is_sure and spill > _OVERFLOWS_ABOVE else None
        fitting = pages
    return None


def _remaining(small: Curve, regions: list[Curve]) -> list[float]:
    """For each region, what it keeps of the cost that 4K pages add; nothing if that is unclear."""
    if not regions:
        return []
    few, many = min(regions[0]), max(regions[0])
    on_4k = small[many] - small[few]
    if on_4k < _LEAST_RISE * small[few]:
        return []
    return [(region[many] - region[few]) / on_4k for region in regions]


def _splinters(remaining: list[float]) -> bool | None:
    if not remaining:
        return None
    if statistics.median_low(remaining) > _SPLINTERED_ABOVE:
        return True
    return False if statistics.median_high(remaining) < _WHOLE_BELOW else None
