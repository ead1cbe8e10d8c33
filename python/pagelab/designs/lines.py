"""The comparison's line charts: sweeps, miss-rate curves and free-memory coverage."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import altair as alt
import pandas as pd

from pagelab.designs.sweeps import Sweep
from pagelab.report.drawing import BLUE, GREEN, GREY, INK, ORANGE, PINK, RED, SKY, WIDTH, Chart
from pagelab.sim.results import CurvePoint, DesignResult, Simulation
from pagelab.units import format_size

#: For each line's label, its points.
Lines = dict[str, list[dict[str, Any]]]

_COLOURS = [BLUE, ORANGE, GREEN, RED, SKY, PINK, GREY, INK]
#: Designs often coincide, and dashes let the line underneath show.
_DASHES = [[1, 0], [8, 4], [2, 3], [8, 3, 2, 3]]
_PANEL_WIDTH, _HEIGHT = 320, 240
_MOST_TICKS = 12
#: Values that span this factor get a logarithmic axis.
_WIDE_SPAN = 8


def sweep_charts(sweep: Sweep, simulation: Simulation) -> Iterator[Chart]:
    measures = _measures(sweep, simulation)
    place = float if sweep.is_numeric else str
    lines: Lines = {
        label: [
            {"x": place(row.swept[sweep.key])}
            | {"extrapolated": bool(row.prediction and row.prediction.extrapolated)}
            | {f"y{index}": measure(row) for index, measure in enumerate(measures.values())}
            for row in rows
        ]
        for label, rows in sweep.lines.items()
    }
    values: list[Any] = list(dict.fromkeys(it["x"] for points in lines.values() for it in points))
    x = _numeric_x(values, sweep.key) if sweep.is_numeric else _labelled_x(values, sweep.key)
    for base in _in_groups(lines):
        panels = [
            _draw(base, x, alt.Y(f"y{index}:Q", title=title), _PANEL_WIDTH, "predicted" in title)
            for index, title in enumerate(measures)
        ]
        yield alt.concat(*panels, columns=2)


def _measures(
    sweep: Sweep, simulation: Simulation
) -> dict[str, Callable[[DesignResult], float | None]]:
    """By axis title. Bloat is what a policy pays for fewer misses, so it shows where it varies."""
    rows = [row for line in sweep.lines.values() for row in line]
    measures: dict[str, Callable[[DesignResult], float | None]] = {
        "L1 misses (simulated)": lambda row: row.l1_misses,
        "walk references (simulated)": lambda row: row.walk_refs,
    }
    if len({row.memory.bloat for row in rows if row.memory}) > 1:
        measures["bloat in % (simulated)"] = lambda row: 100 * row.require_memory().bloat
    if (basis := simulation.predicted_from) and any(row.prediction for row in rows):
        measures[f"runtime in {basis.runtime_unit} (predicted)"] = lambda row: (
            row.prediction.runtime if row.prediction else None
        )
    return measures


def miss_rate_charts(curves: Sequence[CurvePoint]) -> Iterator[Chart]:
    for level in sorted({point.level for point in curves}):
        points = [point for point in curves if point.level == level]
        lines: Lines = defaultdict(list)
        for point in points:
            lines[point.design].append({"x": point.entries, "y": 1000 * point.miss_rate})
        x = _numeric_x([point.entries for point in points], f"entries in the {level.upper()} TLB")
        y = alt.Y("y:Q", title="misses in 1,000 accesses (simulated)")
        yield from (_draw(base, x, y, WIDTH) for base in _in_groups(lines))


def coverage_charts(coverage: dict[str, dict[int, float]]) -> Iterator[Chart]:
    lines: Lines = {
        label: [{"x": format_size(size), "y": 100 * share} for size, share in shares.items()]
        for label, shares in coverage.items()
    }
    sizes = sorted({size for shares in coverage.values() for size in shares})
    x = _labelled_x(list(map(format_size, sizes)), "page size")
    y = alt.Y("y:Q", title="% of free memory usable (simulated)").scale(domain=[0, 100])
    yield from (_draw(base, x, y, WIDTH) for base in _in_groups(lines))


def _numeric_x(values: Sequence[float], title: str) -> alt.X:
    ticks = sorted(set(values))
    is_wide = 0 < _WIDE_SPAN * ticks[0] <= ticks[-1]
    scale = alt.Scale(type="log" if is_wide else "linear", zero=False, nice=False, padding=10)
    # With `format`, Vega would round to the precision of its own ticks, and 0.25 to 0.3.
    axis = alt.Axis(labelExpr="format(datum.value, ',')", labelOverlap="greedy")
    if len(ticks) <= _MOST_TICKS:
        axis["values"] = ticks
    return alt.X("x:Q", title=title, scale=scale, axis=axis)


def _labelled_x(labels: list[str], title: str) -> alt.X:
    axis = alt.Axis(labelAngle=0 if max(map(len, labels)) <= 8 else -30)
    return alt.X("x:O", title=title, scale=alt.Scale(domain=labels), axis=axis, sort=None)


def _in_groups(lines: Lines) -> Iterator[alt.Chart]:
    """A chart for as many lines as have colours of their own."""
    for start in range(0, len(lines), len(_COLOURS)):
        labels = list(lines)[start : start + len(_COLOURS)]
        rows = [point | {"line": label} for label in labels for point in lines[label]]
        legend = alt.Legend(
            columns=2 if max(map(len, labels)) > 18 else 4, symbolType="stroke", symbolSize=400
        )
        yield alt.Chart(pd.DataFrame(rows)).encode(
            color=alt.Color("line:N", legend=legend).scale(domain=labels, range=_COLOURS),
            strokeDash=alt.StrokeDash("line:N", legend=legend).scale(domain=labels, range=_DASHES),
        )


def _draw(
    base: alt.Chart, x: alt.X, y: alt.Y, width: int, marks_extrapolation: bool = False
) -> alt.LayerChart:
    # Vega would write 0.5 as 500m.
    y = y.axis(labelExpr="format(datum.value, datum.value < 1000 ? '~r' : '~s')")
    placed = base.encode(x=x, y=y)
    dots = placed.mark_point(filled=True, size=45, opacity=1).encode(strokeDash=alt.value([1, 0]))
    if marks_extrapolation:
        triangle = alt.when(alt.datum.extrapolated).then(alt.value("triangle-up"))
        dots = dots.encode(shape=triangle.otherwise(alt.value("circle")), size=alt.value(80))
    return alt.LayerChart(layer=[placed.mark_line(), dots], width=width, height=_HEIGHT)
