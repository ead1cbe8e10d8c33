"""Mosmodel: a cubic in H, M and C, of which the Lasso keeps at most five terms."""

import warnings
from collections import Counter
from itertools import combinations_with_replacement

import numpy as np

from pagelab.models.formula import CannotFit, Family, Floats, Formula, Term, monomial
from pagelab.models.samples import Samples

MOST_TERMS = 5
_FOLDS = 5
_COLLINEAR = 1e-4


def _fit(samples: Samples) -> Formula:
    target = samples.points["target"].to_numpy()
    inputs = _independent_inputs(samples)
    if not inputs or np.ptp(target) == 0:
        return Formula(intercept=target.mean())
    powers = [
        dict(Counter(factors))
        for degree in (1, 2, 3)
        for factors in combinations_with_replacement(inputs, degree)
    ]
    raw = np.column_stack([monomial(samples.points, each) for each in powers])
    # The path ends at an absolute penalty, so the units of the table must not matter.
    spread = np.where(raw.std(axis=0) > 0, raw.std(axis=0), 1.0)
    features, standard = raw / spread, target / target.std()

    penalties, path = _lasso_path(features, standard)
    sparse = np.flatnonzero(np.count_nonzero(path, axis=0) <= min(MOST_TERMS, len(target) - 1))
    best = sparse[np.argmin(_held_out_errors(features, standard, penalties[sparse]))]
    coefficients = path[:, best] * target.std() / spread
    terms = [
        Term(coefficient=coefficient, powers=each)
        for coefficient, each in zip(coefficients, powers, strict=True)
        if coefficient
    ]
    return Formula(intercept=target.mean() - raw.mean(axis=0) @ coefficients, terms=terms)


def _independent_inputs(samples: Samples) -> list[str]:
    """C first. An input that follows from the others, as M does at a fixed cost a walk, would
    break the Lasso's path and add nothing."""
    kept: list[str] = []
    for name in reversed(samples.varying_inputs()):
        columns = np.column_stack([samples.points[it].to_numpy(float) for it in (name, *kept)])
        standard = (columns - columns.mean(axis=0)) / columns.std(axis=0, ddof=1)
        if np.linalg.matrix_rank(standard, tol=_COLLINEAR) > len(kept):
            kept.insert(0, name)
    return kept


def _lasso_path(features: Floats, target: Floats, least: float = 0.0) -> tuple[Floats, Floats]:
    """The penalties, falling to `least`, at which a term comes or goes, and the coefficients."""
    # Imported late: it takes over a second, and many studies never fit this model.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lars_path

    with warnings.catch_warnings():
        # Powers of one input are nearly collinear; the path then drops one, as it should.
        warnings.simplefilter("ignore", ConvergenceWarning)
        centred = features - features.mean(axis=0)
        try:
            penalties, _, path = lars_path(
                centred, target - target.mean(), method="lasso", alpha_min=least
            )
        except ValueError as error:
            raise CannotFit("its terms are too alike on these samples for the Lasso") from error
    # A term that has just left can be a rounding error away from zero.
    return penalties, np.where(np.abs(path) < 1e-12, 0.0, path)


def _held_out_errors(features: Floats, target: Floats, penalties: Floats) -> Floats:
    """The squared error of each penalty, in folds that each span the range of the last feature."""
    folds = np.argsort(np.argsort(features[:, -1], kind="stable")) % _FOLDS
    errors = np.zeros(len(penalties))
    for fold in np.unique(folds):
        held, kept = folds == fold, folds != fold
        # Most of a path lies below the penalties in question.
        knots, path = _lasso_path(features[kept], target[kept], least=penalties.min() / 2)
        coefficients = np.array([np.interp(-penalties, -knots, row) for row in path])
        predicted = (features[held] - features[kept].mean(axis=0)) @ coefficients
        errors += ((predicted + target[kept].mean() - target[held, None]) ** 2).sum(axis=0)
    return errors


FAMILIES = [Family("mosmodel", _fit, least_layouts=3)]
