"""Splits huge pages and cores between programs, as a mixed-integer linear programme.

A program's runtime is a straight line between neighbouring points of its curve. Each such stretch,
at each count of cores, has two variables: whether it is taken, and how many pages along it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from pagelab.advice.curve import Options
from pagelab.advice.results import Objective, Share, Split
from pagelab.errors import PagelabError
from pagelab.models.formula import Floats

#: Each goal is scaled to about this, far above the solver's absolute tolerances.
_SCALE = 1e4
#: Splits that differ by less than this, at that scale, are equally good.
_TIE = 1e-4


@dataclass(frozen=True)
class Cores:
    """What a number of cores multiplies a program's runtime and energy by."""

    count: int
    runtime: float = 1.0
    energy: float = 1.0


@dataclass(frozen=True)
class Claimant:
    name: str
    options: Options
    cores: list[Cores]


@dataclass(frozen=True)
class _Stretch:
    cores: int
    #: Each at the stretch's two ends.
    pages: tuple[int, int]
    runtime: tuple[float, float]
    energy: tuple[float, float]


def split_budget(
    claimants: Sequence[Claimant], pages: int | None, cores: int | None, objective: Objective
) -> Split:
    """Of equally good splits it takes that with the least total time, and then the thriftiest."""
    least = sum(min(each.count for each in claimant.cores) for claimant in claimants)
    if cores is not None and cores < least:
        raise PagelabError(f"these programs need at least {least} cores; raise --core-budget")
    problem = _Problem([_stretches(claimant, pages, cores) for claimant in claimants])
    for use, budget in ((problem.pages, pages), (problem.cores, cores)):
        problem.require(use.sum(axis=0), np.inf if budget is None else budget)
    time, energy = problem.runtimes.sum(axis=0), problem.energies.sum(axis=0)
    for goal in {"time": [], "slowdown": [problem.worst], "energy": [energy]}[objective] + [time]:
        problem.minimise(_SCALE * goal / goal.max())
        problem.keep(goal)
    for runtime in problem.runtimes:
        problem.keep(runtime)
    problem.minimise((problem.pages + problem.cores).sum(axis=0))

    solution = problem.solution
    shares = [
        Share(
            study=claimant.name,
            huge_pages=round(problem.pages[at] @ solution),
            cores=None if cores is None else round(problem.cores[at] @ solution),
            runtime=problem.runtimes[at] @ solution,
            energy=problem.energies[at] @ solution if claimant.options.energies else None,
            slowdown=problem.slowdowns[at] @ solution,
        )
        for at, claimant in enumerate(claimants)
    ]
    return Split(
        objective=objective,
        shares=shares,
        total_time=time @ solution,
        worst_slowdown=max(share.slowdown for share in shares),
        total_energy=energy @ solution if all(it.options.energies for it in claimants) else None,
    )


def _stretches(claimant: Claimant, pages: int | None, cores: int | None) -> list[_Stretch]:
    """Those within the budget. Where nothing lies between two points, each has no length."""
    options = claimant.options
    stops = [stop for stop in options.pages if pages is None or stop <= pages]
    if options.is_divisible and pages is not None and stops[-1] < pages < options.pages[-1]:
        stops.append(pages)
    spans = list(pairwise(stops)) if options.is_divisible else []

    def at(span: tuple[int, int], values: Sequence[float], factor: float) -> tuple[float, float]:
        start, end = factor * np.interp(span, options.pages, values)
        return start, end

    energies = options.energies or [0.0] * len(options.pages)
    return [
        _Stretch(
            each.count,
            span,
            at(span, options.runtimes, each.runtime),
            at(span, energies, each.energy),
        )
        for each in claimant.cores
        if cores is None or each.count <= cores
        for span in spans or [(stop, stop) for stop in stops]
    ]


class _Problem:
    """The variables are each stretch's two, and then the worst slowdown.

    A quantity such as `runtimes` has a row of coefficients for each program.
    """

    def __init__(self, programs: list[list[_Stretch]]) -> None:
        stretches = list(chain.from_iterable(programs))
        count = len(stretches)
        owners = np.repeat(range(len(programs)), list(map(len, programs)))
        owns = owners == np.arange(len(programs))[:, None]
        lengths = np.array([it.pages[1] - it.pages[0] for it in stretches], dtype=float)

        def quantity(ends: Sequence[tuple[float, float]]) -> Floats:
            start, end = np.array(ends, dtype=float).T
            slope = (end - start) / np.maximum(lengths, 1)
            return np.hstack([owns * start, owns * slope, np.zeros((len(programs), 1))])

        self.pages = quantity([it.pages for it in stretches])
        self.cores = quantity([(it.cores, it.cores) for it in stretches])
        self.runtimes = quantity([it.runtime for it in stretches])
        self.energies = quantity([it.energy for it in stretches])
        alone = np.array([min(min(it.runtime) for it in program) for program in programs])
        self.slowdowns = self.runtimes / alone[:, None]
        self.worst = np.append(np.zeros(2 * count), 1)
        self.solution: Floats = np.empty(0)

        self._bounds = Bounds(0, np.concatenate([np.ones(count), lengths, [np.inf]]))
        self._constraints = [LinearConstraint(quantity([(1, 1)] * count), 1, 1)]
        along = [sparse.diags(-lengths), sparse.eye(count), np.zeros((count, 1))]
        self._constraints.append(LinearConstraint(sparse.hstack(along), ub=0))
        self.require(_SCALE * (self.slowdowns - self.worst), 0)

    def require(self, coefficients: Floats, most: float) -> None:
        self._constraints.append(LinearConstraint(coefficients, ub=most))

    def keep(self, goal: Floats) -> None:
        """Later solutions may be no worse in this than the present one."""
        self.require(_SCALE * goal / (goal @ self.solution), _SCALE + _TIE)

    def minimise(self, goal: Floats) -> None:
        found = milp(
            goal,
            integrality=1 - self.worst,
            bounds=self._bounds,
            constraints=self._constraints,
            options={"mip_rel_gap": 0},
        )
        if found.success:
            self.solution = found.x.round()
            self.solution[-1] = (self.slowdowns @ self.solution).max()
        # Once there is a solution, a failure costs only the choice among its equals.
        elif not self.solution.size:
            raise PagelabError(f"the solver found no split: {found.message}")
