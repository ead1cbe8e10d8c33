"""What `guarded` chooses from: lines and penalised bends, each with its held-out errors.

Every fit is linear in the runtimes, so a layout's error when it is held out is its residual over
one less its leverage, and nothing is fitted twice.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product
from typing import get_args

import numpy as np
from scipy.optimize import nnls

from pagelab.models.curve import REACH, Floats, Kernel, between
from pagelab.models.evidence import EXACT, STRONG

#: Enough for more bends than any study's noise lets us see; it only bounds the work.
_MOST_CENTRES = 32
#: From a curve that passes through the samples to one that is all but absent.
_STIFFNESSES = np.logspace(-8, 2, 31)
#: Differences between inputs below this are rounding.
_COLLINEAR = 1e-4
#: Where a curve in one input is checked for a fall; the samples span 0 to 1.
_PROBES = np.linspace(-REACH, 1 + REACH, 61)[:, None]

Subset = tuple[int, ...]


@dataclass(frozen=True)
class Candidate:
    straight: Subset
    #: The intercept, then a slope for each of `straight`.
    line: Floats
    #: Each layout's relative error when it is held out.
    errors: Floats
    #: How far it is from the plain line: one for each further input and for a bend, and one
    #: more for a line that falls, for H or M in place of C, and for a bend in several inputs.
    steps: int = 0
    #: Ranks those of equal steps; lower is better.
    score: float = 0.0
    curved: Subset = ()
    kernel_weights: Floats | None = None
    kernel: Kernel = "matern"


@dataclass(frozen=True)
class _Basis:
    """Kernels, mixed so that the sum of squared coefficients measures how much a curve bends."""

    at_samples: Floats
    #: None for a curve in several inputs.
    at_probes: Floats | None
    to_kernel_weights: Floats


class Search:
    """`inputs` has a column for each of `names`, the most direct first, that runs from 0 to 1.
    `weights` turn errors in `target` into relative ones. Only the slopes of the inputs in
    `far_reaching` are followed beyond the samples."""

    def __init__(
        self,
        names: list[str],
        inputs: Floats,
        target: Floats,
        weights: Floats,
        far_reaching: Subset,
    ) -> None:
        self._far_reaching = set(far_reaching)
        self._names, self._inputs, self._unweighted = names, inputs, target
        self._weights, self._target = weights[:, None], target * weights
        self._bases: dict[tuple[Subset, Kernel], _Basis] = {}
        self.centres = spread_out(inputs, _MOST_CENTRES)

    def plain(self, straight: Subset) -> Candidate:
        """Ordinary least squares, so that a line in C is `poly1` to the digit."""
        columns = self._columns(straight) / self._weights
        solver = np.linalg.pinv(columns)
        line = solver @ self._unweighted
        left = (self._unweighted - columns @ line) * self._weights[:, 0]
        return Candidate(straight, line, _held_out(left, (columns * solver.T).sum(axis=1)))

    def rivals(self) -> Iterator[Candidate]:
        """Fitted to relative errors. Each leaves at least one layout to spare."""
        for size in range(1, min(len(self._names), len(self._target) - 2) + 1):
            for straight in combinations(range(len(self._names)), size):
                if 0 in straight or self.reaches_far(straight):
                    yield from self._rivals_in(straight)

    def reaches_far(self, straight: Subset) -> bool:
        return self._far_reaching.issuperset(straight)

    def far_slopes(self, straight: Subset) -> Floats:
        """Those of the best line that has no negative one, in the inputs that reach far."""
        columns = self._columns(straight) * [True, *(at in self._far_reaching for at in straight)]
        # The intercept is free, as the difference of two that are not negative.
        return np.asarray(nnls(np.column_stack([-columns[:, 0], columns]), self._target)[0][2:])

    def _columns(self, straight: Subset) -> Floats:
        ones = np.ones(len(self._target))
        return np.asarray(self._weights * np.column_stack([ones, self._inputs[:, straight]]))

    def _rivals_in(self, straight: Subset) -> Iterator[Candidate]:
        count, columns = len(self._target), self._columns(straight)
        span, strengths, turn = np.linalg.svd(columns, full_matrices=False)
        if strengths[-1] < _COLLINEAR * strengths[0]:
            return
        solver = turn.T / strengths @ span.T
        line, leverage = solver @ self._target, (span**2).sum(axis=1)
        left = self._target - columns @ line
        # A cheaper walk shows in C alone, so H or M must not stand in for it by chance.
        is_proxy = 0 not in straight and any(self._names[at] != "faults" for at in straight)
        steps = sum(at > 0 for at in straight) + is_proxy
        if straight != (0,):
            score = float(_criterion(left @ left, count, len(line)))
            falls = bool((line[1:] < 0).any())
            yield Candidate(straight, line, _held_out(left, leverage), steps + falls, score)
        if count <= len(line) + 1:
            return

        for curved, kernel in product(self._curvable(straight), get_args(Kernel)):
            basis = self._basis(curved, kernel)
            explained = solver @ basis.at_samples
            bends = basis.at_samples - columns @ explained
            sizes, directions = np.linalg.eigh(bends.T @ bends)
            sizes, modes = sizes.clip(min=0.0)[:, None], bends @ directions
            # From here on there is a column for each stiffness.
            shrink = 1 / (sizes + _STIFFNESSES)
            coefficients = directions @ (shrink * (left @ modes)[:, None])
            lines = line[:, None] - explained @ coefficients
            residuals = left[:, None] - bends @ coefficients
            # However stiff, a curve costs a parameter: the stiffness itself.
            parameters = len(line) + np.maximum((sizes * shrink).sum(axis=0), 1.0)
            doubts = (lines[1:] < 0).any(axis=0).astype(int)
            if basis.at_probes is None:
                doubts += 1
            else:
                slopes = lines[1 + straight.index(curved[0])]
                path = basis.at_probes @ coefficients + _PROBES * slopes
                doubts += (np.diff(path, axis=0) < 0).any(axis=0) & (slopes >= 0)
            scores = _criterion((residuals**2).sum(axis=0), count, parameters)
            scores += STRONG * doubts
            at = scores.argmin()
            yield Candidate(
                straight,
                lines[:, at],
                _held_out(residuals[:, at], leverage + modes**2 @ shrink[:, at]),
                steps + 1 + (len(curved) > 1),
                scores[at],
                curved,
                basis.to_kernel_weights @ coefficients[:, at],
                kernel,
            )

    def _curvable(self, straight: Subset) -> list[Subset]:
        """A fault costs what it costs, so faults bend only where they stand for all else too."""
        bending = tuple(at for at in straight if at == 0 or self._names[at] != "faults")
        return [(at,) for at in bending] + [bending] * (len(bending) > 1)

    def _basis(self, curved: Subset, kernel: Kernel) -> _Basis:
        if (curved, kernel) not in self._bases:
            places = self._inputs[:, curved]
            centres = places[self.centres]
            at_samples = between(kernel, places, centres)
            sizes, directions = np.linalg.eigh(at_samples[self.centres])
            distinct = sizes > EXACT * sizes[-1]
            mix = directions[:, distinct] / np.sqrt(sizes[distinct])
            at_probes = between(kernel, _PROBES, centres) @ mix if len(curved) == 1 else None
            self._bases[curved, kernel] = _Basis(self._weights * at_samples @ mix, at_probes, mix)
        return self._bases[curved, kernel]


def _held_out(residuals: Floats, leverage: Floats) -> Floats:
    """A layout that alone determines a parameter cannot be predicted: it counts as off by 100%."""
    spare = 1 - leverage
    return np.asarray(np.divide(residuals, spare, out=np.ones(len(spare)), where=spare > EXACT))


def _criterion(squares: Floats | float, count: int, parameters: Floats | int) -> Floats:
    """The Bayesian information criterion. As in the corrected AIC, a parameter costs more as the
    spare layouts run out."""
    spare = np.maximum(count - parameters, EXACT)
    misfit = count * np.log(squares / count + EXACT**2)
    return np.asarray(misfit + parameters * np.log(count) * count / spare)


def spread_out(places: Floats, most: int) -> list[int]:
    """Samples that are each the furthest from those before, so that a cluster cannot take all."""
    chosen: list[int] = []
    gaps = np.full(len(places), np.inf)
    at = int(places[:, 0].argmin())
    while len(chosen) < most and gaps[at] > 0:
        chosen.append(at)
        gaps = np.minimum(gaps, ((places - places[at]) ** 2).sum(axis=1))
        at = int(gaps.argmax())
    return chosen
