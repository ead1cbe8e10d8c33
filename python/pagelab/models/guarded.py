"""`guarded`: a line in the inputs that matter, plus a curve where the samples show one.

Each candidate is a line in a subset of the inputs, alone or with a penalised curve in one or all of
them. The Bayesian information criterion chooses, and a candidate that is physically unlikely needs
strong evidence. The winner holds among the samples. Beyond them it gives way to the slopes of the
best line that never falls.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product
from typing import get_args

import numpy as np
from scipy.optimize import nnls

from pagelab.models.curve import REACH, Bend, Curve, Kernel, between
from pagelab.models.formula import Family, Floats, Formula, linear
from pagelab.models.samples import Samples

#: Odds of 20 to 1 on the criterion's scale: "strong" in Kass and Raftery's "Bayes Factors".
_STRONG_EVIDENCE = 6.0
#: Enough for more bends than any study's noise lets us see; it only bounds the work.
_MOST_CENTRES = 32
#: From a curve that passes through the samples to one that is all but absent.
_STIFFNESSES = np.logspace(-8, 2, 31)
#: Relative errors, and differences between inputs, below these are rounding.
_EXACT, _COLLINEAR = 1e-9, 1e-4
#: Where a curve in one input is checked for a fall; the samples span 0 to 1.
_PROBES = np.linspace(-REACH, 1 + REACH, 61)[:, None]

Subset = tuple[int, ...]


@dataclass(frozen=True)
class _Candidate:
    score: float
    straight: Subset
    #: The intercept, then a slope for each of `straight`.
    line: Floats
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


def _fit(samples: Samples) -> Formula:
    names = samples.causes()
    target, whole = (samples.points[name].to_numpy() for name in ("target", samples.response))
    if not names:
        return Formula(intercept=np.average(target, weights=whole**-2.0))
    raw = np.column_stack([samples.points[name].to_numpy(float) for name in names])
    low, widths, unit = raw.min(axis=0), np.ptp(raw, axis=0), whole.mean()
    scaled = (raw - low) / widths
    search = _Search(names, scaled, target / unit, unit / whole)
    # Rounded, so that of two candidates that say the same, the earlier and simpler wins.
    best = min(search.candidates(), key=lambda candidate: round(candidate.score, 3))

    straight, curved = list(best.straight), list(best.curved)
    used = [names[at] for at in straight]
    slopes = unit * best.line[1:] / widths[straight]
    intercept = unit * best.line[0] - slopes @ low[straight]
    if best.kernel_weights is None and (slopes >= 0).all():
        return linear(intercept, **dict(zip(used, slopes, strict=True)))

    bend = None
    if best.kernel_weights is not None:
        bend = Bend(
            kernel=best.kernel,
            ranges={names[at]: (low[at], low[at] + widths[at]) for at in curved},
            centres=scaled[np.ix_(search.centres, curved)].tolist(),
            weights=(unit * best.kernel_weights).tolist(),
        )
    far_slopes = unit * search.rising_slopes(best.straight) / widths[straight]
    curve = Curve.among(samples.points, dict(zip(used, slopes - far_slopes, strict=True)), bend)
    far = linear(
        intercept, **{it: slope for it, slope in zip(used, far_slopes, strict=True) if slope}
    )
    return far + Formula(intercept=0.0, curves=[curve])


class _Search:
    """Least squares on relative errors, with each input scaled to run from 0 to 1."""

    def __init__(self, names: list[str], inputs: Floats, target: Floats, weights: Floats) -> None:
        self._names, self._inputs = names, inputs
        self._weights, self._target = weights[:, None], target * weights
        self._bases: dict[tuple[Subset, Kernel], _Basis] = {}
        self.centres = _spread_out(inputs)

    def candidates(self) -> Iterator[_Candidate]:
        count = len(self._target)
        for size in range(min(len(self._names), max(count - 2, 1)) + 1):
            for straight in combinations(range(len(self._names)), size):
                yield from self._candidates_in(straight)

    def rising_slopes(self, straight: Subset) -> Floats:
        """Those of the best line that has no negative one."""
        columns = self._columns(straight)
        # The intercept is free, as the difference of two that are not negative.
        return np.asarray(nnls(np.column_stack([-columns[:, 0], columns]), self._target)[0][2:])

    def _columns(self, straight: Subset) -> Floats:
        ones = np.ones(len(self._target))
        return np.asarray(self._weights * np.column_stack([ones, self._inputs[:, straight]]))

    def _candidates_in(self, straight: Subset) -> Iterator[_Candidate]:
        count, columns = len(self._target), self._columns(straight)
        span, strengths, turn = np.linalg.svd(columns, full_matrices=False)
        if strengths[-1] < _COLLINEAR * strengths[0]:
            return
        solver = turn.T / strengths @ span.T
        line = solver @ self._target
        left = self._target - columns @ line
        # A cheaper walk shows in C alone, so H or M must not stand in for it by chance.
        is_proxy = 0 not in straight and any(self._names[at] != "faults" for at in straight)
        falls = bool((line[1:] < 0).any())
        score = float(_criterion(left @ left, count, len(line)))
        if count == len(line):
            # Two layouts cannot show noise, so they are believed unless their line falls.
            score = np.inf if falls or is_proxy else -np.inf
        yield _Candidate(score + _STRONG_EVIDENCE * (is_proxy + falls), straight, line)
        if count <= len(line) + 1:
            return

        for curved, kernel in product(self._curvable(straight), get_args(Kernel)):
            basis = self._basis(curved, kernel)
            explained = solver @ basis.at_samples
            bends = basis.at_samples - columns @ explained
            sizes, directions = np.linalg.eigh(bends.T @ bends)
            sizes = sizes.clip(min=0.0)[:, None]
            # From here on there is a column for each stiffness.
            shrink = 1 / (sizes + _STIFFNESSES)
            coefficients = directions @ (shrink * (left @ bends @ directions)[:, None])
            lines = line[:, None] - explained @ coefficients
            squares = ((left[:, None] - bends @ coefficients) ** 2).sum(axis=0)
            # However stiff, a curve costs a parameter: the stiffness itself.
            parameters = len(line) + np.maximum((sizes * shrink).sum(axis=0), 1.0)
            doubts = is_proxy + (lines[1:] < 0).any(axis=0).astype(float)
            if basis.at_probes is None:
                doubts += 1
            else:
                slopes = lines[1 + straight.index(curved[0])]
                path = basis.at_probes @ coefficients + _PROBES * slopes
                doubts += (np.diff(path, axis=0) < 0).any(axis=0) & (slopes >= 0)
            scores = _criterion(squares, count, parameters) + _STRONG_EVIDENCE * doubts
            at = scores.argmin()
            kernel_weights = basis.to_kernel_weights @ coefficients[:, at]
            yield _Candidate(scores[at], straight, lines[:, at], curved, kernel_weights, kernel)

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
            distinct = sizes > _EXACT * sizes[-1]
            mix = directions[:, distinct] / np.sqrt(sizes[distinct])
            at_probes = between(kernel, _PROBES, centres) @ mix if len(curved) == 1 else None
            self._bases[curved, kernel] = _Basis(self._weights * at_samples @ mix, at_probes, mix)
        return self._bases[curved, kernel]


def _criterion(squares: Floats | float, count: int, parameters: Floats | int) -> Floats:
    """The Bayesian information criterion. As in the corrected AIC, a parameter costs more as the
    spare layouts run out."""
    spare = np.maximum(count - parameters, _EXACT)
    misfit = count * np.log(squares / count + _EXACT**2)
    return np.asarray(misfit + parameters * np.log(count) * count / spare)


def _spread_out(places: Floats) -> list[int]:
    """Samples that are each the furthest from those before, so that a cluster cannot take all."""
    chosen: list[int] = []
    gaps = np.full(len(places), np.inf)
    at = int(places[:, 0].argmin())
    while len(chosen) < _MOST_CENTRES and gaps[at] > 0:
        chosen.append(at)
        gaps = np.minimum(gaps, ((places - places[at]) ** 2).sum(axis=1))
        at = int(gaps.argmax())
    return chosen


FAMILY = Family("guarded", _fit, least_layouts=3)
