"""Seeded samples of made-up programs, for testing how the runtime models generalise.

`share` runs from 0 on 2M pages to 1 on 4K pages. Each shape gives the true runtime.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pagelab.models.formula import Floats

Generator = np.random.Generator


def _anywhere(generator: Generator, count: int) -> Floats:
    return generator.uniform(0, 1, count)


def _mostly_near_4k(generator: Generator, count: int) -> Floats:
    is_spread = generator.uniform(0, 1, count) < 0.15
    return np.where(is_spread, _anywhere(generator, count), generator.uniform(0.95, 1, count))


def _convex(share: Floats, _: Floats) -> Floats:
    return 1 + 0.1 * share + 0.6 * share**2


@dataclass(frozen=True)
class Shape:
    #: Of the share and of H, which also runs from 0 to 1.
    runtime: Callable[[Floats, Floats], Floats]
    layouts: int = 54
    noise: float = 0.005
    shares: Callable[[Generator, int], Floats] = _anywhere
    #: Whether H and M are exact multiples of C. Otherwise H is free, and M is within 5%.
    is_collinear: bool = False
    #: The share of the layouts whose one run was 15% too slow.
    outliers: float = 0.0

    def samples(self, seed: int) -> pd.DataFrame:
        """With both baselines, as a study has."""
        generator = np.random.default_rng([seed, 0])
        return self._rows(generator, np.r_[0, self.shares(generator, self.layouts - 2), 1])

    def unseen(self, seed: int, count: int = 400) -> pd.DataFrame:
        """Layouts from all over the range, wherever the samples lie."""
        generator = np.random.default_rng([seed, 1])
        return self._rows(generator, _anywhere(generator, count))

    def _rows(self, generator: Generator, share: Floats) -> pd.DataFrame:
        count = len(share)
        hits = share if self.is_collinear else _anywhere(generator, count)
        walks = share if self.is_collinear else share * generator.normal(1, 0.05, count)
        truth = 1e11 * self.runtime(share, hits)
        slowed = 1 + 0.15 * (_anywhere(generator, count) < self.outliers)
        return pd.DataFrame(
            {
                "runtime": truth * slowed * generator.normal(1, self.noise, count),
                "truth": truth,
                "l2_hits": 2e9 * hits,
                "walks": 1e9 * walks,
                "walk_cycles": 6e10 * share,
            }
        )


#: A line in C is off by about 10% on each of these.
CURVED = {
    "convex": Shape(_convex),
    "concave": Shape(lambda share, _: 1 + 1.2 * share - 0.55 * share**2),
    "cubic": Shape(lambda share, _: 1 + 0.05 * share + 0.5 * share**3),
    "saturating": Shape(lambda share, _: 1.35 - 0.35 * np.exp(-3 * share)),
    "S-shaped": Shape(lambda share, _: 1.3 + 0.3 * np.tanh(8 * (share - 0.5))),
    "hidden up to a knee": Shape(lambda share, _: 1 + 0.8 * (share - 0.5).clip(min=0)),
    "convex, with a cost of H": Shape(lambda share, hits: _convex(share, hits) + 0.1 * hits),
    "H times C": Shape(lambda share, hits: 1 + 0.2 * share + 0.4 * share * hits),
    "convex, collinear inputs": Shape(_convex, is_collinear=True),
}
OTHERS = {
    "straight": Shape(lambda share, _: 1 + 0.4 * share),
    "no effect, 2% noise": Shape(lambda share, _: 1 + 0 * share, noise=0.02),
    "convex, 5% noise": Shape(_convex, noise=0.05),
    "convex, clustered": Shape(_convex, shares=_mostly_near_4k),
    "convex, 4% outliers": Shape(_convex, outliers=0.04),
    "square root": Shape(lambda share, _: 1 + 0.5 * np.sqrt(share)),
    "convex, 12 layouts": Shape(_convex, layouts=12),
    "convex, 6 layouts": Shape(_convex, layouts=6),
    "straight, 4 layouts": Shape(lambda share, _: 1 + 0.4 * share, layouts=4),
}
