"""The report, in a real browser with no network."""

import json
import re
import shutil
from xml.etree import ElementTree

import altair as alt
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import pagelab
import support
from pagelab.campaigns.page import _speedups
from pagelab.host.machine import this_processor
from pagelab.report.drawing import to_svg
from pagelab.study import summary as study_summary
from stored_contents import STORED
from support import pagelab_here, study_here


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    executable = next(found, None)
    assert executable, "Chromium is not in PATH; `make test` installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=executable, args=["--disable-background-networking"]
        )


def open_offline(browser, path):
    page = browser.new_context(offline=True).new_page()
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("pageerror", events.append)
    page.on("console", events.append)
    page.goto(path.as_uri(), wait_until="networkidle")
    assert events == [path.as_uri()]
    return page


def drawn(page, figure, mark):
    """How many marks of a kind take up room on the screen."""
    boxes = page.locator(f"#{figure} svg .role-mark.mark-{mark} > *").evaluate_all(
        "marks => marks.map(mark => mark.getBoundingClientRect().toJSON())"
    )
    return sum(box["width"] > 1 and box["height"] > 0.5 for box in boxes)


def test_the_charts_draw_with_no_network(browser, gups_study):
    page = open_offline(browser, gups_study[0] / "report.html")
    assert drawn(page, "baselines", "rect") >= 3
    assert drawn(page, "misses", "rect") >= 16
    assert "mmap pool" in page.locator("#misses .role-legend-label").all_text_contents()
    assert drawn(page, "runtime", "symbol") == 14
    assert page.locator("#runtime svg .role-mark.mark-line path").count() == 1
    models = json.loads((gups_study[0] / "model.json").read_text())["models"]
    assert not page.locator("#errors").is_visible()
    page.locator("#models summary").click()
    assert drawn(page, "errors", "rect") == 2 * len(models) == 20
    assert "noise alone" in page.locator("#errors svg").text_content()


def test_it_opens_with_the_decision_and_says_what_is_simulated(browser, gups_study):
    text = open_offline(browser, gups_study[0] / "report.html").locator("body").inner_text()
    summary = json.loads((gups_study[0] / "summary.json").read_text())
    assert text.split("\n\n")[1].startswith(summary["decision"]["sentence"])
    assert "Where the misses are simulated" in text
    assert "stacks (outside the pools)" in text
    assert ("may not describe the machine" in text) == this_processor().hypervisor


def test_every_chart_is_exported_as_the_report_draws_it(browser, gups_study, tmp_path):
    study = pagelab.Study.load(gups_study[0] / "summary.json")
    files = pagelab.export_figures(study, tmp_path / "new/folder")
    page = open_offline(browser, gups_study[0] / "report.html")
    assert len(files) == 2 * page.locator("svg.marks").count() == 8
    for svg, pdf in zip(files[::2], files[1::2], strict=True):
        words = "".join(ElementTree.parse(svg).getroot().itertext())
        assert words == page.locator(f"#{svg.stem} svg").text_content()
        assert pdf.read_bytes().startswith(b"%PDF-")
    with pytest.raises(pagelab.PagelabError, match="cannot write"):
        pagelab.export_figures(study, files[0])


def test_the_report_and_its_figures_share_one_drawing(gups_study, tmp_path, monkeypatch):
    made = []

    def draw(chart):
        made.append(f'<svg xmlns="http://www.w3.org/2000/svg" width="{len(made) + 1}" height="9"/>')
        return made[-1]

    monkeypatch.setattr("pagelab.report.page.to_svg", draw)
    monkeypatch.setattr(study_summary, "_add_models", lambda *_: None)
    study = shutil.copytree(gups_study[0], tmp_path / "study")
    pagelab_here("report", study, "--figures", tmp_path / "figures")
    assert sorted(it.read_text() for it in tmp_path.glob("figures/*.svg")) == made != []
    assert all(svg in (study / "report.html").read_text() for svg in made)


def test_the_summary_and_the_model_both_leave_out_a_run_that_stalled(gups_study, tmp_path):
    study = shutil.copytree(gups_study[0], tmp_path / "study")
    runs = [json.loads(line) for line in (study / "journal.jsonl").read_text().splitlines()]
    stalled = next(it for it in reversed(runs) if it["layout"] == "all-4k" and not it["sliced"])
    stalled |= {name: 50 * stalled[name] for name in ("runtime", "user_time", "system_time")}
    (study / "journal.jsonl").write_text("".join(f"{json.dumps(it)}\n" for it in runs))
    summary = pagelab.build_report(study)
    on_4k = summary.layouts["all-4k"]
    assert on_4k.slowest < stalled["runtime"] / 5
    assert on_4k.runtime == pytest.approx(summary.fit.points["all-4k"]["runtime"], abs=1e-5)


def test_a_chart_may_have_any_number_of_rows():
    chart = alt.Chart(pd.DataFrame({"x": range(6000)})).mark_line().encode(x="x:Q")
    assert to_svg(chart).startswith("<svg")


@pytest.mark.usefixtures("thp")
def test_a_command_line_stays_text(browser, tmp_path):
    argument = "</title><b id=injected>\udcff"
    study_here("-o", tmp_path, "--quick", "--repeats", 1, "--", "true", argument)
    page = open_offline(browser, tmp_path / "report.html")
    assert page.locator("#injected").count() == 0
    assert '''<b id=injected>'"$(printf '\\377')"''' in page.locator(".subject").inner_text()


def test_a_limit_on_addresses_costs_the_charts_and_not_the_report(tmp_path):
    study = shutil.copytree(STORED / "0.2.0/server", tmp_path / "study")
    limited = ["sh", "-c", 'ulimit -v 8000000; exec "$@"', "sh"]
    assert "no charts" in support.pagelab("report", study, prefix=limited).stderr
    assert "No chart: drawing needs a ulimit -v" in (study / "report.html").read_text()


def test_a_campaigns_chart_keeps_the_order_of_any_number_of_programs():
    (one,) = pagelab.Campaign.load(STORED / "0.2.0/campaign/summary.json").programs
    names = [f"p{number}" for number in range(2000, 0, -1)]
    svg = to_svg(_speedups([one.model_copy(update={"name": it}) for it in names]))
    assert re.findall(r">(p\d+)</text>", svg) == names
