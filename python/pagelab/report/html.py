"""Renders a study as one HTML file. The charts are inline SVG, so it needs no script or network."""

import shlex
from collections import Counter

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pagelab.report import figures
from pagelab.runner.summary import Study
from pagelab.units import describe_size, optional

_HOTTEST_REGIONS = 5


def render_report(study: Study) -> str:
    environment = Environment(
        loader=PackageLoader("pagelab.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"show": optional, "size": describe_size}

    charts = {"baselines": figures.baseline_times(study)}
    profile = study.profile or []
    if profile:
        charts["misses"] = figures.miss_profile(profile)
    if study.fit:
        charts["runtime"] = figures.runtime_against_walks(study, study.fit)
        charts["errors"] = figures.model_errors(study.fit)
    walks: Counter[str] = Counter()
    for region in profile:
        walks[region.area] += region.walks

    return environment.get_template("report.html").render(
        study=study,
        command=shlex.join(study.subject.command),
        # The charts hold only numbers and our own names, never the user's text.
        charts={name: Markup(figures.to_svg(chart)) for name, chart in charts.items()},
        baseline_names=figures.BASELINE_NAMES,
        area_names=figures.AREA_NAMES,
        walks_by_area=walks,
        regions_by_area=Counter(region.area for region in profile),
        hottest=sorted(profile, key=lambda region: -region.walks)[:_HOTTEST_REGIONS],
    )
