"""The comparison's charts that have a row for each design."""

from collections.abc import Sequence

import altair as alt
import pandas as pd

from pagelab.report.drawing import BLUE, GREY, INK, ORANGE, PINK, RED, SKY, Chart
from pagelab.sim.results import DesignResult, PredictionBasis

_PLOT_WIDTH, _NAME_WIDTH = 500, 300
#: By position, since names may repeat.
_ROW = alt.Y("row:O", axis=None, scale=alt.Scale(type="band", paddingInner=0.25))
_PARTS = {
    "ideal": ("ideal", GREY),
    "l1_misses": ("L1 misses", SKY),
    "walks": ("walks", BLUE),
    "system": ("system time", ORANGE),
}


def _with_names(results: Sequence[DesignResult], row_height: int, *layers: alt.Chart) -> Chart:
    names = pd.DataFrame({"row": range(len(results)), "name": [it.design for it in results]})
    labels = alt.Chart(names).mark_text(align="right", x=-8, fontSize=12, limit=_NAME_WIDTH)
    chart = alt.layer(labels.encode(y=_ROW, text="name:N"), *layers)
    # The browser's font may be wider than the one that the chart was laid out with.
    spare = 5 + min(50, max(len(it.design) for it in results))
    padding = {"left": spare, "top": 5, "right": 10, "bottom": 5}
    return chart.properties(width=_PLOT_WIDTH, height=row_height * len(results), padding=padding)


def removed_shares(results: Sequence[DesignResult], shares: dict[str, list[float | None]]) -> Chart:
    rows = [
        # 4K pages can miss a thousand times as often as the baseline, and would flatten the rest.
        {"row": row, "count": count, "share": max(share, -1.0), "is_cut": share < -1}
        for count, column in shares.items()
        for row, share in enumerate(column)
        if share is not None
    ]
    frame = pd.DataFrame(rows)
    scale = alt.Scale(domain=[min(0.0, frame["share"].min()), 1])
    base = alt.Chart(frame).encode(
        x=alt.X("share:Q", title="share removed (simulated)", scale=scale).axis(format=".0%"),
        y=_ROW,
        yOffset=alt.YOffset("count:N").scale(domain=list(shares)),
    )
    bars = base.mark_bar().encode(
        color=alt.Color("count:N").scale(domain=list(shares), range=[SKY, BLUE])
    )
    cuts = base.transform_filter(alt.datum.is_cut).mark_point(
        shape="triangle-left", filled=True, color=INK, opacity=1, size=60
    )
    return _with_names(results, 28, bars, cuts)


def predicted_runtimes(results: Sequence[DesignResult], basis: PredictionBasis) -> Chart:
    kinds = ["interpolated", "extrapolated"]
    rows = [
        {"row": row, "kind": kinds[it.extrapolated]}
        | it.model_dump(include={"runtime", "low", "high"})
        for row, result in enumerate(results)
        if (it := result.prediction) and it.runtime is not None
    ]
    title = f"runtime in {basis.runtime_unit} (predicted)"
    base = alt.Chart(pd.DataFrame(rows)).encode(
        y=_ROW, color=alt.Color("kind:N").scale(domain=kinds, range=[PINK, RED])
    )
    x = alt.X("runtime:Q", title=title).scale(zero=False, padding=10)
    intervals = base.mark_rule(strokeWidth=2).encode(x=alt.X("low:Q", title=title), x2="high:Q")
    dots = base.mark_point(filled=True, size=70, opacity=1).encode(
        x=x, shape=alt.Shape("kind:N").scale(domain=kinds, range=["circle", "triangle-up"])
    )
    measured = alt.Chart(pd.DataFrame({"runtime": [basis.measured_runtime]})).encode(x=x)
    rule = measured.mark_rule(color=INK, strokeDash=[5, 3])
    label = measured.mark_text(text="all 4K (measured)", y=-7, fontSize=12)
    return _with_names(results, 22, rule, label, intervals, dots)


def three_parts(results: Sequence[DesignResult], unit: str) -> Chart:
    rows = [
        {"row": row, "part": label, "order": order, "time": getattr(parts, key)}
        for row, result in enumerate(results)
        if result.prediction and (parts := result.prediction.three_part)
        for order, (key, (label, _)) in enumerate(_PARTS.items())
    ]
    labels, colours = zip(*_PARTS.values(), strict=True)
    bars = alt.Chart(pd.DataFrame(rows)).mark_bar()
    stacked = bars.encode(
        x=alt.X("time:Q", title=f"runtime in {unit} (predicted)"),
        y=_ROW,
        color=alt.Color("part:N").scale(domain=list(labels), range=list(colours)),
        order="order:Q",
    )
    return _with_names(results, 22, stacked)
