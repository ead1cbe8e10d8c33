"""Layouts chosen to fill the largest gaps in walk cycles between those that there are."""

import random
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pagelab.layouts.generators import Region, differs_from_2m, layout_of
from pagelab.layouts.layout import Layout

#: Gives the walk cycles of each layout. It is called with batches, since it may simulate.
Cycles = Callable[[Sequence[Layout]], Sequence[float]]
_Gap = tuple[float, float]

#: Calls of `Cycles` in which to bring a layout within `_TOLERANCE` of its gap from its aim.
_TRIES, _TOLERANCE = 4, 0.03
#: A layout nearer than this share of the gap to one of its ends does not fill it.
_MARGIN = 0.05
#: Where a window may start. A few regions can hold most walks, so one start may not do.
_STARTS = 32


@dataclass
class _Aim:
    gap: _Gap
    cycles: float
    starts: list[int]
    #: How far the last try's share lay from that of other layouts with the same cycles.
    bias: float = 0.0
    best: tuple[Layout, float] | None = None

    @property
    def miss(self) -> float:
        width = self.gap[1] - self.gap[0]
        return abs(self.best[1] - self.cycles) / width if self.best else float("inf")


class GapFiller:
    """Each layout is one window over the touched regions, which may wrap around their end."""

    def __init__(self, walks: Mapping[Region, int], cycles: Cycles, seed: int) -> None:
        self._regions, self._cycles, self._seed = sorted(walks), cycles, seed
        weights = np.array([walks[region] for region in self._regions], dtype=float)
        self._shares = weights / max(1.0, weights.sum())

    def covered_share(self, layout: Layout) -> float:
        """Of the walks on 4K pages, those in the layout's windows."""
        share = 0.0
        for it in layout.windows:
            first, end = (bisect_left(self._regions, (it.pool, at)) for at in (it.start, it.end))
            share += self._shares[first:end].sum()
        return float(share)

    def choose(self, known: Mapping[Layout, float], count: int, left: int) -> list[Layout]:
        """Up to `count` new layouts, of the `left` that may still follow the `known` ones."""
        found, seen = dict(known), dict(known)
        # All-2M is then no end of the range.
        if (
            count
            and differs_from_2m(self._regions)
            and (whole := layout_of(self._regions)) not in known
        ):
            found[whole] = seen[whole] = self._cycles([whole])[0]
        unfillable: set[_Gap] = set()
        generator = random.Random(f"{self._seed}/{len(known)}")
        while (chosen := len(found) - len(known)) < count and len(self._regions) > 1:
            targets = _plan(list(found.values()), unfillable, left - chosen)[: count - chosen]
            if not targets:
                break
            aims = [_Aim(gap, cycles, self._draw_starts(generator)) for gap, cycles in targets]
            self._approach(aims, seen)
            for aim in aims:
                (low, high), (layout, cycles) = aim.gap, aim.best or (Layout(), aim.gap[0])
                margin = _MARGIN * (high - low)
                if low + margin < cycles < high - margin and layout not in found:
                    found[layout] = cycles
                else:
                    unfillable.add(aim.gap)
        return [layout for layout in found if layout not in known]

    def _draw_starts(self, generator: random.Random) -> list[int]:
        return generator.sample(range(len(self._regions)), min(_STARTS, len(self._regions)))

    def _calibration(self, known: Mapping[Layout, float]) -> Callable[[float], float]:
        """Cycles fall as the covered share rises, so the two are paired in order."""
        shares = sorted(map(self.covered_share, known), reverse=True)
        return lambda cycles: float(np.interp(cycles, sorted(known.values()), shares))

    def _approach(self, aims: list[_Aim], seen: dict[Layout, float]) -> None:
        """Adds each try to `seen`, which sharpens the next."""
        share_at = self._calibration(seen)
        for _ in range(_TRIES):
            aims = [aim for aim in aims if aim.miss > _TOLERANCE]
            windows = [self._window(aim.starts, share_at(aim.cycles) + aim.bias) for aim in aims]
            if fresh := list(dict.fromkeys(it for it in windows if it not in seen)):
                seen.update(zip(fresh, self._cycles(fresh), strict=True))
            share_at = self._calibration(seen)
            for aim, layout in zip(aims, windows, strict=True):
                cycles = seen[layout]
                if not aim.best or abs(cycles - aim.cycles) < abs(aim.best[1] - aim.cycles):
                    aim.best = layout, cycles
                aim.bias = self.covered_share(layout) - share_at(cycles)

    def _window(self, starts: list[int], share: float) -> Layout:
        """From the first start that comes near to covering `share`, or else the nearest."""
        options = []
        for start in starts:
            misses = np.abs(np.cumsum(np.roll(self._shares, -start))[:-1] - share)
            options.append((max(misses.min(), _TOLERANCE / 10), start, int(misses.argmin()) + 1))
        _, start, length = min(options, key=lambda option: option[0])
        return layout_of((self._regions[start:] + self._regions[:start])[:length])


def _plan(values: list[float], unfillable: set[_Gap], left: int) -> list[tuple[_Gap, float]]:
    """Spreads the layouts that are left evenly, and gives each gap's middle one, largest first.

    Halving alone would leave 20 layouts with the gaps of 15.
    """
    parts = {gap: 1 for gap in pairwise(sorted(set(values))) if gap not in unfillable}
    for _ in range(left if parts else 0):
        parts[max(parts, key=lambda gap: (gap[1] - gap[0]) / parts[gap])] += 1
    widest = sorted((gap for gap in parts if parts[gap] > 1), key=lambda gap: gap[0] - gap[1])
    # Once the widest is halved, its halves come before any gap that is narrower than they are.
    least = (widest[0][1] - widest[0][0]) / 2 if widest else 0
    return [
        ((low, high), low + (high - low) * (parts[low, high] // 2) / parts[low, high])
        for low, high in widest
        if high - low >= least
    ]
