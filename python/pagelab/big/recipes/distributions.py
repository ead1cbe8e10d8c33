"""Exact histograms of latencies: tables with the columns `cycles` and `count`."""

from collections.abc import Mapping
from fractions import Fraction
from math import ceil

import pandas as pd

from pagelab.big.recipes.recipe import Plot, Row

GUEST_CYCLES = "guest cycles (simulated)"
_PERCENTILES = {"median": Fraction(1, 2), "p99": Fraction(99, 100), "p99.9": Fraction(999, 1000)}


def percentile(histogram: pd.DataFrame, share: Fraction) -> int | None:
    """By nearest rank. None if the events are too few for any to lie beyond it."""
    events = int(histogram["count"].sum())
    if (rank := ceil(events * share)) >= events:
        return None
    return int(histogram["cycles"][histogram["count"].cumsum() >= rank].iloc[0])


def describe(histogram: pd.DataFrame) -> Row:
    events = int(histogram["count"].sum())
    return {
        "count": events,
        "mean": float((histogram["cycles"].astype(float) * histogram["count"]).sum() / events),
        **{name: percentile(histogram, share) for name, share in _PERCENTILES.items()},
        "max": int(histogram["cycles"].max()),
    }


def tail_plot(
    name: str, title: str, histograms: Mapping[str, pd.DataFrame], unit: str = GUEST_CYCLES
) -> Plot:
    tails = [
        pd.DataFrame(
            {
                "series": series,
                "cycles": it["cycles"],
                "share_at_least": it["count"][::-1].cumsum()[::-1] / it["count"].sum(),
            }
        )
        for series, it in histograms.items()
    ]
    return Plot(name, title, "tail", pd.concat(tails), (unit, "share that took at least as long"))
