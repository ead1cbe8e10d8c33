"""What every chart shares: its colours, its width and its look as SVG."""

import logging
import resource
from functools import cache

import altair as alt
import vl_convert

from pagelab.units import GIB, describe_size

_log = logging.getLogger(__name__)

Chart = alt.Chart | alt.LayerChart | alt.FacetChart | alt.ConcatChart

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, SKY, GREEN, ORANGE, RED, PINK = (
    "#0072b2",
    "#56b4e9",
    "#009e73",
    "#e69f00",
    "#d55e00",
    "#cc79a7",
)
GREY, INK = "#6b7280", "#111827"
WIDTH = 720
#: vl-convert's V8 reserves 64 GiB of addresses, and aborts the process if it cannot.
_NEEDS = {"-v": (resource.RLIMIT_AS, 70 * GIB), "-d": (resource.RLIMIT_DATA, 3 * GIB // 2)}


def why_no_charts() -> str | None:
    for flag, (kind, needed) in _NEEDS.items():
        if 0 <= (limit := resource.getrlimit(kind)[0]) < needed:
            return (
                f"drawing needs a `ulimit {flag}` of {describe_size(needed)}, and it is "
                f"{describe_size(limit)}"
            )
    return None


@cache
def _stand_in(reason: str) -> str:
    _log.warning("The report has no charts, because %s.", reason)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="30">'
        f'<text y="20" font-family="sans-serif" font-size="13" fill="{GREY}">'
        f"No chart: {reason.replace('`', '')}.</text></svg>"
    )


def to_pdf(svg: str) -> bytes:
    return vl_convert.svg_to_pdf(svg)


def to_svg(chart: Chart) -> str:
    if reason := why_no_charts():
        return _stand_in(reason)
    styled = (
        chart.configure(font="sans-serif")
        .configure_axis(
            labelFontSize=12,
            titleFontSize=13,
            titleFontWeight="normal",
            gridColor="#eee",
            tickCount=8,
        )
        .configure_legend(
            orient="top", title=None, labelFontSize=12, labelLimit=400, columnPadding=30
        )
        .configure_view(stroke=None)
    )
    # Altair's limit of 5,000 rows protects notebooks, which keep the data; an SVG does not.
    with alt.data_transformers.enable("default", max_rows=None):
        return vl_convert.vegalite_to_svg(styled.to_dict())
