"""Every command in the README is run here, or by a make target."""

import re
import shlex
import shutil
import subprocess
import sys
from fnmatch import fnmatchcase

import pytest

from manual_pages import README, ROOT, block_lines, code_spans
from support import pagelab_here

ACTIVATE = ". .venv/bin/activate"
MAKEFILE = (ROOT / "Makefile").read_text()
#: What is added to the README's lines, so that each takes a second or two.
SHORTCUTS = {
    "pagelab doctor": "--seconds 1",
    "pagelab study": "--layouts 2 --repeats 1 --no-warm-memory",
    "pagelab advise": "--repeats 2",
    "pagelab stat": "--repeats 1 --functions 0",
}
#: A pattern in what each line prints. A line that the README gains needs one, or its test fails.
SHOWS = {
    "pagelab doctor": r"ok +valgrind",
    "pagelab study": r"Report: sort-study/report.html",
    "pagelab advise": r"Report: sort-study/advice/advice.html",
    "pagelab run": r"(?s)\n9998\n9999\n.*touched was on huge pages",
    "pagelab stat": r"walks",
    "pagelab sim": r"\ntps +\d",
    "pagelab --install-completion": r"completion installed",
}


def commands():
    """All lines of its blocks, and whatever in its text is a program with arguments."""
    programs = {"make", "pip", "pagelab"}
    spans = (span.partition(" ") for span in code_spans(README))
    inline = [
        f"{first} {rest}"
        for first, _, rest in spans
        if rest and (first in programs or "/" in first or shutil.which(first))
    ]
    return [*block_lines(README), *inline]


def starting(word):
    return [command for command in commands() if command.split()[0] == word]


def entry(table, line):
    return next((value for command, value in table.items() if command in line), "")


def with_shortcut(line):
    ours, dashes, program = line.partition(" -- ")
    return f"{ours} {entry(SHORTCUTS, line)}{dashes}{program}"


LINES_TO_RUN = [
    it for it in commands() if it not in [*starting("make"), *starting("pip"), ACTIVATE]
]


def test_its_make_targets_exist():
    targets = re.findall(r"^([a-z-]+):(?!=)", MAKEFILE, re.MULTILINE)
    assert "make demo" in commands()
    assert set(starting("make")) <= {f"make {target}" for target in targets}


def test_its_pip_lines_are_those_of_make_check_install():
    (arguments,) = re.findall(r"^\t.*scripts/check-install (.*)", MAKEFILE, re.MULTILINE)
    assert re.search(r'pip" install .*"\$source"', (ROOT / "scripts/check-install").read_text())
    for line, source in zip(starting("pip"), shlex.split(arguments), strict=True):
        assert fnmatchcase(f"pip install {source}", line.replace("URL", "*"))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Stands for the checkout and the user's home; `big.txt` is tiny."""
    folder = tmp_path_factory.mktemp("readme")
    (folder / ".venv").symlink_to(sys.prefix)
    (folder / "big.txt").write_text("".join(f"{it}\n" for it in reversed(range(10_000))))
    return folder


def in_a_shell(line, home):
    # The doctor renews what is known of the machine, which other tests must not see.
    cache = "unset XDG_CACHE_HOME" if "doctor" in line else ""
    # The last line keeps bash alive, for the completion to find out which shell this is.
    script = f"set -eo pipefail; HOME=$PWD PATH=/usr/bin:/bin; {cache}\n{ACTIVATE}\n{line}\nexit"
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.usefixtures("thp")
def test_its_other_lines_run_in_their_order(home, capfd):
    assert ACTIVATE in commands()
    for line in LINES_TO_RUN:
        assert entry(SHOWS, line), f"add to SHOWS what `{line}` prints"
    for line in map(with_shortcut, LINES_TO_RUN):
        # A new process would spend seconds on loading what fits and draws.
        if line.startswith(("pagelab study", "pagelab advise")):
            pagelab_here(*shlex.split(line)[1:], cwd=home)
            printed = capfd.readouterr().out
        else:
            printed = in_a_shell(line, home)
        assert re.search(entry(SHOWS, line), printed), line
    assert (home / "sort-study/model.json").exists()
