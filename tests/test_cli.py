"""What the command line offers beside its commands."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from support import BIN, pagelab, pagelab_here


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert pagelab("--version").stdout == f"pagelab {project['version']}\n"


@pytest.mark.parametrize(
    ("line", "completions"), [("pagelab st", {"study", "stat"}), ("pagelab sim --swe", {"--sweep"})]
)
def test_bash_completes_commands_and_options(line, completions):
    script = f"""
        eval "$(pagelab --show-completion)"
        COMP_WORDS=({line}) COMP_CWORD={line.count(" ")}
        _pagelab_completion pagelab
        echo "${{COMPREPLY[@]}}"
    """
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    said = subprocess.check_output(["bash", "-c", script], env=environment, text=True)
    assert set(said.split()) == completions


@pytest.mark.parametrize(
    "line",
    [
        "report . --json journal.jsonl",
        "study -o . --json study.json true",
        "advise . --json summary.json",
        "fit . -o runs.csv",
        "fit . --json summary.json",
        "predict . rows.csv --json model.json",
        "sim --study . --report report.html",
    ],
)
def test_no_output_replaces_a_file_of_the_study_that_is_read(tmp_path, line):
    assert "one of the study's own files" in pagelab_here(*line.split(), cwd=tmp_path, status=2)


@pytest.mark.parametrize("command", ["run", "mosalloc -d -bps 1GB"])
def test_json_has_standard_output_to_itself(capfd, command):
    pagelab_here(*command.split(), "--json=-", "echo", "printed")
    printed = capfd.readouterr()
    assert json.loads(printed.out)["exit_status"] == 0
    assert printed.err == "printed\n"
