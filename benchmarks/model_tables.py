"""Seeded tables like those of a short study on a noisy machine, by kind of trouble.

Each table draws its own size of effect, noise, count of layouts and count of repeats.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pagelab.models.formula import Floats


def _straight(share: Floats, _: Floats) -> Floats:
    return share


@dataclass(frozen=True)
class Kind:
    #: From 0 to 1, of the share of the walk cycles on 4K pages and of H.
    shape: Callable[[Floats, Floats], Floats] = _straight
    #: Ranges, of which each table draws one value.
    effect: tuple[float, float] = (0.1, 0.6)
    noise: tuple[float, float] = (0.005, 0.05)
    #: Those of Student's t, from which the noise of a run is drawn.
    degrees_of_freedom: float = 1000
    #: Whether all layouts but all-2M and about one more lie close to all-4K.
    is_clustered: bool = False
    #: Whether every run of one layout is 5 to 30% too slow.
    has_outlier: bool = False

    def runs(self, seed: int, layouts: tuple[int, int]) -> pd.DataFrame:
        generator = np.random.default_rng(seed)
        count, repeats = generator.integers(*layouts, endpoint=True), generator.integers(2, 4)
        share = generator.uniform(0.9 * self.is_clustered, 1, count)
        share[:2] = 0, 1
        if self.is_clustered and generator.integers(2):
            share[2] = generator.uniform(0, 1)
        # H and M move with C, but not exactly, so either can seem to explain noise.
        hits = (share + generator.uniform(0, 1, count)) / 2
        walks = share * generator.normal(1, 0.05, count)
        truth = 1 + generator.uniform(*self.effect) * self.shape(share, hits)
        slowed = np.ones(count)
        slowed[generator.integers(count)] += self.has_outlier * generator.uniform(0.05, 0.3)
        table = pd.DataFrame(
            {
                "layout": [f"layout{at}" for at in range(count)],
                "runtime": truth * slowed,
                "runtime_unit": "seconds",
                "truth": truth,
                "l2_hits": 2e9 * hits,
                "walks": 1e9 * walks,
                "walk_cycles": 6e10 * share,
            }
        )
        runs = pd.concat([table] * repeats, ignore_index=True)
        spread = np.exp(generator.uniform(*np.log(self.noise)))
        runs["runtime"] *= np.exp(spread * generator.standard_t(self.degrees_of_freedom, len(runs)))
        return runs


#: Nothing but chance can beat a line on these.
STRAIGHT = {
    "a line": Kind(),
    "a weak line": Kind(effect=(0.0, 0.05)),
    "no effect": Kind(effect=(0.0, 0.0)),
    "a line, heavy-tailed noise": Kind(degrees_of_freedom=2),
    "a line, one outlying layout": Kind(has_outlier=True),
    "a line, clustered": Kind(is_clustered=True),
}
BENT = {
    "a slight bend": Kind(lambda share, _: 0.8 * share + 0.2 * share**2),
    "a quadratic": Kind(lambda share, _: share**2),
    "a quadratic, one outlying layout": Kind(lambda share, _: share**2, has_outlier=True),
    "a quadratic, clustered": Kind(lambda share, _: share**2, is_clustered=True),
    "a knee": Kind(lambda share, _: (2 * share - 1).clip(min=0)),
    "a cost of H": Kind(lambda share, hits: (share + hits) / 2),
}
