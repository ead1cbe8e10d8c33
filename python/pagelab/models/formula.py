"""The form that every model takes: a polynomial in the columns of a samples table, and curves."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import BaseModel

from pagelab.models.curve import Curve
from pagelab.models.curve import Floats as Floats
from pagelab.models.samples import Samples


class Term(BaseModel):
    coefficient: float
    #: The power of each column.
    powers: dict[str, int]


class Formula(BaseModel):
    intercept: float
    terms: list[Term] = []
    curves: list[Curve] = []

    def __add__(self, other: "Formula | None") -> "Formula":
        if other is None:
            return self
        return Formula(
            intercept=self.intercept + other.intercept,
            terms=self.terms + other.terms,
            curves=self.curves + other.curves,
        )

    def columns(self) -> list[str]:
        used = [name for term in self.terms for name in term.powers]
        used += [name for curve in self.curves for name in curve.region.corner]
        return list(dict.fromkeys(used))

    def evaluate(self, rows: pd.DataFrame) -> Floats:
        total = np.full(len(rows), self.intercept)
        for term in self.terms:
            total += term.coefficient * monomial(rows, term.powers)
        for curve in self.curves:
            total += curve.evaluate(rows)
        return total


def monomial(rows: pd.DataFrame, powers: dict[str, int]) -> Floats:
    factors = [rows[name].to_numpy(float) ** power for name, power in powers.items()]
    return np.asarray(np.prod(factors, axis=0))


def linear(intercept: float, **slopes: float) -> Formula:
    terms = [Term(coefficient=slope, powers={name: 1}) for name, slope in slopes.items()]
    return Formula(intercept=intercept, terms=terms)


class CannotFit(Exception):
    """These samples do not determine the model; the message says why."""


@dataclass(frozen=True)
class Family:
    """A kind of model. `fit` explains the samples' `target` column, or raises `CannotFit`."""

    name: str
    fit: Callable[[Samples], Formula]
    #: The baselines that alone determine it. Any other layout is held out by nature.
    anchors: tuple[str, ...] = ()
    #: The layouts that it needs in order to be fitted with one held out.
    least_layouts: int = 2


def require_inputs(samples: Samples, *names: str) -> None:
    if missing := [name for name in names if name not in samples.inputs]:
        raise CannotFit(f"the samples have no {' and no '.join(missing)}")
