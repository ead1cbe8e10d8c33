"""Renders the advice on one program as an HTML file."""

import altair as alt
import pandas as pd

from pagelab.advice import text as advice_text
from pagelab.advice.results import ADVISED, GainCurve, ProgramAdvice
from pagelab.layouts.layout import PAGE_2M
from pagelab.report.drawing import BLUE, GREEN, INK, ORANGE, RED, WIDTH, Chart
from pagelab.report.page import render_page
from pagelab.run.verbatim import shell_line
from pagelab.study import screen
from pagelab.timing.estimates import Estimate
from pagelab.units import MIB


def render_advice(advice: ProgramAdvice, is_server: bool = False) -> str:
    charts = {}
    if advice.curve and advice.curve.source == "predicted":
        charts["gain"] = _gain(advice, advice.curve)
        if advice.curve.bloat_source:
            charts["bloat"] = _bloat(advice.curve)
    return render_page(
        "advice/page.html",
        charts,
        advice=advice,
        command=shell_line(advice.command),
        text=advice_text,
        screen=screen,
        is_server=is_server,
    )


def _x(curve: GainCurve) -> alt.X:
    scale = alt.Scale(domain=[0, curve.points[-1].huge_pages], nice=False)
    return alt.X("pages:Q", title="2 MiB pages", scale=scale, axis=alt.Axis(tickMinStep=1))


def _y_scale(speedups: list[Estimate]) -> alt.Scale:
    """A few noisy runs give a vast interval, which runs off the chart so as not to flatten it."""
    values = [it.value for it in speedups]
    low = max(min(values) / 2, min(it.low or it.value for it in speedups))
    high = min(max(values) * 2, max(it.high or it.value for it in speedups))
    return alt.Scale(domain=[low, high], nice=True)


def _gain(advice: ProgramAdvice, curve: GainCurve) -> Chart:
    points = pd.DataFrame({"pages": it.huge_pages, **dict(it.speedup)} for it in curve.points)
    x, title = _x(curve), "speed-up over all-4K"
    run = advice.confirmation and advice.confirmation.timed.get(ADVISED)
    scale = _y_scale([it.speedup for it in curve.points] + ([run.over_4k] if run else []))
    y, low = (alt.Y(f"{name}:Q", title=title, scale=scale) for name in ("value", "low"))
    base = alt.Chart(points)
    layers = [
        base.mark_area(color=BLUE, opacity=0.15, clip=True).encode(x=x, y=low, y2="high:Q"),
        base.mark_line(color=BLUE, point=alt.OverlayMarkDef(color=BLUE)).encode(x=x, y=y),
    ]
    if curve.knee is not None:
        label = f"knee: {curve.knee * PAGE_2M // MIB} MiB"
        knee = alt.Chart(pd.DataFrame({"pages": [curve.knee], "text": [label]}))
        layers.append(knee.mark_rule(color=RED, strokeDash=[5, 3]).encode(x=x))
        text = knee.mark_text(color=RED, align="left", y=-7, fontSize=12)
        layers.append(text.encode(x=x, text="text:N"))
    if advice.layout and run:
        row = {"pages": advice.layout.expected.huge_pages, "text": "measured", **dict(run.over_4k)}
        dot = alt.Chart(pd.DataFrame([row]))
        layers += [
            dot.mark_rule(color=GREEN, strokeWidth=2, clip=True).encode(x=x, y=low, y2="high:Q"),
            dot.mark_point(color=GREEN, filled=True, size=90, opacity=1).encode(x=x, y=y),
            dot.mark_text(color=INK, align="left", dx=9, dy=10).encode(x=x, y=y, text="text:N"),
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
