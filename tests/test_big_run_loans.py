"""`big run`: pages that a pipe, a socket or a device holds while the pager wants them."""

import os
import shlex
import subprocess
from functools import partial
from mmap import PROT_EXEC, PROT_READ, PROT_WRITE

import pytest

from paged_cases import require_success, run_case
from pagelab import big_run
from pagelab.host.userfaultfd import can_move
from support import MIB, PAGELAB, output_of, pagelab

pytestmark = pytest.mark.usefixtures("paging")
#: The smallest cap with huge frames.
FRAMES = "16M"
BOTH_MAPPINGS = pytest.mark.parametrize("is_split", [0, 1], ids=["whole", "split"])
WITH_A_KEY = 8


@pytest.fixture(scope="module")
def loans(c_program):
    return c_program("paged_loans")


@pytest.fixture
def run(loans, capfd):
    return partial(run_case, loans, capfd)


@pytest.fixture
def moving():
    if not can_move():
        pytest.skip("this kernel lacks UFFDIO_MOVE")


@pytest.fixture(scope="module")
def io_uring(loans):
    require_success([loans, "lent_to_a_ring"], "io_uring with zero-copy sends")
    if any("FUSE" in it for it in big_run([loans, "lent_to_a_ring"], cap=FRAMES).caveats):
        pytest.skip("this machine has a FUSE or network mount, beside which io_uring is refused")


@pytest.fixture
def direct_file(tmp_path, monkeypatch):
    """Makes ./direct."""
    monkeypatch.chdir(tmp_path)
    try:
        os.close(os.open("direct", os.O_CREAT | os.O_RDWR | os.O_DIRECT))
    except OSError:
        pytest.skip("this disk has no direct I/O")


@BOTH_MAPPINGS
@pytest.mark.parametrize("holder", ["pipe", "socket"])
def test_a_page_that_the_kernel_reads_later_keeps_its_data(run, holder, is_split):
    run(f"lent_to_a_{holder}", is_split, cap=FRAMES)


@pytest.mark.usefixtures("moving", "io_uring")
def test_so_does_one_that_a_ring_sends(run):
    run("lent_to_a_ring", cap=FRAMES)


@pytest.mark.usefixtures("moving", "io_uring")
@pytest.mark.parametrize(
    ("protection", "is_split"),
    [
        (PROT_READ | PROT_WRITE, 1),
        (PROT_READ | PROT_WRITE | PROT_EXEC, 0),
        (PROT_READ | PROT_EXEC, 1),
        (0, 0),
        (WITH_A_KEY, 0),
    ],
)
def test_a_pinned_page_stays_and_its_neighbours_go(run, protection, is_split):
    result = run("pinned", 2 * protection + is_split, cap=FRAMES)
    assert result.pager.peak_resident <= 16 * MIB


@pytest.mark.usefixtures("moving", "io_uring")
@pytest.mark.parametrize("protection", [PROT_READ | PROT_WRITE, PROT_READ])
def test_its_neighbours_do_not_get_stuck_behind_it(run, protection):
    run("pinned_without_frames", 2 * protection, cap=FRAMES)


@pytest.mark.usefixtures("moving", "io_uring")
def test_its_protection_may_change_meanwhile(run):
    run("pinned_and_reprotected")


@pytest.mark.usefixtures("moving", "direct_file")
def test_bare_direct_reads_may_wait_for_the_pager_while_they_hold_pages(run):
    run("direct_reads", 1, cap=FRAMES)


@pytest.mark.usefixtures("direct_file")
def test_without_move_a_file_stays_direct_and_reads_correctly(run):
    assert run("direct_reads", move=False).caveats == []


@pytest.mark.parametrize("microseconds", [0, 20_000], ids=["before", "during"])
def test_a_thread_that_reads_can_be_cancelled(run, microseconds):
    run("cancelled_read", microseconds)


@pytest.mark.usefixtures("io_uring")
def test_without_move_a_ring_from_outside_the_run_is_refused(loans):
    command = [PAGELAB, "big", "run", "--cap", "4M", "--no-move", loans, "foreign_ring"]
    environment = os.environ | {"COMMAND": f"{shlex.join(command)} 2>&1"}
    assert "was refused io_uring" in output_of([loans, "with_a_ring"], env=environment)


def test_without_move_a_writer_outside_the_run_stops_it(loans):
    if os.geteuid():
        pytest.skip("writing to another process may need root")
    command = [PAGELAB, "big", "run", "--cap", "4M", "--no-move", loans, "await_a_writer"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as run:
        output_of([loans, "write_to_another"], env={"TARGET": run.stdout.readline()})
        assert "outside the run wrote" in run.communicate()[1]
    assert run.returncode == 2


@pytest.mark.usefixtures("direct_file")
@pytest.mark.parametrize(
    ("call", "words"),
    list(enumerate(["io_uring", "O_DIRECT", "asynchronous", "process_vm_writev", "device"])),
)
def test_without_move_calls_that_pin_are_refused_with_the_cause(run, call, words):
    [caveat] = run("attempt", call, move=False).caveats
    assert words in caveat
    assert "without --no-move" in caveat or "FUSE" in caveat


@pytest.mark.usefixtures("moving")
@pytest.mark.parametrize(("flags", "runs"), [([], 1), (["--no-move"], 0)], ids=["move", "copy"])
def test_a_pager_that_cannot_hear_of_such_calls_starts_only_if_it_is_safe(loans, flags, runs):
    command = [PAGELAB, "big", "run", "--cap", FRAMES, *flags, loans, "lent_to_a_pipe"]
    environment = os.environ | {"COMMAND": f"{shlex.join(command)} 2>&1; true"}
    output = output_of([loans, "beside_a_listener"], env=environment, stdin=subprocess.DEVNULL)
    assert output.count("intact\n") == 1 + runs
    assert "seccomp listener" in output


def test_the_filter_needs_no_privilege(loans):
    prefix = ["setpriv", "--bounding-set=-sys_admin"] if os.geteuid() == 0 else []
    done = pagelab("big", "run", "-q", "--cap", FRAMES, loans, "lent_to_a_pipe", prefix=prefix)
    assert (done.stdout, done.stderr) == ("intact\n", "")
