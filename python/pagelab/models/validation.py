"""Fits every model and measures how far it can be trusted."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import cast

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from pagelab.errors import PagelabError
from pagelab.models import anchored, faults, guarded, mosmodel, polynomial
from pagelab.models.evidence import is_better
from pagelab.models.fitted import (
    IGNORES_INPUTS,
    Fit,
    FittedModel,
    Models,
    ignored_inputs,
    spread_columns,
)
from pagelab.models.formula import CannotFit, Family, Floats, Formula, linear
from pagelab.models.intervals import calibrate
from pagelab.models.samples import FAULTS_ALONE, INPUTS, Samples, summarise

FAMILIES = [*anchored.FAMILIES, *polynomial.FAMILIES, *mosmodel.FAMILIES, guarded.FAMILY]
#: Beside `guarded`, the line through the baselines and the polynomials that OPERA fits to energy.
_ENERGY_MODELS = ("yaniv", "poly1", "poly2", "poly3", "faults", "guarded")
_EXACT = 1e-12
#: More layouts than this are held out several at a time, or the work would grow as their square.
_MOST_FOLDS = 128
#: Each fold fits nearly all layouts, so a large table has fewer folds, down to the usual five.
_LAYOUTS_IN_ALL_FOLDS, _FEWEST_FOLDS = 512 * _MOST_FOLDS, 5
#: It gets the faults' line like any model, but learns nothing from H, M and C.
_WITHOUT_INPUTS = Family(
    "without inputs", lambda samples: Formula(intercept=samples.points["target"].mean())
)


def fit_models(
    runs: pd.DataFrame,
    clock_hz: float | None = None,
    whole_runtime: bool = False,
    names: Collection[str] | None = None,
) -> Fit:
    """`runs` is from `read_samples`. Naming only some models, such as `guarded`, is faster."""
    samples = summarise(runs, clock_hz, whole_runtime)
    families = [faults.FAMILY, guarded.FAMILY] if samples.inputs == FAULTS_ALONE else FAMILIES
    families = [family for family in families if names is None or family.name in names]
    runtime, energy = _fit_families(families, samples), None
    if "energy" in runs and runs["energy"].count():
        try:
            energy = _fit_families(
                [family for family in families if family.name in _ENERGY_MODELS],
                summarise(runs, None, whole_runtime, "energy"),
            )
            energy.notes = [note for note in energy.notes if note not in samples.notes]
        except PagelabError as error:
            runtime.notes.append(f"Energy is not modelled: {error}.")
    runtime.notes[:0] = runs.attrs.get("notes", [])
    used = [*samples.columns, *(["energy"] if energy else [])]
    sources = sorted({source for source in runs.get("counts_source", []) if source})
    return Fit(
        **dict(runtime),
        runtime_unit=samples.runtime_unit,
        counts_source=" and ".join(sources) or None,
        columns={name: runs.attrs.get("columns", {}).get(name, name) for name in used},
        user_mode=runs.attrs.get("user_mode"),
        energy=energy,
    )


def held_out_error(runs: pd.DataFrame) -> float | None:
    """`guarded`'s `cv_max_error` alone, or None while the runs are too few to have one."""
    try:
        samples = summarise(runs, None, whole_runtime=False)
    except PagelabError:
        return None
    if len(samples.points) < guarded.FAMILY.least_layouts:
        return None
    with _one_thread():
        return float(_Validator(samples).held_out_errors(guarded.FAMILY).abs().max())


def _one_thread() -> AbstractContextManager[object]:
    """The matrices are tiny. On a busy machine, BLAS threads spin far longer than they work."""
    return cast("AbstractContextManager[object]", _thread_pools().limit(limits=1, user_api="blas"))


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _fit_families(families: list[Family], samples: Samples) -> Models:
    ours = _Validator(samples)
    published = _Validator(samples.unsplit()) if samples.is_split_by_cycles else ours
    models: dict[str, FittedModel] = {}
    skipped: dict[str, str] = {}
    for family in families:
        validator = ours if family is guarded.FAMILY else published
        try:
            with _one_thread():
                models[family.name] = validator.validate(family)
        except CannotFit as reason:
            skipped[family.name] = str(reason)
    if not models:
        raise PagelabError(
            f"no model fits these samples. {families[-1].name} is the least demanding, and "
            f"{skipped[families[-1].name]}; measure more layouts"
        )
    # Two layouts are too few for `guarded`, and leave the models through the baselines.
    default = "guarded" if "guarded" in models else min(models, key=lambda it: models[it].max_error)
    notes = list(samples.notes)
    varying = samples.varying_inputs()
    notes += [f"{name} is constant." for name in samples.inputs if name not in varying]
    if models[default].beats_constant is False:
        notes.append("On held-out layouts the default model is no better than a constant.")
    elif models[default].is_in_doubt:
        notes.append(
            "On held-out layouts the default model is not clearly better than "
            f"{models[default].yardstick}."
        )
    if ignored := ignored_inputs(models[default], samples.points):
        notes.append(IGNORES_INPUTS.format(name=default, inputs=ignored))
    saved = samples.points.drop(columns=["target", "kernel_time"], errors="ignore")
    return Models(
        default=default,
        models=models,
        skipped=skipped,
        r_squared={name: _r_squared(samples, name) for name in (*INPUTS, "faults")},
        noise=samples.noise,
        constant_cv_max_error=ours.constant_error,
        without_inputs_cv_max_error=ours.without_inputs.abs().max(),
        baselines=samples.baselines,
        points=saved.to_dict(orient="index"),
        notes=notes,
    )


@dataclass(frozen=True)
class _Fold:
    held: pd.DataFrame
    rest: Samples
    kernel: Formula | None


class _Validator:
    """Holds out whole layouts, in the same folds for every family."""

    def __init__(self, samples: Samples) -> None:
        self._samples, self._folds = _split_if_telling(samples), []
        groups = samples.groups()
        affordable = max(_FEWEST_FOLDS, _LAYOUTS_IN_ALL_FOLDS // len(groups))
        folds = min(groups.max() + 1, _MOST_FOLDS, affordable)
        for first in range(folds):
            held = samples.points[groups % folds == first]
            rest = _split_if_telling(samples.without(held.index))
            self._folds.append(_Fold(held, rest, _fit_kernel_time(rest)))
        self.without_inputs = self.held_out_errors(_WITHOUT_INPUTS)
        measured = samples.response
        self.constant_error = max(
            float((fold.rest.points[measured].mean() / fold.held[measured] - 1).abs().max())
            for fold in self._folds
        )

    def validate(self, family: Family) -> FittedModel:
        samples, points = self._samples, self._samples.points
        if len(points) < family.least_layouts:
            raise CannotFit(f"it needs {family.least_layouts} layouts, and there are {len(points)}")
        formula, kernel = family.fit(samples), _fit_kernel_time(samples)
        errors = np.abs(self._errors(formula + kernel, points))
        inexact = errors[errors > _EXACT]
        model = FittedModel(
            max_error=errors.max(),
            geomean_error=np.exp(np.log(inexact).mean()) if len(inexact) else 0.0,
            cv_max_error=None,
            interval=None,
            formula=formula,
            kernel_formula=kernel,
        )
        if len(held_out := self.held_out_errors(family)):
            effect = np.ptp(points["target"].to_numpy()) / points[samples.response].mean()
            columns = spread_columns(formula, points)
            model.interval, model.gap_interval = calibrate(held_out, points, columns, effect)
            model.cv_max_error = worst = float(held_out.abs().max())
            model.beats_constant = bool(model.columns()) and worst < self.constant_error - _EXACT
            model.inputs_help = (
                bool(formula.columns())
                and worst < float(self.without_inputs.abs().max()) - _EXACT
                and is_better(np.asarray(held_out), np.asarray(self.without_inputs[held_out.index]))
            )
        return model

    def held_out_errors(self, family: Family) -> "pd.Series[float]":
        """Each layout's error when everything, inputs and penalties too, is chosen without it."""
        anchors = [self._samples.baselines[key] for key in family.anchors]
        anchored_formula = family.fit(self._samples) if anchors else None
        errors: dict[str, float] = {}
        for fold in self._folds:
            try:
                formula = (anchored_formula or family.fit(fold.rest)) + fold.kernel
            except CannotFit as reason:
                layout = fold.held.index[0]
                raise CannotFit(f"it cannot be validated: without {layout}, {reason}") from reason
            errors.update(zip(fold.held.index, self._errors(formula, fold.held), strict=True))
        return pd.Series(errors, dtype=float).drop(index=anchors)

    def _errors(self, formula: Formula, points: pd.DataFrame) -> Floats:
        return np.asarray(formula.evaluate(points) / points[self._samples.response].to_numpy() - 1)


def _split_if_telling(samples: Samples) -> Samples:
    """The split by cycles gives `guarded` the faults, a further input that `poly1` lacks."""
    is_narrow = samples.is_split_by_cycles and not samples.spans("faults")
    return samples.unsplit() if is_narrow and "kernel_time" in samples.points else samples


def _fit_kernel_time(samples: Samples) -> Formula | None:
    """A line in the faults that never falls."""
    if "kernel_time" not in samples.points:
        return None
    faults, time = (samples.points[name].to_numpy() for name in ("faults", "kernel_time"))
    slope = np.cov(faults, time)[0, 1] / faults.var(ddof=1) if np.ptp(faults) else 0.0
    if slope <= 0:
        return Formula(intercept=time.mean())
    return linear(time.mean() - slope * faults.mean(), faults=slope)


def _r_squared(samples: Samples, column: str) -> float | None:
    points, measured = samples.points, samples.points[samples.response]
    if column not in points or points[column].nunique() < 2 or measured.nunique() < 2:
        return None
    return float(points[column].corr(measured) ** 2)
