"""The user and system time that a study's model gives to simulated designs."""

import math

import pandas as pd

from pagelab.models.fitted import Fit, predict_rows
from pagelab.sim.results import Prediction


def predict_times(fit: Fit, counts: pd.DataFrame) -> list[Prediction]:
    """`counts` are from `Scaling.apply`, and `fit` must model system time apart."""
    kernel = fit.models[fit.default].kernel_formula
    assert kernel is not None
    rows = predict_rows(fit.model_copy(update={"energy": None}), counts).assign(
        system=kernel.evaluate(counts)
    )
    # A fitted line can dip below zero at the fewest faults, which saves nothing.
    dip = rows["system"].clip(upper=0.0)
    for column in ("runtime", "low", "high", "system"):
        rows[column] -= dip
    rows["user"] = rows["runtime"] - rows["system"]
    # System time can hide a user time that is not positive.
    rows.loc[~(rows["user"] > 0), ["runtime", "low", "high", "user"]] = math.nan
    return [
        Prediction(
            runtime=_known(row["runtime"]),
            low=_known(max(row["low"], 0.0)),
            high=_known(row["high"]),
            extrapolated=row["extrapolated"],
            user_time=_known(row["user"]),
            system_time=row["system"],
            speedup=None,
            three_part=None,
        )
        for row in rows.to_dict(orient="records")
    ]


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value
