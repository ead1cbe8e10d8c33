"""What every chart shares: its colours, its width and its look as SVG."""

import altair as alt
import vl_convert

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


def to_pdf(svg: str) -> bytes:
    return vl_convert.svg_to_pdf(svg)


def to_svg(chart: Chart) -> str:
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
