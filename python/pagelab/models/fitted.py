"""Fitted models, as they are saved, and their predictions."""

import logging
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel

from pagelab.errors import PagelabError
from pagelab.models.formula import Floats, Formula
from pagelab.models.samples import Noise
from pagelab.stored import Document

_log = logging.getLogger(__name__)
#: Repeats of a sampled layout may lie this far beyond the medians without being news.
_RANGE_SLACK = 0.01
IGNORES_INPUTS = "{name} found no effect of H, M or C, so its predictions do not depend on them."


class FittedModel(BaseModel):
    """Errors are fractions of the measured runtime, over the layouts' medians."""

    max_error: float
    #: Layouts that the model passes through exactly are left out, or this would be zero.
    geomean_error: float
    #: With each layout held out in turn; None where there is none to hold out.
    cv_max_error: float | None
    #: Half the width of a 95% interval, as a fraction of the prediction, from those same errors.
    interval: float | None
    #: The part of the runtime that H, M and C explain.
    formula: Formula
    #: The part that faults explain, if it was modelled apart.
    kernel_formula: Formula | None

    def evaluate(self, rows: pd.DataFrame) -> Floats:
        return (self.formula + self.kernel_formula).evaluate(rows)

    def columns(self) -> list[str]:
        return (self.formula + self.kernel_formula).columns()


class Fit(Document):
    """Every model that a table of samples determines."""

    FORMAT: ClassVar[str] = "pagelab-model"

    default: str
    models: dict[str, FittedModel]
    #: Why each other model could not be fitted.
    skipped: dict[str, str]
    runtime_unit: str
    counts_source: str | None
    #: How much of the runtime's variance each input explains alone; None if constant or missing.
    r_squared: dict[str, float | None]
    noise: Noise | None
    #: What a constant in place of H, M and C achieves; a useful model does better.
    constant_cv_max_error: float
    baselines: dict[str, str]
    #: The medians that were fitted: for each layout, the value of each column.
    points: dict[str, dict[str, float]]
    notes: list[str]

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame.from_dict(self.points, orient="index")


def predict_rows(fit: Fit, rows: pd.DataFrame, name: str | None = None) -> pd.DataFrame:
    name = name or fit.default
    if name not in fit.models:
        reason = fit.skipped.get(name, f"choose from {', '.join(fit.models)}")
        raise PagelabError(f"there is no {name} model: {reason}")
    model, points = fit.models[name], fit.frame()
    rows = rows.reindex(columns=rows.columns.union(model.columns()))
    if "faults" in model.columns() and rows["faults"].isna().any():
        _log.info("Rows without faults keep the 4K baseline's: no fault is assumed away.")
        rows = rows.fillna({"faults": points["faults"][fit.baselines["4k"]]})
    for column in model.columns():
        if len(lacking := rows.index[rows[column].isna()]):
            raise PagelabError(f"{name} needs {column}, which {rows.index.name} {lacking[0]} lacks")
    if not model.formula.terms:
        _log.warning(IGNORES_INPUTS.format(name=name))
    runtime = model.evaluate(rows)
    if (runtime <= 0).any():
        _log.warning("%s gives some rows a runtime of zero or less; those are left empty.", name)
        runtime = np.where(runtime > 0, runtime, np.nan)
    margin = runtime * (np.nan if model.interval is None else model.interval)
    return pd.DataFrame(
        {
            "runtime": runtime,
            "low": runtime - margin,
            "high": runtime + margin,
            "extrapolated": _is_extrapolated(rows, points, model),
        },
        index=rows.index,
    )


def _is_extrapolated(
    rows: pd.DataFrame, points: pd.DataFrame, model: FittedModel
) -> "pd.Series[bool]":
    """Outside the samples' range in any column, or a mix of the model's inputs unlike theirs."""
    known = points.columns.intersection(rows.columns).drop(["runtime"], errors="ignore")
    low, high = points[known].min(), points[known].max()
    slack = _RANGE_SLACK * (high - low).where(high > low, high)
    outside = ((rows[known] < low - slack) | (rows[known] > high + slack)).any(axis="columns")
    if len(inputs := model.formula.columns()) > 1:
        outside |= is_unlike_samples(rows, points, inputs)
    return outside


def is_unlike_samples(
    rows: pd.DataFrame, points: pd.DataFrame, inputs: list[str]
) -> NDArray[np.bool_]:
    """Whether each row's mix of two or more inputs is further from the centre than any sample's."""
    scale = points[inputs].abs().max().clip(lower=1.0)
    seen, new = (((each[inputs] - points[inputs].mean()) / scale) for each in (points, rows))
    # The ridge keeps exactly collinear inputs invertible, and any step off their line far.
    inverse = np.linalg.inv(np.cov(seen.T) + _RANGE_SLACK**2 * np.eye(len(inputs)))
    seen_distance, new_distance = (
        np.einsum("ij,jk,ik->i", each, inverse, each) for each in (seen, new)
    )
    return np.asarray(new_distance > 1.1 * seen_distance.max())
