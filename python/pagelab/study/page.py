"""Renders a study as one HTML file."""

from collections import Counter
from collections.abc import Mapping

from markupsafe import Markup

from pagelab.models.samples import LETTERS
from pagelab.report.model_errors import error_table
from pagelab.report.page import draw_all, render_page
from pagelab.run.verbatim import shell_line
from pagelab.study import charts as figures
from pagelab.study import screen, sentences
from pagelab.study.summary import Study
from pagelab.timing.subject import ALL_2M

_HOTTEST_REGIONS = 5


def draw_study(study: Study) -> dict[str, Markup]:
    """Its charts by name, as SVG."""
    charts = {"baselines": figures.baseline_times(study)}
    if study.profile:
        charts["misses"] = figures.miss_profile(
            study.profile, "sampled" if study.sampled_from else "simulated"
        )
    if study.fit:
        charts["runtime"] = figures.runtime_against_walks(study, study.fit)
        charts["errors"] = figures.model_errors(study.fit)
    if study.scaling:
        charts["scaling"] = figures.thread_scaling(study.scaling)
    return draw_all(charts)


def render_report(study: Study, drawings: Mapping[str, Markup] | None = None) -> str:
    """`drawings` are those of `draw_study`, if the caller has them already."""
    profile = study.profile or []
    walks: Counter[str] = Counter()
    for region in profile:
        walks[region.area] += region.walks

    inputs = [name for name, source in study.count_sources.items() if source == "simulated"]
    simulated = [figures.INPUT_NAMES[name] for name in inputs]
    if study.simulated_cpu and not study.sampled_from:
        simulated.insert(0, "the miss profile")

    return render_page(
        "study/page.html",
        drawings or draw_study(study),
        study=study,
        screen=screen,
        error_table=error_table,
        switches={it.name for it in study.decision.candidates} - {ALL_2M} if study.decision else (),
        command=shell_line(study.subject.command),
        about_1g=sentences.describe_1g(study),
        about_scaling=sentences.describe_scaling(study),
        main_input=figures.main_input(study.fit) if study.fit else None,
        simulated=simulated,
        fits_simulated=study.fit and any(name in study.fit.frame() for name in inputs),
        letters=LETTERS,
        input_names=figures.INPUT_NAMES,
        baseline_names=figures.BASELINE_NAMES,
        area_names=figures.AREA_NAMES,
        walks_by_area=walks,
        regions_by_area=Counter(region.area for region in profile),
        hottest=sorted(profile, key=lambda region: -region.walks)[:_HOTTEST_REGIONS],
    )
