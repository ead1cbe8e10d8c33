"""What the command line offers beside its commands."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from support import BIN, pagelab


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
