"""Estimates with 95% confidence intervals."""

import math
import statistics
from collections.abc import Sequence

from pydantic import BaseModel
from scipy.special import stdtrit


class Estimate(BaseModel):
    """The bounds are None when a single observation leaves the noise unknown."""

    value: float
    low: float | None
    high: float | None

    def is_above(self, threshold: float) -> bool:
        return self.low is not None and self.low > threshold

    def is_below(self, threshold: float) -> bool:
        return self.high is not None and self.high < threshold


def mean_interval(values: Sequence[float]) -> Estimate:
    mean = statistics.fmean(values)
    if len(values) < 2:
        return Estimate(value=mean, low=None, high=None)
    margin = stdtrit(len(values) - 1, 0.975) * statistics.stdev(values) / math.sqrt(len(values))
    return Estimate(value=mean, low=mean - margin, high=mean + margin)


def ratio_interval(ratios: Sequence[float]) -> Estimate:
    """The geometric mean, so that swapping the two sides only inverts the answer."""
    logarithm = mean_interval([math.log(ratio) for ratio in ratios])
    bounds = {name: None if bound is None else math.exp(bound) for name, bound in logarithm}
    return Estimate.model_validate(bounds)
