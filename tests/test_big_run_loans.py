"""`big run`: pages that a pipe, a socket or a device holds while the pager wants them."""

import os
import shlex
import socket
import subprocess
from functools import partial
from mmap import PROT_EXEC, PROT_READ, PROT_WRITE

import pytest

from paged_cases import require_success, run_case
from pagelab.big.paging import PagerSettings, paged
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


@pytest.fixture
def open_direct(tmp_path, monkeypatch):
    """Opens ./direct afresh."""
    monkeypatch.chdir(tmp_path)
    opened = []

    def open_direct():
        opened.append(os.open("direct", os.O_CREAT | os.O_RDWR | os.O_DIRECT))
        return opened[-1]

    try:
        open_direct()
    except OSError:
        pytest.skip("this disk has no direct I/O")
    yield open_direct
    for file in opened:
        os.close(file)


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


@pytest.mark.usefixtures("moving", "open_direct")
def test_direct_reads_may_wait_for_the_pager_while_they_hold_pages(run):
    run("direct_reads", cap=FRAMES)


def test_without_move_no_file_stays_direct(loans, open_direct):
    inherited, (ours, theirs) = open_direct(), socket.socketpair()
    with ours, theirs:
        for _ in range(4):
            socket.send_fds(ours, [b"x"], [open_direct(), open_direct()])
        command = [loans, "direct_files", str(inherited)]
        settings = PagerSettings.of("4M", move=False)
        with paged(command, settings, stdin=theirs, pass_fds=[inherited]) as program:
            assert program.process.wait(30) == 0


def test_nor_does_one_taken_from_another_process(loans, open_direct):
    if os.geteuid():
        pytest.skip("taking a parent's file may need root")
    command = [loans, "fetched_file", str(open_direct())]
    with paged(command, PagerSettings.of("4M", move=False)) as program:
        assert program.process.wait(30) == 0


@pytest.mark.usefixtures("open_direct")
@pytest.mark.parametrize(
    ("call", "words"),
    list(enumerate(["io_uring", "O_DIRECT", "O_DIRECT", "process_vm_writev", "ioctl"])),
)
def test_without_move_calls_that_pin_are_refused_with_the_cause(run, call, words):
    [caveat] = run("attempt", call, move=False).caveats
    assert words in caveat
    assert "without --no-move" in caveat


@pytest.mark.usefixtures("open_direct")
@pytest.mark.parametrize(
    ("flags", "case"), [([], "lent_to_a_pipe"), (["--no-move"], "attempt")], ids=["move", "copy"]
)
def test_a_pager_that_cannot_hear_of_such_calls_is_safe_and_says_so(loans, flags, case):
    command = [PAGELAB, "big", "run", "--cap", FRAMES, *flags, loans, case]
    environment = os.environ | {"COMMAND": f"{shlex.join(command)} 2>&1"}
    output = output_of([loans, "beside_a_listener"], env=environment, stdin=subprocess.DEVNULL)
    assert output.count("intact\n") == 2
    assert "seccomp listener" in output


def test_the_filter_needs_no_privilege(loans):
    prefix = ["setpriv", "--bounding-set=-sys_admin"] if os.geteuid() == 0 else []
    done = pagelab("big", "run", "-q", "--cap", FRAMES, loans, "lent_to_a_pipe", prefix=prefix)
    assert (done.stdout, done.stderr) == ("intact\n", "")
