"""A trial as one HTML file."""

from pathlib import Path

from pagelab.files import StrPath, write_result
from pagelab.live import text
from pagelab.live.results import Trial
from pagelab.report.mappings import mappings_table
from pagelab.study import screen


def write_trial_report(trial: Trial, path: StrPath) -> None:
    """Writes one HTML file that needs no network."""
    from pagelab.report.page import render_page  # Late, since it loads the charts' library.

    page = render_page(
        "live/page.html",
        {},
        trial=trial,
        screen=screen,
        facts=text.facts(trial),
        parts=text.parts_table(trial.parts),
        mappings=mappings_table(trial.mappings),
    )
    write_result(Path(path), page)
