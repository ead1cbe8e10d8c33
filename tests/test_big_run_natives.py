"""`big run`: what works natively works under the pager."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import pagelab
from paged_cases import require_success, run_case
from pagelab.big.paging import PagerSettings, paged
from pagelab.host.userfaultfd import can_move
from pagelab.run.plan import native_part
from support import MIB
from support import pagelab as run_pagelab

pytestmark = pytest.mark.usefixtures("paging")
NAMESPACES = {"U": 0x1000_0000, "n": 0x4000_0000, "p": 0x2000_0000}
LOCKS = ["unlocked", "future", "mapping", "current", "in a child", "behind libc's back"]
HAS_SWAP = len(Path("/proc/swaps").read_text().splitlines()) > 1


@pytest.fixture
def run(c_program, capfd):
    return partial(run_case, c_program("paged_natives"), capfd)


@pytest.fixture
def root():
    if os.geteuid():
        pytest.skip("this needs root")


@pytest.mark.parametrize(
    "case",
    [
        "count_threads",
        "exec_with_many_variables",
        "futex_on_an_evicted_page",
        "own_userfaultfd",
        "small_lock",
        "time_of_day",
    ],
)
def test_it_works_without_a_warning(run, case):
    assert run(case).caveats == []


def test_an_idle_process_gives_its_share_of_the_cap_to_a_busy_one(run):
    assert run("idle_process", cap="16M").pager.faults < 800  # Of 4,000 touches.


def test_the_pager_does_not_look_at_every_process_whenever_one_starts(c_program):
    command = [c_program("paged_natives"), "idle_children", "200"]
    with paged(command, PagerSettings.of("64M"), stdout=subprocess.DEVNULL) as program:
        assert program.process.wait() == 0
        counts = Path(f"/proc/{program.pager.process.pid}/io").read_text().split()
    assert program.statistics().peak_processes == 201
    assert int(counts[counts.index("syscr:") + 1]) < 200 * 200


def test_many_processes_fit_in_little_address_space_and_few_descriptors(c_program):
    limits = ["prlimit", f"--as={1 << 30}", "--nofile=1024"]
    command = [c_program("paged_natives"), "idle_children", 200]
    assert run_pagelab("big", "run", "--cap", "16M", *command, prefix=limits).stdout == "intact\n"


def test_a_frame_that_a_fork_has_shared_can_be_evicted(run):
    run("frame_after_a_fork", cap="16M")


@pytest.mark.parametrize("pages", [1, 6], ids=["whole blocks", "shifted"])
def test_pages_that_cannot_be_evicted_can_be_remapped(run, pages):
    run("remap_around_locks", pages)


@pytest.mark.parametrize("way", LOCKS)
def test_locked_pages_never_reach_the_spill_file(run, way):
    result = run("large_lock", LOCKS.index(way))
    if HAS_SWAP:
        assert "swap" in result.caveats[0]
    elif way == "unlocked":
        assert result.pager.peak_spilled > 7 * MIB
    else:
        assert result.pager.peak_spilled == 0
        assert result.pager.peak_stored > 7 * MIB


@pytest.mark.parametrize("kinds", ["U", "n", "Unp"])
def test_a_program_may_enter_new_namespaces(run, kinds):
    require_success(["unshare", f"-{kinds}f", "true"], "this namespace")
    if not os.access("/dev/userfaultfd", os.W_OK):
        pytest.skip("an exec in a user namespace needs /dev/userfaultfd")
    assert run("new_namespaces", sum(NAMESPACES[kind] for kind in kinds)).caveats == []


@pytest.mark.parametrize(
    "case", ["joined_namespace", "last_thread_without_proc", "unmount_old_directory"]
)
def test_the_agent_is_not_in_the_way_of_mounts(run, case):
    require_success(["nsenter", "--mount=/proc/self/ns/mnt", "true"], "joining a namespace")
    run(case)


def test_a_time_namespace_leaves_the_others_clocks_alone(capfd):
    shifted = ["unshare", "-Tf", "--monotonic=100000"]
    require_success([*shifted, "true"], "a time namespace")
    show = "import time; print(time.monotonic(), flush=True)"
    inner = [*shifted, sys.executable, "-c", show]
    script = f"{show}; import subprocess; subprocess.run({inner}); {show}"
    pagelab.big_run([sys.executable, "-c", script], cap="32M")
    before, inside, after = map(float, capfd.readouterr().out.split())
    assert (round(inside - before, -3), round(after - before, -3)) == (100000, 0)


def test_signals_do_not_interrupt_what_the_kernel_would_not(run):
    if not can_move():
        pytest.skip("this kernel lacks UFFDIO_MOVE")
    run("ioctl_amid_signals")


@pytest.mark.usefixtures("root")
def test_a_program_that_gives_up_root_at_once_may_fork(run):
    run("fork_as_another_user")


@pytest.mark.usefixtures("root")
def test_and_may_exec(run):
    reads = ["setpriv", "--reuid=65534", "test", "-r", native_part("_pager_preload")]
    require_success(reads, "reading the installation as another user")
    require_success(["test", "-c", "/dev/userfaultfd"], "/dev/userfaultfd")
    assert run("exec_as_another_user").caveats == []


@pytest.mark.parametrize("sanitizer", ["address", "thread", "thread -static-libtsan"])
def test_a_sanitized_program_runs(c_program, capfd, sanitizer):
    program = c_program("paged_natives", *f"-fsanitize={sanitizer}".split())
    if subprocess.run([program, "count_threads"], capture_output=True, check=False).returncode:
        pytest.skip("this kernel spreads mappings more widely than the sanitizer allows")
    assert pagelab.big_run([program, "no such case"], cap="4M").exit_status == 2
    assert capfd.readouterr().err == ""
