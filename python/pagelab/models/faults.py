"""For samples without H, M or C: a line in the page faults, which fall as huge pages are added."""

import numpy as np

from pagelab.models.formula import CannotFit, Family, Formula, linear
from pagelab.models.samples import Samples


def _fit(samples: Samples) -> Formula:
    if not samples.varying_inputs():
        raise CannotFit("faults is constant")
    slope, intercept = np.polyfit(samples.points["faults"], samples.points["target"], 1)
    return linear(intercept, faults=slope)


FAMILY = Family("faults", _fit, least_layouts=3)
