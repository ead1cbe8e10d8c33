"""The estimate of "Tailored Page Sizes": ideal time, plus L1 TLB misses, plus walks.

That paper takes the time of L1 misses from a cycle simulator. Here each costs a lookup in the L2
TLB, of which the core is taken to hide the same share as it does of a walk.
"""

from dataclasses import dataclass
from typing import Self

from pagelab.models.anchored import L2_HIT_CYCLES
from pagelab.models.fitted import Fit
from pagelab.models.formula import CannotFit
from pagelab.sim.results import Misses, ThreePartEstimate


@dataclass(frozen=True)
class ThreeParts:
    """The user time on 4K pages, in its parts, and the simulated counts that go with it."""

    ideal: float
    l1_misses: float
    walks: float
    baseline: Misses
    #: The user time that went with a simulated cycle.
    slope: float

    @classmethod
    def split(cls, fit: Fit, baseline: Misses) -> Self:
        """Raises `CannotFit` where the study's two baselines do not determine the parts."""
        if "yaniv" not in fit.models:
            raise CannotFit(fit.skipped["yaniv"])
        if not (baseline.l1_misses and baseline.walk_refs):
            raise CannotFit("the simulation makes no walks on 4K pages")
        points = fit.frame().loc[[fit.baselines["4k"], fit.baselines["2m"]]]
        # Yaniv's line passes through both baselines, so this is their measured user time.
        user_4k, user_2m = fit.models["yaniv"].formula.evaluate(points)
        noise = fit.noise.max_error * points["runtime"].iloc[0] if fit.noise else 0.0
        if user_4k - user_2m <= noise:
            raise CannotFit("2M pages saved no user time beyond noise in the study")
        lookups_4k, lookups_2m = L2_HIT_CYCLES * (points["l2_hits"] + points["walks"])
        walking_4k, walking_2m = points["walk_cycles"]
        # A slope in walk cycles alone would hold the lookups' time too, and count it twice.
        cycles_saved = lookups_4k + walking_4k - lookups_2m - walking_2m
        if cycles_saved <= 0:
            raise CannotFit("2M pages saved no simulated cycles in the study")
        slope = (user_4k - user_2m) / cycles_saved
        ideal = user_4k - slope * (lookups_4k + walking_4k)
        if ideal <= 0:
            raise CannotFit("the slope between the baselines leaves no time for the program itself")
        return cls(ideal, slope * lookups_4k, slope * walking_4k, baseline, slope)

    def estimate(self, design: Misses, system_time: float) -> ThreePartEstimate:
        l1_misses = self.l1_misses * design.l1_misses / self.baseline.l1_misses
        walks = self.walks * design.walk_refs / self.baseline.walk_refs
        return ThreePartEstimate(
            runtime=self.ideal + l1_misses + walks + system_time,
            ideal=self.ideal,
            l1_misses=l1_misses,
            walks=walks,
            system=system_time,
        )
