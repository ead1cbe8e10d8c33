"""poly1 to poly3: least squares in powers of the walk cycles."""

from functools import partial

import numpy as np

from pagelab.models.formula import CannotFit, Family, Formula, Term, require_inputs
from pagelab.models.samples import Samples


def _fit(degree: int, samples: Samples) -> Formula:
    require_inputs(samples, "walk_cycles")
    cycles = samples.points["walk_cycles"]
    if (distinct := cycles.nunique()) <= degree:
        raise CannotFit(f"walk_cycles takes {distinct} value(s), too few for degree {degree}")
    scale = float(cycles.max())  # Cubes of raw counts would swamp the other columns.
    basis = np.vander(cycles.to_numpy() / scale, degree + 1, increasing=True)
    intercept, *scaled = np.linalg.lstsq(basis, samples.points["target"].to_numpy())[0]
    terms = [
        Term(coefficient=coefficient / scale**power, powers={"walk_cycles": power})
        for power, coefficient in enumerate(scaled, start=1)
    ]
    return Formula(intercept=intercept, terms=terms)


FAMILIES = [
    Family(f"poly{degree}", partial(_fit, degree), least_layouts=degree + 2) for degree in (1, 2, 3)
]
