"""scripts/install-packages on stand-ins for other distributions."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts/install-packages"
PYTHON_WITHOUT_VENV = 'case "$2" in *ensurepip*) exit 1;; *) echo 3.11;; esac'


def install(folder, group, **programs):
    """Runs with only the shell's tools and these `programs`, given as scripts, in PATH."""
    for name in ("sh", "env", "grep", "sed", "tr", "dirname", "readlink"):
        (folder / name).symlink_to(shutil.which(name))
    for name, script in ({"id": "echo 0", "uname": "echo 5.15.0-9-generic"} | programs).items():
        (folder / name.replace("_", "-")).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name.replace("_", "-")).chmod(0o755)
    environment = {"PATH": str(folder)}
    return subprocess.run(
        [SCRIPT, group], env=environment, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize(
    ("group", "offered", "lacked"),
    [
        ("build", ["python3.11-venv"], ["python3-venv"]),
        ("test", ["linux-tools-5.15.0-9-generic", "chromium-browser"], ["linux-perf", "chromium"]),
    ],
)
def test_ubuntu_gets_its_own_packages(tmp_path, group, offered, lacked):
    policy = (
        f'case $2 in {"|".join(offered)}) printf "$2:\\n Installed: no\\n Candidate: 1\\n";; esac'
    )
    # It fails at the installation, so that the script goes on to no service of this machine.
    apt = 'echo "$@"; test "$1" = update'
    done = install(
        tmp_path, group, apt_get=apt, apt_cache=policy, python3=PYTHON_WITHOUT_VENV, perf="exit 2"
    )
    installed = done.stdout.splitlines()[-1].split()
    assert set(installed) & {*offered, *lacked} == set(offered)


def test_a_valgrind_without_tool_headers_is_missing_and_the_remedy_names_them(tmp_path):
    done = install(tmp_path, "build", valgrind="", cc="", pkg_config="", python3="echo 3.12")
    assert done.returncode == 1
    assert "again: valgrind\n" in done.stderr
    assert "valgrind-tools-devel" in done.stderr
    assert "conda-forge" in done.stderr
