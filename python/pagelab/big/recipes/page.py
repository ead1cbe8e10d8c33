"""A recipe's plots and its page."""

from collections.abc import Mapping

import altair as alt
import numpy as np
import pandas as pd
from markupsafe import Markup

from pagelab.big.recipes.recipe import Plot
from pagelab.big.recipes.results import RecipeResult
from pagelab.big.recipes.table import summary_table
from pagelab.report.drawing import BLUE, GREEN, ORANGE, WIDTH, Chart, to_svg
from pagelab.report.page import render_page

_HEIGHT = 280
#: Steps of a tail that are closer than this on both logarithmic axes share a pixel.
_FINEST_RATIO = 1.01
_MOST_MARKED_POINTS = 20


def render_recipe(result: RecipeResult, drawings: Mapping[str, Markup]) -> str:
    summary = summary_table(result)
    return render_page("big/recipes/page.html", drawings, result=result, summary=summary)


def draw(plot: Plot) -> Markup:
    """As SVG."""
    data = plot.data.set_axis(["series", "x", "y"], axis="columns").reset_index(drop=True)
    chart = {"tail": _tail, "lines": _lines, "areas": _areas, "bars": _bars}[plot.kind](plot, data)
    title = alt.Title(plot.title, anchor="start", fontSize=14)
    return Markup(to_svg(chart.properties(title=title, padding=10)))


def _names(data: pd.DataFrame) -> list[str]:
    return list(data["series"].unique())


def _colours(data: pd.DataFrame) -> alt.Color:
    names = _names(data)
    colour = alt.Color("series:N").scale(domain=names, range=[BLUE, ORANGE, GREEN])
    return colour if len(names) > 1 else colour.legend(None)


def _curves(data: pd.DataFrame, x: alt.X, y: alt.Y, steps: bool) -> Chart:
    """Lines may coincide, so each is thinner than the one under it."""
    names = _names(data)
    return alt.layer(
        *(
            alt.Chart(data[data["series"] == name], width=WIDTH, height=_HEIGHT)
            .mark_line(
                interpolate="step-before" if steps else "linear",
                point=not steps and len(data) <= _MOST_MARKED_POINTS,
                strokeWidth=1.5 * (len(names) - number),
            )
            .encode(x=x, y=y, color=_colours(data))
            for number, name in enumerate(names)
        )
    )


def _decades(values: "pd.Series[float]") -> list[float]:
    low, high = np.floor(np.log10(values.min())), np.ceil(np.log10(values.max()))
    return [10.0**power for power in range(int(low), max(int(high), int(low) + 1) + 1)]


def _tail(plot: Plot, data: pd.DataFrame) -> Chart:
    data = data.assign(x=data["x"].clip(lower=1))
    cells = (np.log(data[["x", "y"]]) / np.log(_FINEST_RATIO)).round()
    data = data[~pd.concat([data["series"], pd.DataFrame(cells)], axis="columns").duplicated()]
    across, up = _decades(data["x"]), _decades(data["y"])
    x = alt.X("x:Q", title=plot.labels[0]).scale(type="log", domain=[across[0], across[-1]])
    y = alt.Y("y:Q", title=plot.labels[1]).scale(type="log", domain=[up[0], up[-1]])
    return _curves(data, x.axis(values=across, format="~s"), y.axis(values=up, format="~p"), True)


def _lines(plot: Plot, data: pd.DataFrame) -> Chart:
    x, y = alt.X("x:Q", title=plot.labels[0]), alt.Y("y:Q", title=plot.labels[1])
    return _curves(data, x, y, steps=False)


def _areas(plot: Plot, data: pd.DataFrame) -> Chart:
    names = _names(data)
    # Snapshots at one instant would be stacked on each other.
    data = data.drop_duplicates(["series", "x"], keep="last")
    areas: Chart = (
        alt.Chart(data.assign(level=data["series"].map(names.index)), width=WIDTH, height=_HEIGHT)
        .mark_area()
        .encode(
            x=alt.X("x:Q", title=plot.labels[0]).scale(nice=False),
            y=alt.Y("y:Q", title=plot.labels[1]),
            color=alt.Color("series:O").scale(domain=names, scheme="viridis", reverse=True),
            order="level:Q",
        )
    )
    return areas


def _bars(plot: Plot, data: pd.DataFrame) -> Chart:
    x = alt.X("y:Q", title=plot.labels[1])
    if plot.logarithmic and not data.empty:
        ticks = _decades(pd.concat([data["y"], pd.Series([1.0])]))
        x = x.scale(type="log", domain=[ticks[0], ticks[-1]]).axis(values=ticks)
    bars: Chart = (
        alt.Chart(data, width=WIDTH - 60, height=24 * len(data) + 20)
        .mark_bar()
        .encode(
            x=x,
            x2=alt.datum(int(plot.logarithmic)),
            y=alt.Y("x:N", title=None, sort=None).scale(type="band", paddingInner=0.2),
            yOffset=alt.YOffset("series:N").scale(domain=_names(data)),
            color=_colours(data),
        )
    )
    return bars
