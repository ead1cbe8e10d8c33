"""`big run`: reads and writes on a file system that fills the program's pages itself."""

import subprocess
from functools import partial
from pathlib import Path

import pytest

from paged_cases import run_case
from pagelab.host.userfaultfd import can_move
from support import output_of, pagelab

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


@pytest.mark.parametrize(
    ("case", "length", "cause"),
    [("bare_read", 4096, "bypassed libc"), ("bare_read", 99, "bypassed"), ("queue", 0, "io_uring")],
)
def test_what_cannot_be_given_another_buffer_is_refused(run, case, length, cause):
    [caveat] = run(case, length).caveats
    assert cause in caveat
    assert "FUSE" in caveat


def test_a_mount_that_comes_after_a_queue_stops_the_run(transfers):
    if not can_move() or " - fuse" in Path("/proc/self/mountinfo").read_text():
        pytest.skip("without UFFDIO_MOVE, or beside a FUSE mount, no queue is allowed")
    done = pagelab("big", "run", "--cap", "4M", transfers, "mount_beside_a_queue", status=2)
    assert "file system was mounted" in done.stderr
