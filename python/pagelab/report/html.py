"""Renders a study as one HTML file."""

import shlex
from collections import Counter

from pagelab.report import figures
from pagelab.report.page import render_page
from pagelab.runner.summary import Study

_HOTTEST_REGIONS = 5


def render_report(study: Study) -> str:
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

    return render_page(
        "report.html",
        charts,
        study=study,
        command=shlex.join(study.subject.command),
        baseline_names=figures.BASELINE_NAMES,
        area_names=figures.AREA_NAMES,
        walks_by_area=walks,
        regions_by_area=Counter(region.area for region in profile),
        hottest=sorted(profile, key=lambda region: -region.walks)[:_HOTTEST_REGIONS],
    )
