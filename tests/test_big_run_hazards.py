"""`big run`: what uses paged memory behind the pager's back, and figures that could mislead."""

import os
import re
import resource
import select
import subprocess
import sys
from functools import partial

import pytest

import pagelab as library
from paged_cases import require_success, run_case
from pagelab import PagelabError
from pagelab.big.paging import PagerSettings, paged
from pagelab.cli.big_progress import say_summary
from support import MIB, pagelab

pytestmark = pytest.mark.usefixtures("paging")


@pytest.fixture(scope="module")
def hazards(c_program):
    return c_program("paged_hazards")


@pytest.fixture
def run(hazards, capfd):
    return partial(run_case, hazards, capfd)


def _is_closed_soon(pipe):
    """It is, once every process that had the other end has ended."""
    return select.select([pipe], [], [], 30)[0] and pipe.read1() == b""


def test_a_failed_fixed_mapping_neither_loses_nor_revives_data(run):
    run("failed_replacement")


@pytest.mark.parametrize("case", ["robust_mutex", "own_stack_ends"])
def test_the_kernels_writes_at_a_threads_end_arrive(run, case, monkeypatch):
    # Or the kernel brings a thread's record back whenever it schedules that thread.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.pthread.rseq=0")
    assert run(case).pager.peak_resident <= 4 * MIB


def test_more_threads_than_blocks_all_make_progress(run):
    assert run("crowd").pager.peak_resident <= 4 * MIB


def test_a_stopped_process_whose_main_thread_has_ended_holds_nobody_up(run):
    run("stopped_without_main_thread")


def test_the_clock_does_not_go_back_across_exec(run):
    run("clock_across_exec", drift="1s")


def test_message_queues_wait_until_their_deadlines(run):
    run("message_deadlines")


def test_the_agent_gives_up_root_with_the_program(run):
    if os.geteuid():
        pytest.skip("changing user needs root")
    run("every_thread_gives_up_root")


def test_a_vfork_child_keeps_the_memory_of_a_parent_that_has_ended(hazards):
    with paged([hazards, "orphan"], PagerSettings.of("4M"), stdout=subprocess.PIPE) as program:
        assert program.process.stdout.read() == b"intact\n"


def test_such_a_child_ends_with_the_run(hazards):
    reader, writer = os.pipe()
    with paged([hazards, "orphan", "1"], PagerSettings.of("4M"), stdout=writer) as program:
        os.close(writer)
        assert program.process.wait(30) == 0
    with os.fdopen(reader, "rb") as pipe:
        assert _is_closed_soon(pipe)


@pytest.mark.parametrize("survivor", ["stopped", "first of a namespace"])
def test_a_killed_pager_leaves_no_process_that_cannot_kill_itself(survivor):
    # The line comes only once the child has stopped.
    stopped = "sh -c 'kill -STOP $$' & until grep -q ') T' /proc/$!/stat; do :; done; echo; wait"
    command = ["sh", "-c", stopped]
    if survivor != "stopped":
        require_success(["unshare", "-pf", "true"], "a PID namespace")
        command = ["unshare", "-pf", "sh", "-c", "echo; read line"]

    def kill_the_pager():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with paged(command, PagerSettings.of("4M"), **pipes) as program:
            program.process.stdout.readline()
            program.pager.process.kill()
            has_ended.append(_is_closed_soon(program.process.stdout))

    has_ended = []
    with pytest.raises(PagelabError, match="the pager died"):
        kill_the_pager()
    assert has_ended == [True]


def test_a_call_that_fails_because_of_the_pager_is_explained():
    script = "import ctypes; [ctypes.CDLL(None).unshare(it) for it in (0x20000000, 0x10000000)]"
    require_success(["unshare", "-pfU", "true"], "a namespace")
    [caveat] = library.big_run([sys.executable, "-c", script], cap="16M").caveats
    assert "after `unshare --pid`" in caveat


def test_a_sandbox_that_leaves_out_the_agent_is_named(c_program, monkeypatch):
    monkeypatch.setenv("COMMAND", "true")
    [caveat] = library.big_run([c_program("paged_loans"), "beside_a_listener"], cap="4M").caveats
    assert "seccomp sandbox" in caveat


@pytest.mark.parametrize(("mebibytes", "limit"), [(0, "4096"), (12, "1")])
def test_only_a_process_with_evicted_pages_dumps_no_core(mebibytes, limit):
    if resource.getrlimit(resource.RLIMIT_CORE)[1] == 0:
        pytest.skip("core dumps are forbidden here")
    script = f"data=$(head -c {mebibytes}M /dev/zero | tr '\\0' x); grep core /proc/$$/limits"
    prefix = ["prlimit", "--core=4096:"]
    done = pagelab("big", "run", "--cap", "8M", "sh", "-c", script, prefix=prefix)
    assert done.stdout.split()[4] == limit


def test_the_summary_of_sparse_noise_says_that_it_did_not_compress(run, capfd):
    """4 MiB of noise lie in 64 MiB of blocks."""
    pager = run("sparse_noise").pager
    assert 3.5 * MIB < pager.peak_nonzero < 4.2 * MIB
    say_summary(pager)
    summary = capfd.readouterr().err
    assert "a touch counts as 64 KiB or more" in summary
    assert re.search(r"never written; up to [34]\.\d MiB of others compressed 1\.0\d×", summary)


def test_the_ratio_of_nonzero_pages_is_that_of_the_pages_counted(run):
    pager = run("zeros_then_noise").pager
    assert pager.zero_share > 0.8
    assert pager.peak_nonzero > 11 * MIB
    assert pager.nonzero_compression_ratio == pytest.approx(1, abs=0.02)


def test_children_do_not_raise_the_compression_ratio(run):
    for children in 0, 5:
        pager = run("shared_by_children", children).pager
        assert pager.peak_processes == 1 + children
        assert pager.compression_ratio == pytest.approx(40 / 8, rel=0.15)
