"""What the latencies of pointer chases say about the TLBs. Nothing here measures."""

import statistics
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


class Curves(BaseModel):
    """The least latencies that were seen."""

    #: One line in each of up to 256 pages, so that all of them stay in the first data cache.
    small: Curve = {}
    #: Some of the same chases, in each of several regions that are proven to be on huge pages.
    huge: list[Curve] = []
    #: More pages than any L1 TLB holds, all of them aliases of one physical page.
    aliased: Curve = {}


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

    def completed_by(self, earlier: Self) -> Self:
        return earlier.model_copy(update=self.model_dump(exclude_none=True))


def analyse(curves: Curves) -> Findings:
    small, aliased = _floor(curves.small), _floor(curves.aliased)
    l1, l2 = _capacity(small, _L1_FITS_BELOW), _capacity(aliased, _L2_FITS_BELOW)
    l1_miss = _added(small, l1 // 2, 2 * l1) if l1 else None
    return Findings(
        l1_entries=l1,
        l2_entries=l2,
        l1_miss_ns=l1_miss,
        # Without strict LRU, some loads still hit at twice the size.
        walk_ns=l1_miss + _added(aliased, l2 // 2, 4 * l2) if l1_miss and l2 else None,
        splinters=_splinters(small, curves.huge),
    )


def foot_of_step(curve: Curve) -> list[int]:
    """The first two chases that seem to miss, which a quiet moment may yet show to fit."""
    floor = _floor(curve)
    slower = [pages for pages in floor if floor[pages] > 1.1 * floor[min(floor)]]
    return slower[:2]


def _floor(curve: Curve) -> Curve:
    """Noise only adds time, and more pages are never faster."""
    descending = sorted(curve, reverse=True)
    least = accumulate((curve[pages] for pages in descending), min)
    return dict(sorted(zip(descending, least, strict=True)))


def _added(curve: Curve, fewer: int, more: int) -> float:
    within = [latency for pages, latency in curve.items() if fewer <= pages <= more]
    return within[-1] - within[0]


def _capacity(curve: Curve, fits_below: float) -> int | None:
    """The pages of the last chase that fits, if the next one clearly does not."""
    hit = min(curve.values(), default=0)
    fitting = None
    for pages, latency in curve.items():
        at_twice = curve.get(2 * pages)
        if at_twice is None or at_twice - hit < _LEAST_RISE * hit:
            continue
        spill = (latency - hit) / (at_twice - hit)
        if spill > fits_below:
            return fitting if spill > _OVERFLOWS_ABOVE else None
        fitting = pages
    return None


def _splinters(small: Curve, regions: list[Curve]) -> bool | None:
    if not regions:
        return None
    few, many = min(regions[0]), max(regions[0])
    on_4k = small[many] - small[few]
    if on_4k < _LEAST_RISE * small[few]:
        return None
    remaining = sorted((region[many] - region[few]) / on_4k for region in regions)
    if statistics.median_low(remaining) > _SPLINTERED_ABOVE:
        return True
    return False if statistics.median_high(remaining) < _WHOLE_BELOW else None
