"""Fills a template. The charts become inline SVG, so a page needs no script or network."""

from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pagelab.report.drawing import Chart, to_svg
from pagelab.units import describe_size, format_size, optional


def render_page(template: str, charts: Mapping[str, Chart], **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("pagelab.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"show": optional, "size": describe_size, "page_size": format_size}
    # Vega escapes the text that it draws, the user's included.
    drawn = {name: Markup(to_svg(chart)) for name, chart in charts.items()}
    return environment.get_template(template).render(charts=drawn, **values)
