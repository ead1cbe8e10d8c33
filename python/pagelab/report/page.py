"""Fills a template. The charts become inline SVG, so a page needs no script or network."""

from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pagelab.masking import mask_text
from pagelab.report.drawing import Chart, to_svg
from pagelab.units import describe_size, format_size, optional


def draw_all(charts: Mapping[str, Chart | Markup]) -> dict[str, Markup]:
    # Vega escapes the text that it draws, the user's included.
    return {
        name: it if isinstance(it, Markup) else Markup(to_svg(it)) for name, it in charts.items()
    }


def render_page(template: str, charts: Mapping[str, Chart | Markup], **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("pagelab", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_masked,
    )
    environment.filters |= {"show": optional, "size": describe_size, "page_size": format_size}
    return environment.get_template(template).render(charts=draw_all(charts), **values)


def _masked(value: object) -> object:
    """Markup is ours, and what it holds has been through here."""
    return mask_text(value) if type(value) is str else value
