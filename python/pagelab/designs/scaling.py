"""Carries simulated counts over to a study's, by matching the two at the 4K baseline."""

from collections.abc import Sequence

import pandas as pd

from pagelab.models.fitted import Fit
from pagelab.sim.results import DesignResult


def model_counts(result: DesignResult) -> dict[str, int]:
    """What a model can use of a result, under the names of a samples table."""
    return {
        "l2_hits": result.l2_hits,
        "walks": result.walks,
        "walk_cycles": result.walk_cycles,
        "faults": result.require_memory().faults,
    }


class Scaling:
    """The Alam model's correction, for each count that the study has."""

    def __init__(self, fit: Fit, baseline: DesignResult) -> None:
        point, counts = fit.points[fit.baselines["4k"]], model_counts(baseline)
        #: The counts on 4K pages, in the study and in this simulation.
        self.studied = {name: point[name] for name in counts if name in point}
        self.simulated = {name: counts[name] for name in self.studied}
        self.factors = {
            name: self.studied[name] / count if count else 1.0
            for name, count in self.simulated.items()
        }
        self._fewest_faults = min(each["faults"] for each in fit.points.values())

    def apply(self, results: Sequence[DesignResult]) -> pd.DataFrame:
        counts = pd.DataFrame(map(model_counts, results))[list(self.factors)]
        # Scaling the change equals scaling the count, except at a baseline of zero: there the
        # study's count stays, since no design was seen to remove any of it.
        change = (counts - pd.Series(self.simulated)) * pd.Series(self.factors)
        scaled = (pd.Series(self.studied) + change).clip(lower=0.0)
        # Measured faults include some that no page size removes, such as those of files and of
        # exec. A plain ratio would remove them along with the simulated ones.
        return pd.DataFrame(scaled).assign(faults=scaled["faults"].clip(lower=self._fewest_faults))
