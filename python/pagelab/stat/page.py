"""Renders the result of `stat` as one HTML file."""

from collections.abc import Iterator

import altair as alt
import pandas as pd

from pagelab.report.drawing import BLUE, GREEN, GREY, INK, ORANGE, PINK, SKY, Chart
from pagelab.report.page import render_page
from pagelab.stat.results import Comparison, Configuration, Stat
from pagelab.stat.tables import absences, parts_of, scope_note
from pagelab.text import printable
from pagelab.units import MIB

_PLOT_WIDTH = 560
_PADDING = {"left": 25, "top": 5, "right": 20, "bottom": 5}
_BOUNDS = {
    "walk_share": ("as it is", INK),
    "perfect_mmu_llc": ("perfect MMU cache, from LLC", BLUE),
    "perfect_mmu_l2": ("from L2", SKY),
    "perfect_mmu_l1": ("from L1", GREEN),
    "perfect_tlb": ("perfect TLB", ORANGE),
}
_SPEEDUPS = {
    "speedup": ("in runtime", GREEN),
    "cycles_speedup": ("in cycles", BLUE),
    "expected_speedup": ("expected in cycles", PINK),
}
_MEMORY = {
    "resident": ("resident", GREY),
    "anonymous": ("anonymous", BLUE),
    "huge": ("on huge pages", ORANGE),
    "referenced": ("used within ¼ s", GREEN),
}


def render_stat(stat: Stat) -> str:
    return render_page(
        "stat/page.html",
        {key: chart for key, chart in _charts(stat) if chart is not None},
        subject=printable(stat.subject),
        cpu=printable(stat.cpu or ""),
        caveats=map(printable, stat.caveats),
        scope_note=scope_note(stat),
        parts=parts_of(stat),
        absences=absences(stat),
    )


def _charts(stat: Stat) -> Iterator[tuple[str, Chart | None]]:
    """Each under the key of the table that it illustrates."""
    yield "bounds", _bounds(stat.configurations)
    yield "memory", _memory(stat.configurations)
    for number, baseline in enumerate(dict.fromkeys(it.baseline for it in stat.comparisons), 1):
        yield (
            f"against-{number}",
            _speedups([it for it in stat.comparisons if it.baseline == baseline]),
        )


def _by_label_and_kind(
    rows: list[dict[str, object]], kinds: dict[str, tuple[str, str]]
) -> alt.Chart:
    frame = pd.DataFrame(rows)
    names, colours = zip(*(it for it in kinds.values() if it[0] in set(frame["kind"])), strict=True)
    return alt.Chart(frame, width=_PLOT_WIDTH, height=14 * len(rows) + 20).encode(
        y=alt.Y("label:N", title=None, sort=None).scale(type="band", paddingInner=0.2),
        yOffset=alt.YOffset("kind:N").scale(domain=list(names)),
        color=alt.Color("kind:N").scale(domain=list(names), range=list(colours)),
    )


def _bounds(configurations: list[Configuration]) -> Chart | None:
    rows: list[dict[str, object]] = [
        {"label": printable(it.label), "kind": kind, "share": share}
        for it in configurations
        for metric, (kind, _) in _BOUNDS.items()
        if (share := it.metrics[metric]) is not None
    ]
    if not rows:
        return None
    sources = {it.sources[name] for it in configurations for name in _BOUNDS if name in it.sources}
    title = f"cycles in walks, over all cycles ({', '.join(sorted(sources))})"
    bars: Chart = _by_label_and_kind(rows, _BOUNDS).mark_bar()
    return bars.encode(x=alt.X("share:Q", title=title).axis(format="~%")).properties(
        padding=_PADDING
    )


def _speedups(comparisons: list[Comparison]) -> Chart | None:
    rows: list[dict[str, object]] = [
        {"label": printable(it.label), "kind": kind, "value": value}
        | dict(zip(("low", "high"), it.intervals.get(metric, (value, value)), strict=True))
        for it in comparisons
        for metric, (kind, _) in _SPEEDUPS.items()
        if (value := it.metrics[metric]) is not None
    ]
    if not rows:
        return None
    base, title = _by_label_and_kind(rows, _SPEEDUPS), "speed-up, with any 95% interval"
    scale = alt.Scale(zero=False, padding=10)
    return alt.layer(
        alt.Chart().mark_rule(color=INK, strokeDash=[5, 3]).encode(x=alt.datum(1)),
        base.mark_rule(strokeWidth=2).encode(x=alt.X("low:Q", title=title), x2="high:Q"),
        base.mark_point(filled=True, size=70, opacity=1).encode(
            x=alt.X("value:Q", title=title, scale=scale)
        ),
    ).properties(padding=_PADDING)


def _memory(configurations: list[Configuration]) -> Chart | None:
    rows = [
        {"label": printable(it.label), "time": sample.time, "kind": kind, "size": size / MIB}
        for it in configurations
        for sample in (it.footprint.samples if it.footprint else [])
        for name, (kind, _) in _MEMORY.items()
        if (size := getattr(sample, name)) is not None
    ]
    if not rows:
        return None
    frame = pd.DataFrame(rows)
    shown = (it for it in _MEMORY.values() if it[0] in set(frame["kind"]))
    names, colours = map(list, zip(*shown, strict=True))
    # The lines often coincide, so each is thinner than the one under it.
    widths = dict(zip((kind for kind, _ in _MEMORY.values()), (9, 5, 2.5, 1.5), strict=True))
    base = alt.Chart(width=_PLOT_WIDTH, height=120).encode(
        x=alt.X("time:Q", title="seconds"),
        y=alt.Y("size:Q", title="MiB (measured)").axis(tickCount=4),
        color=alt.Color("kind:N").scale(domain=names, range=colours),
    )
    lines = [
        base.transform_filter(alt.datum.kind == name).mark_line(
            point=name == _MEMORY["referenced"][0] or len(rows) < 10, strokeWidth=widths[name]
        )
        for name in names
    ]
    header = alt.Header(labelFontSize=13, labelOrient="top", labelAnchor="start", labelPadding=4)
    facets: Chart = alt.layer(*lines, data=frame).facet(
        row=alt.Row("label:N", title=None, sort=list(frame["label"].unique()), header=header)
    )
    return facets
