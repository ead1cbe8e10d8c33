"""Renders the advice on one program as an HTML file."""

import shlex

import altair as alt
import pandas as pd

from pagelab.advice.results import ADVISED, GainCurve, ProgramAdvice
from pagelab.layouts.layout import PAGE_2M
from pagelab.report import advice_text
from pagelab.report.drawing import BLUE, GREEN, INK, ORANGE, RED, WIDTH, Chart
from pagelab.report.page import render_page
from pagelab.units import MIB


def render_advice(advice: ProgramAdvice) -> str:
    charts = {}
    if advice.curve and advice.curve.source == "predicted":
        charts["gain"] = _gain(advice, advice.curve)
        if advice.curve.bloat_source:
            charts["bloat"] = _bloat(advice.curve)
    return render_page(
        "advice.html", charts, advice=advice, command=shlex.join(advice.command), text=advice_text
    )


def _x(curve: GainCurve) -> alt.X:
    scale = alt.Scale(domain=[0, curve.points[-1].huge_pages], nice=False)
    return alt.X("pages:Q", title="2 MiB pages", scale=scale, axis=alt.Axis(tickMinStep=1))


def _gain(advice: ProgramAdvice, curve: GainCurve) -> Chart:
    points = pd.DataFrame({"pages": it.huge_pages, **dict(it.speedup)} for it in curve.points)
    x, title = _x(curve), "speed-up over all-4K"
    y, low = (alt.Y(f"{name}:Q", title=title).scale(zero=False) for name in ("value", "low"))
    base = alt.Chart(points)
    layers = [
        base.mark_area(color=BLUE, opacity=0.15).encode(x=x, y=low, y2="high:Q"),
        base.mark_line(color=BLUE, point=alt.OverlayMarkDef(color=BLUE)).encode(x=x, y=y),
    ]
    if curve.knee is not None:
        label = f"knee: {curve.knee * PAGE_2M // MIB} MiB"
        knee = alt.Chart(pd.DataFrame({"pages": [curve.knee], "text": [label]}))
        layers.append(knee.mark_rule(color=RED, strokeDash=[5, 3]).encode(x=x))
        text = knee.mark_text(color=RED, align="left", y=-7, fontSize=12)
        layers.append(text.encode(x=x, text="text:N"))
    if advice.layout and advice.confirmation and ADVISED in advice.confirmation.timed:
        speedup = advice.confirmation.timed[ADVISED].over_4k
        row = {"pages": advice.layout.expected.huge_pages, "text": "measured", **dict(speedup)}
        run = alt.Chart(pd.DataFrame([row]))
        layers += [
            run.mark_rule(color=GREEN, strokeWidth=2).encode(x=x, y=low, y2="high:Q"),
            run.mark_point(color=GREEN, filled=True, size=90, opacity=1).encode(x=x, y=y),
            run.mark_text(color=INK, align="left", dx=9, dy=10).encode(x=x, y=y, text="text:N"),
        ]
    return alt.layer(*layers).properties(width=WIDTH, height=300)


def _bloat(curve: GainCurve) -> Chart:
    rows = [{"pages": it.huge_pages, "bloat": (it.bloat_bytes or 0) / MIB} for it in curve.points]
    chart: Chart = (
        alt.Chart(pd.DataFrame(rows), width=WIDTH, height=110)
        .mark_line(color=ORANGE, point=alt.OverlayMarkDef(color=ORANGE))
        .encode(x=_x(curve), y=alt.Y("bloat:Q", title="bloat in MiB"))
    )
    return chart
