"""`big run`: reads and writes on a file system that fills the program's pages itself."""

import os
import shlex
import subprocess
from functools import partial

import pytest

from paged_cases import run_case
from support import PAGELAB, output_of

pytestmark = pytest.mark.usefixtures("paging")
FUNCTIONS = ["read", "pread", "readv", "preadv2", "syscall", "fread"]


@pytest.fixture
def transfers(c_program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program = c_program("paged_transfers")
    if subprocess.run([program, "mounts"], capture_output=True, check=False).returncode:
        pytest.skip("mounting a FUSE file system is not permitted here")
    return program


@pytest.fixture
def run(transfers, capfd):
    return partial(run_case, transfers, capfd, cap="16M")


@pytest.mark.parametrize("function", FUNCTIONS)
def test_what_arrives_during_an_eviction_is_not_lost(run, function):
    assert run("reads", FUNCTIONS.index(function), move=False).caveats == []


def test_long_transfers_go_in_pieces_and_end_as_the_kernels_do(run, transfers):
    assert output_of([transfers, "long_transfers"]) == "intact\n"
    run("long_transfers")


def test_an_append_of_any_length_stays_whole(run):
    run("append", 66 << 20)


@pytest.mark.parametrize("is_bare", [0, 1])
def test_what_leaves_during_an_eviction_is_not_overwritten(run, is_bare):
    run("writes", is_bare)


@pytest.mark.parametrize(("case", "cause"), [("bare_read", "bypassed libc"), ("queue", "io_uring")])
def test_what_cannot_be_given_another_buffer_is_refused(run, case, cause):
    [caveat] = run(case, 4096).caveats
    assert cause in caveat
    assert "FUSE" in caveat


def test_beside_such_a_mount_a_bare_read_of_any_length_is_looked_at(transfers):
    command = [PAGELAB, "big", "run", "--cap", "4M", transfers, "bare_read_of_earlier_mount", "99"]
    environment = os.environ | {"COMMAND": f"{shlex.join(command)} 2>&1"}
    output = output_of([transfers, "beside_a_mount"], env=environment)
    assert output.count("intact\n") == 2
    assert "bypassed libc" in output
