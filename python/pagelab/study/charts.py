"""The report's charts. Each takes plain results and returns a chart that can be drawn anywhere."""

import altair as alt
import numpy as np
import pandas as pd

from pagelab.layouts.layout import PAGE_2M
from pagelab.models.fitted import Fit
from pagelab.report.drawing import BLUE, GREEN, ORANGE, PINK, RED, SKY, WIDTH, Chart
from pagelab.sim.results import Area, RegionMisses
from pagelab.study.scaling import Scaling
from pagelab.study.summary import Study
from pagelab.timing.subject import ALL_2M, ALL_4K, NATIVE

AREA_NAMES: dict[Area, str] = {
    "brk": "brk pool",
    "mmap": "mmap pool",
    "heap": "other heap (outside the pools)",
    "bss": "large static data (bss pool)",
    "static": "other static data (outside the pools)",
    "shared": "shared memory",
    "file": "files",
    "code": "code",
    "stack": "stacks (outside the pools)",
    "other": "other static data, libraries and the rest (outside the pools)",
}
BASELINE_NAMES = {NATIVE: "today, without pagelab", ALL_4K: "all 4K", ALL_2M: "all 2M"}
#: The models' inputs, the most telling first.
INPUT_NAMES = {
    "walk_cycles": "walk cycles",
    "walks": "walks",
    "l2_hits": "L2 TLB hits",
    "faults": "page faults",
}

_MOST_BARS = 240
#: In the order of `AREA_NAMES`.
_AREA_COLOURS = [SKY, BLUE, "#1e3a5f", PINK, "#7c3aed", GREEN, "#a3a316", RED, ORANGE, "#9ca3af"]


def baseline_times(study: Study) -> Chart:
    kinds = {
        "user_time": "user time (walks show here)",
        "system_time": "system time (faults show here)",
    }
    rows = [
        {
            "baseline": label,
            "kind": kind,
            "order": order,
            "seconds": getattr(study.layouts[name], key),
        }
        for name, label in BASELINE_NAMES.items()
        if name in study.layouts
        for order, (key, kind) in enumerate(kinds.items())
    ]
    # A browser's font may be wider than the one that the labels were measured in.
    room = {"left": 30, "top": 5, "right": 5, "bottom": 5}
    bars = alt.Chart(pd.DataFrame(rows), width=WIDTH - 100, height=110, padding=room).mark_bar()
    chart: Chart = bars.encode(
        x=alt.X("seconds:Q", title="median CPU time in seconds (measured)"),
        y=alt.Y("baseline:N", title=None, sort=list(BASELINE_NAMES.values())),
        color=alt.Color("kind:N").scale(domain=list(kinds.values()), range=[BLUE, ORANGE]),
        order="order:Q",
    )
    return chart


def miss_profile(profile: list[RegionMisses], source: str) -> Chart:
    """Touched regions side by side, pool by pool. A large program's are averaged in groups."""
    regions = pd.DataFrame([region.model_dump() for region in profile])
    regions["rank"] = regions["area"].map(list(AREA_NAMES).index)
    regions = regions.sort_values(["rank", "address"], ignore_index=True)
    regions["start"] = regions.index * (PAGE_2M >> 20)
    regions["end"] = regions["start"] + (PAGE_2M >> 20)
    group = regions.index // -(-len(regions) // _MOST_BARS)
    bars = regions.groupby(["area", group]).agg({"start": "min", "end": "max", "walks": "mean"})
    bars = bars.reset_index(level="area").replace({"area": AREA_NAMES})
    palette = dict(zip(AREA_NAMES.values(), _AREA_COLOURS, strict=True))
    shown = [name for name in palette if name in set(bars["area"])]
    chart: Chart = (
        alt.Chart(bars, width=WIDTH, height=220)
        .mark_rect(strokeWidth=0.5)
        .encode(
            x=alt.X(
                "start:Q", title="touched memory in MiB, in address order within each area"
            ).scale(nice=False),
            x2="end:Q",
            y=alt.Y("walks:Q", title=f"walks in a 2 MiB region ({source})").axis(format="~s"),
            y2=alt.datum(0),
            color=alt.Color("area:N", legend=alt.Legend(columns=2)).scale(
                domain=shown, range=[palette[name] for name in shown]
            ),
            stroke=alt.Stroke("area:N").scale(
                domain=shown, range=[palette[name] for name in shown]
            ),
        )
    )
    return chart


def main_input(fit: Fit) -> str:
    return next(name for name in INPUT_NAMES if name in fit.frame())


def runtime_against_walks(study: Study, fit: Fit) -> Chart:
    """The default model is drawn through its predictions for the sampled layouts."""
    column = main_input(fit)
    source = study.count_sources.get(column, "measured")
    is_rough = (column, source) == ("walk_cycles", "simulated")
    label = f"{INPUT_NAMES[column]} ({source}{', approximate' if is_rough else ''})"
    points = fit.frame().sort_values(column)
    points["fastest"] = [study.layouts[name].fastest for name in points.index]
    points["slowest"] = [study.layouts[name].slowest for name in points.index]
    x = alt.X(f"{column}:Q", title=label).axis(format="~s")
    low, high = points["fastest"].min(), points["slowest"].max()
    margin = 0.15 * (high - low) + 0.01 * high
    scale = alt.Scale(domain=[max(0.0, low - margin), high + margin], zero=False)
    title = "runtime in seconds (dots measured, line predicted)"
    y = alt.Y("runtime:Q", title=title, scale=scale)

    predicted = points[[column]].assign(runtime=fit.models[fit.default].evaluate(points))
    lines = alt.Chart(predicted).mark_line(clip=True, color=BLUE, strokeWidth=2.5).encode(x=x, y=y)
    measured = alt.Chart(points.reset_index(names="layout"))
    ranges = measured.mark_rule(color="#c4c8cf").encode(
        x=x, y=alt.Y("fastest:Q", title=title, scale=scale), y2="slowest:Q"
    )
    dots = measured.mark_circle(color="#111827", size=32, opacity=0.9).encode(x=x, y=y)
    labels = (
        measured.transform_filter(alt.FieldOneOfPredicate(field="layout", oneOf=[ALL_4K, ALL_2M]))
        .mark_text(dy=14, dx=6, align="left", fontSize=12)
        .encode(x=x, y=y, text="layout:N")
    )
    return alt.layer(ranges, lines, dots, labels).properties(width=WIDTH, height=360)


def model_errors(fit: Fit) -> Chart:
    kinds = {"max_error": "on the fitted layouts", "cv_max_error": "on held-out layouts"}
    rows = [
        {"model": name, "kind": kind, "error": getattr(model, key)}
        for name, model in fit.models.items()
        for key, kind in kinds.items()
        if getattr(model, key) is not None
    ]
    errors = pd.DataFrame(rows)
    # One wild model would flatten the others on a linear axis.
    spans_decades = errors["error"].max() > 20 * np.median(errors["error"]) > 0
    scale = alt.Scale(type="symlog", constant=0.05) if spans_decades else alt.Scale()
    x = alt.X("error:Q", title="maximal error", scale=scale).axis(format=".0%")
    bars: alt.Chart = (
        alt.Chart(errors, width=WIDTH - 40, height=30 * len(fit.models))
        .mark_bar()
        .encode(
            x=x,
            y=alt.Y("model:N", title=None, sort=list(fit.models)),
            yOffset=alt.YOffset("kind:N", sort=list(kinds.values())),
            color=alt.Color("kind:N").scale(domain=list(kinds.values()), range=[SKY, BLUE]),
        )
    )
    if fit.noise is None:
        return bars
    noise = alt.Chart(pd.DataFrame({"error": [fit.noise.max_error], "text": ["noise alone"]}))
    rule = noise.mark_rule(color=RED, strokeDash=[5, 3], strokeWidth=2).encode(x=x)
    label = noise.mark_text(color=RED, y=-7, fontSize=12).encode(x=x, text="text:N")
    return alt.layer(bars, rule, label)


def thread_scaling(scaling: Scaling) -> Chart:
    law, measured = scaling.runtime, pd.DataFrame([it.model_dump() for it in scaling.counts])
    counts = range(law.fewest_threads, law.most_threads + 1)
    speedups = [law.relative(law.fewest_threads) / law.relative(count) for count in counts]
    x = (
        alt.X("threads:Q", title="threads")
        .axis(values=list(measured["threads"]), format="d")
        .scale(zero=False)
    )
    y = alt.Y("speedup:Q", title="speed-up in runtime (dots measured, line fitted)")
    line = alt.Chart(pd.DataFrame({"threads": counts, "speedup": speedups})).mark_line(color=BLUE)
    dots = alt.Chart(measured).mark_circle(color="#111827", size=48, opacity=1)
    return alt.layer(line.encode(x=x, y=y), dots.encode(x=x, y=y)).properties(
        width=WIDTH, height=300
    )
