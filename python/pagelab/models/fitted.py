"""Fitted models, as they are saved, and their predictions."""

import logging
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, model_validator

from pagelab.errors import PagelabError
from pagelab.models.extrapolation import is_extrapolated
from pagelab.models.formula import Floats, Formula
from pagelab.models.intervals import places, remoteness, unfollowed_bend
from pagelab.models.samples import INPUTS, LETTERS, Noise
from pagelab.stored import Document

_log = logging.getLogger(__name__)
IGNORES_INPUTS = "{name} found no effect of {inputs}."


class FittedModel(BaseModel):
    """Errors are fractions of the measured value, over the layouts' medians."""

    max_error: float
    #: Layouts that the model passes through exactly are left out, or this would be zero.
    geomean_error: float
    #: With each layout held out in turn; None where there is none to hold out.
    cv_max_error: float | None
    #: Half the width of a 95% interval among the samples, as a fraction of the prediction.
    interval: float | None
    #: What an unseen bend adds to that, a whole range of the samples away from the nearest.
    gap_interval: float = 0.0
    #: On held-out layouts; None where there is none.
    beats_constant: bool | None = None
    #: Whether it beats its `yardstick` there by more than chance, so that H, M and C matter.
    inputs_help: bool | None = None
    #: The part that H, M and C explain.
    formula: Formula
    #: The part that faults explain, if it was modelled apart.
    kernel_formula: Formula | None

    def evaluate(self, rows: pd.DataFrame) -> Floats:
        return (self.formula + self.kernel_formula).evaluate(rows)

    def columns(self) -> list[str]:
        return (self.formula + self.kernel_formula).columns()

    @property
    def models_faults_apart(self) -> bool:
        return bool(self.kernel_formula and self.kernel_formula.columns())

    @property
    def yardstick(self) -> str:
        """What is left of it without its inputs."""
        return "a line in the page faults alone" if self.models_faults_apart else "a constant"

    @property
    def is_in_doubt(self) -> bool:
        # A file without `inputs_help` has the comparison with the yardstick in `beats_constant`.
        return (self.beats_constant if self.inputs_help is None else self.inputs_help) is False


class Models(BaseModel):
    """The models of one measured quantity: the runtime, or the energy."""

    default: str
    models: dict[str, FittedModel]
    #: Why each other model could not be fitted.
    skipped: dict[str, str]
    #: How much of the quantity's variance each input explains alone; None if constant or missing.
    r_squared: dict[str, float | None]
    noise: Noise | None
    #: What the mean of the other layouts achieves; a useful model does better.
    constant_cv_max_error: float
    #: What the default model's `yardstick` achieves. A file without it has that in the field above.
    without_inputs_cv_max_error: float | None = None
    baselines: dict[str, str]
    #: The medians that were fitted: for each layout, the value of each column.
    points: dict[str, dict[str, float]]
    notes: list[str]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.default not in self.models:
            raise ValueError(f"the default, {self.default}, is not among the models")
        if any(self.baselines.get(key) not in self.points for key in ("4k", "2m")):
            raise ValueError("a baseline is not among the points")
        if len({frozenset(point) for point in self.points.values()}) > 1:
            raise ValueError("the points do not all have the same columns")
        return self

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame.from_dict(self.points, orient="index")


class Fit(Document, Models):
    """Every model that a table of samples determines."""

    FORMAT: ClassVar[str] = "pagelab-model"

    runtime_unit: str
    counts_source: str | None
    #: For each column that was used, where in the table it came from.
    columns: dict[str, str] = {}
    #: Whether H, M and C leave out the kernel; None unless they came from perf's events.
    user_mode: bool | None = None
    #: In joules, if the samples have energy.
    energy: Models | None = None


def predict_rows(fit: Fit, rows: pd.DataFrame, name: str | None = None) -> pd.DataFrame:
    """`runtime`, `low`, `high` and `extrapolated` for each row.

    If the fit has energy, its default model adds `energy`, `energy_low`, `energy_high` and
    `energy_extrapolated`. A number that cannot be given is NaN.
    """
    name = name or fit.default
    if name not in fit.models:
        reason = fit.skipped.get(name, f"choose from {', '.join(fit.models)}")
        raise PagelabError(f"there is no {name} model: {reason}")
    rows = _completed(fit, name, rows)
    predictions = _predict(fit, name, rows, "runtime")
    if fit.energy is None:
        return predictions
    try:
        rows = _completed(fit.energy, fit.energy.default, rows)
    except PagelabError as error:
        _log.warning("Some rows have no energy: for that, %s.", error)
        rows = rows.reindex(columns=rows.columns.union(fit.energy.frame().columns))
    energy = _predict(fit.energy, fit.energy.default, rows, "energy")
    energy.columns = pd.Index(["energy", "energy_low", "energy_high", "energy_extrapolated"])
    return pd.concat([predictions, energy], axis="columns")


def _completed(fit: Models, name: str, rows: pd.DataFrame) -> pd.DataFrame:
    needed = fit.models[name].columns()
    rows = rows.reindex(columns=rows.columns.union(needed))
    has_counts = not fit.frame().columns.intersection(list(INPUTS)).empty
    if "faults" in needed and rows["faults"].isna().any() and has_counts:
        _log.info("Rows without faults keep the 4K baseline's: no fault is assumed away.")
        rows = rows.fillna({"faults": fit.points[fit.baselines["4k"]]["faults"]})
    for column in needed:
        if len(lacking := rows.index[rows[column].isna()]):
            place = f"{rows.index.name or 'row'} {lacking[0]}"
            raise PagelabError(f"{name} needs {column}, which {place} lacks")
    return rows


def _predict(fit: Models, name: str, rows: pd.DataFrame, quantity: str) -> pd.DataFrame:
    model, points = fit.models[name], fit.frame()
    if ignored := ignored_inputs(model, points):
        _log.warning("For the %s, %s", quantity, IGNORES_INPUTS.format(name=name, inputs=ignored))
    elif model.is_in_doubt:
        _log.warning(
            "For the %s, %s is not clearly better than %s.", quantity, name, model.yardstick
        )
    values = model.evaluate(rows)
    if (values <= 0).any():
        _log.warning("%s gives some rows no positive %s; those are left empty.", name, quantity)
        values = np.where(values > 0, values, np.nan)
    margin = np.full(len(rows), np.nan)
    if model.interval is not None:
        columns, seen, widths = places(points, spread_columns(model.formula, points))
        # A row that lacks an input which the model ignores is taken to be typical in it.
        at = rows.reindex(columns=columns).fillna(points[columns].mean()).to_numpy(float)
        margin = values * remoteness(at, seen, widths).margin(model.interval, model.gap_interval)
        curvature = sum(np.ptp(it.evaluate(points)) for it in model.formula.curves)
        margin = np.hypot(margin, curvature * unfollowed_bend(at, seen, widths))
    return pd.DataFrame(
        {
            quantity: values,
            "low": (values - margin).clip(min=0.0),
            "high": values + margin,
            "extrapolated": is_extrapolated(rows, points, model.formula.columns()),
        },
        index=rows.index,
    )


def spread_columns(formula: Formula, points: pd.DataFrame) -> list[str]:
    """Where distance from the samples is measured. A constant may have missed a slope in C."""
    likeliest = [name for name in ("walk_cycles", "walks", "l2_hits", "faults") if name in points]
    return formula.columns() or likeliest[:1]


def ignored_inputs(model: FittedModel, points: pd.DataFrame) -> str | None:
    """The names of the samples' inputs, if the model uses none of them."""
    inputs = {name: letter for name, letter in LETTERS.items() if name in points}
    inputs = inputs or {"faults": "faults"}
    return None if inputs.keys() & set(model.formula.columns()) else " or ".join(inputs.values())
