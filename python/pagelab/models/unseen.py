"""Fitting without a layout and then predicting it, as Mosmodel's paper does with 1G pages."""

from collections.abc import Collection

import pandas as pd
from pydantic import BaseModel

from pagelab.errors import PagelabError
from pagelab.models.fitted import predict_rows
from pagelab.models.samples import INPUTS
from pagelab.models.validation import fit_models


class UnseenLayout(BaseModel):
    layout: str
    #: The default model, and how many layouts it was fitted to.
    model: str
    fitted_layouts: int
    runtime_unit: str
    #: The median of the layout's runs.
    measured: float
    #: From the median of its counts. None where the model gives no runtime, or no interval.
    predicted: float | None
    low: float | None
    high: float | None
    extrapolated: bool
    #: For each model, its prediction over `measured`, less 1.
    errors: dict[str, float]


def predict_unseen(
    runs: pd.DataFrame, layout: str, fitted_to: Collection[str] | None = None
) -> UnseenLayout:
    """`runs` is from `read_samples`. The models see the layouts `fitted_to`, or else all others."""
    is_held = runs["layout"] == layout
    is_seen = ~is_held if fitted_to is None else ~is_held & runs["layout"].isin(fitted_to)
    if not runs["runtime"][is_held].count():
        raise PagelabError(f"the samples have no run of {layout} to compare a prediction with")
    fit = fit_models(runs[is_seen].drop(columns="energy", errors="ignore"))
    row = runs[is_held].reindex(columns=["runtime", *INPUTS, "faults"]).median().to_frame(layout).T
    measured = float(row["runtime"].iloc[0])
    prediction = predict_rows(fit, row.rename_axis("layout")).iloc[0].dropna()
    errors = pd.Series({name: it.evaluate(row)[0] for name, it in fit.models.items()}) / measured
    return UnseenLayout(
        layout=layout,
        model=fit.default,
        fitted_layouts=len(fit.points),
        runtime_unit=fit.runtime_unit,
        measured=measured,
        predicted=prediction.get("runtime"),
        low=prediction.get("low"),
        high=prediction.get("high"),
        extrapolated=bool(prediction["extrapolated"]),
        errors=(errors.dropna() - 1).to_dict(),
    )
