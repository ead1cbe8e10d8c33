"""Fits every model and measures how far it can be trusted."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from pagelab.errors import PagelabError
from pagelab.models import anchored, faults, mosmodel, polynomial
from pagelab.models.fitted import IGNORES_INPUTS, Fit, FittedModel
from pagelab.models.formula import CannotFit, Family, Floats, Formula, linear
from pagelab.models.samples import FAULTS_ALONE, INPUTS, Samples, summarise

FAMILIES = [*anchored.FAMILIES, *polynomial.FAMILIES, *mosmodel.FAMILIES]
_EXACT = 1e-12
#: The yardstick: it has the faults' line like any model, but learns nothing from H, M and C.
_CONSTANT = Family("constant", lambda samples: Formula(intercept=samples.points["target"].mean()))


def fit_models(
    runs: pd.DataFrame, clock_hz: float | None = None, whole_runtime: bool = False
) -> Fit:
    samples = summarise(runs, clock_hz, whole_runtime)
    models: dict[str, FittedModel] = {}
    skipped: dict[str, str] = {}
    families = [faults.FAMILY] if samples.inputs == FAULTS_ALONE else FAMILIES
    for family in families:
        try:
            models[family.name] = _validate(family, samples)
        except CannotFit as reason:
            skipped[family.name] = str(reason)
    if not models:
        raise PagelabError(f"no model fits these samples: {skipped[families[-1].name]}")

    constant_error = float(np.abs(_held_out_errors(_CONSTANT, samples)).max())
    default = _choose_default(models)
    notes = list(samples.notes)
    notes += [
        f"{name} is constant." for name in samples.inputs if name not in samples.varying_inputs()
    ]
    if (models[default].cv_max_error or 0) >= constant_error - _EXACT:
        notes.append("On held-out layouts the default model is no better than a constant.")
    if not models[default].formula.terms:
        notes.append(IGNORES_INPUTS.format(name=default))
    sources = sorted({source for source in runs.get("counts_source", []) if source})
    saved = samples.points.drop(columns=["target", "kernel_time"], errors="ignore")
    return Fit(
        default=default,
        models=models,
        skipped=skipped,
        runtime_unit=samples.runtime_unit,
        counts_source=" and ".join(sources) or None,
        r_squared={name: _r_squared(samples.points, name) for name in (*INPUTS, "faults")},
        noise=samples.noise,
        constant_cv_max_error=constant_error,
        baselines=samples.baselines,
        points=saved.to_dict(orient="index"),
        notes=notes,
    )


def _validate(family: Family, samples: Samples) -> FittedModel:
    points = samples.points
    if len(points) < family.least_layouts:
        raise CannotFit(f"it needs {family.least_layouts} layouts, and there are {len(points)}")
    formula, kernel = family.fit(samples), _fit_kernel_time(samples)
    errors = np.abs(_errors(formula + kernel, points))
    inexact = errors[errors > _EXACT]
    held_out = _held_out_errors(family, samples)
    interval = None
    if len(held_out):
        spread = np.sqrt(np.mean(held_out**2))
        interval = float(stdtrit(len(held_out), 0.975) * spread)
    return FittedModel(
        max_error=errors.max(),
        geomean_error=np.exp(np.log(inexact).mean()) if len(inexact) else 0.0,
        cv_max_error=np.abs(held_out).max() if len(held_out) else None,
        interval=interval,
        formula=formula,
        kernel_formula=kernel,
    )


def _held_out_errors(family: Family, samples: Samples) -> Floats:
    """Each layout's error when everything, the Lasso's penalty too, is chosen without it."""
    anchors = [samples.baselines[key] for key in family.anchors]
    errors = []
    for layout in samples.points.index.difference(anchors, sort=False):
        rest = samples.without(layout)
        try:
            formula = family.fit(rest)
        except CannotFit as reason:
            raise CannotFit(f"it cannot be validated: without {layout}, {reason}") from reason
        errors.append(_errors(formula + _fit_kernel_time(rest), samples.points.loc[[layout]])[0])
    return np.array(errors)


def _errors(formula: Formula, points: pd.DataFrame) -> Floats:
    return np.asarray(formula.evaluate(points) / points["runtime"].to_numpy() - 1)


def _fit_kernel_time(samples: Samples) -> Formula | None:
    """A line in the faults that never falls."""
    if "kernel_time" not in samples.points:
        return None
    faults, time = (samples.points[name].to_numpy() for name in ("faults", "kernel_time"))
    slope = np.cov(faults, time)[0, 1] / faults.var(ddof=1) if np.ptp(faults) else 0.0
    if slope <= 0:
        return Formula(intercept=time.mean())
    return linear(time.mean() - slope * faults.mean(), faults=slope)


def _choose_default(models: dict[str, FittedModel]) -> str:
    """The regression with the least held-out error; without one, the closest anchored model."""
    regressions = [
        family.name for family in FAMILIES if family.name in models and not family.anchors
    ]
    if regressions:
        # Rounded, so that among exact fits the simplest wins.
        return min(regressions, key=lambda name: round(models[name].cv_max_error or 0.0, 6))
    return min(models, key=lambda name: models[name].max_error)


def _r_squared(points: pd.DataFrame, column: str) -> float | None:
    if column not in points or points[column].nunique() < 2 or points["runtime"].nunique() < 2:
        return None
    return float(points[column].corr(points["runtime"]) ** 2)
