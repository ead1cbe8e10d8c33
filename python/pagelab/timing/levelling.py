"""Puts runs from different periods on one scale, through the runs that were timed beside them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pagelab.timing.comparison import cpu_costs, is_steadier
from pagelab.timing.estimates import LEAST_STALL, MAD_TO_DEVIATION, STALL_DEVIATIONS, Mean
from pagelab.timing.records import RunRecord

Floats = NDArray[np.float64]
_REWEIGHTINGS = 8
#: Draws a round that has no reference towards the usual pace.
_SHRINKAGE = 1e-3


def levelled_runtimes(samples: Sequence[RunRecord], may_use_cpu: bool) -> list[float | None]:
    """The seconds that each run would have taken for equal work at the machine's usual pace.

    A run that stalled has None.
    """
    if not samples:
        return []
    is_sliced = np.array([run.sliced for run in samples])
    by_cpu = np.log(cpu_costs(samples))
    fit = _Fit(samples, np.where(is_sliced, by_cpu, np.log([run.cost for run in samples])))
    if may_use_cpu and not is_sliced.all():
        other = _Fit(samples, by_cpu)
        if is_steadier(*(Mean.of(it.residuals[~is_sliced]) for it in (other, fit))):
            fit = other
    levelled = fit.scaled_to(np.array([run.runtime for run in samples]))
    return [None if it else value for value, it in zip(levelled, fit.stalls(), strict=True)]


def levelled_cpu_times(samples: Sequence[RunRecord]) -> list[float]:
    times = np.array([run.cpu_cost for run in samples])
    return _Fit(samples, np.log(times)).scaled_to(times) if samples else []


class _Fit:
    """Each logarithm as the sum of its candidate's effect and its round's, by least squares in
    which a large residual counts for little."""

    def __init__(self, samples: Sequence[RunRecord], values: Floats) -> None:
        from scipy import sparse  # Late, since it loads slowly.
        from scipy.sparse.linalg import spsolve

        _, self._names = np.unique([run.layout for run in samples], return_inverse=True)
        _, rounds = np.unique([run.round for run in samples], return_inverse=True)
        self._is_whole = np.array([not run.sliced for run in samples])
        count, names = len(samples), self._names.max() + 1
        places = (np.tile(np.arange(count), 2), np.concatenate([self._names, names + rounds]))
        design = sparse.csr_array((np.ones(2 * count), places))
        penalty = sparse.diags_array(_SHRINKAGE * (np.arange(design.shape[1]) >= names))
        spare = max(1, count - design.shape[1] + 1)
        weights = np.ones(count)
        for _ in range(_REWEIGHTINGS):
            weighted = design.T * weights
            effects = spsolve((weighted @ design + penalty).tocsc(), weighted @ values)
            self.residuals: Floats = values - design @ effects
            # The fit has drawn the residuals in, by as much as it has parameters.
            spread = np.median(np.abs(self.residuals)) * math.sqrt(count / spare)
            self._deviation = max(MAD_TO_DEVIATION * float(spread), 1e-3)
            # Cauchy's weights, for slow runs alone: nothing makes a run too fast.
            weights = 1 / (1 + (self.residuals.clip(min=0) / (2.4 * self._deviation)) ** 2)
        self._effects = effects[self._names]

    def scaled_to(self, seconds: Floats) -> list[float]:
        """The usual pace is that of the runs without slices, if there are any."""
        paces = np.log(seconds) - self._effects
        usual = np.median(paces[self._is_whole] if self._is_whole.any() else paces)
        return list(map(float, np.exp(usual + self._effects + self.residuals)))

    def stalls(self) -> NDArray[np.bool_]:
        return self.residuals > max(LEAST_STALL, STALL_DEVIATIONS * self._deviation)
