"""One table, laid out by the terminal and by the page."""

import subprocess
import sys

from jinja2 import Environment, PackageLoader

from pagelab.report.table import Table

TABLE = Table(
    ["name", "count", "why"],
    [["a,b", "1,000", "<slow>"], ["c", "7", "ok"]],
    "Runs:",
    tags=[["measured", "hybrid"], []],
    bold_rows=[1],
    text_columns=[2],
)


def test_the_terminal_aligns_numbers_right_and_words_left():
    assert str(TABLE).splitlines() == [
        "Runs:",
        "name  count  why",
        "a,b   1,000  <slow>  measured, hybrid",
        "c         7  ok",
    ]


def test_the_page_shows_the_same_cells():
    templates = Environment(loader=PackageLoader("pagelab", "."), autoescape=True)
    html = templates.get_template("report/page.html").module.table(TABLE, "runs", long_names=True)
    assert '<td>a,<wbr>b</td><td>1,000</td><td class="text">&lt;slow&gt;</td><td><span' in html
    assert '<tr class="default"><td>c</td><td>7</td><td class="text">ok</td><td></td></tr>' in html


def test_a_command_can_print_one_without_loading_the_charts():
    check = "import sys, pagelab.report.model_errors; assert 'altair' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
