"""Reserving hugetlb pages and giving them back, forks, and what hugetlb cannot do."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from pagelab.host import hugepages, limits, numa, reservation
from pagelab.host.isolation import Pinning
from pagelab.run.backing import hugetlb_shortfall
from pagelab.timing.subject import Subject
from support import GIB, MIB, PAGELAB, error_of, hugetlb_pages, pagelab, pagelab_json, python
from turns import alone

POOL = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")
ON_HUGETLB = ["--backing=hugetlb", "--huge=all"]


def settings():
    return [int((POOL / name).read_text()) for name in ("nr_hugepages", "nr_overcommit_hugepages")]


@pytest.fixture
def before():
    """The pool's settings, with three pages free. They must be the same after the test."""
    with hugetlb_pages(2 * MIB, 3):
        found = settings()
        yield found
        assert settings() == found


def waiting_run(*options):
    command = [PAGELAB, "run", "--reserve", *options, "--", "sh", "-c", "echo; read line"]
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    process.stdout.readline()
    return process


def test_only_the_lacking_pages_are_reserved(before):
    done = pagelab("run", "--reserve", "--huge=mmap:0-20M", "--", "cat", POOL / "nr_hugepages")
    assert int(done.stdout) == before[0] + 7


@pytest.mark.usefixtures("before")
def test_a_window_without_an_end_gets_pages_as_it_grows(c_program):
    result, _ = pagelab_json("run", "--reserve", "--huge=all", c_program("own_smaps"), 8, 100)
    assert (result["huge_share"], result["windows"][1]["backing"]) == (1, "hugetlb")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_the_pool_is_put_back_after_a_signal(before, number):
    with waiting_run("--huge=mmap:0-20M", "--huge=brk") as process:
        assert settings() > before
        os.killpg(process.pid, number)
        assert process.wait(30) == -number


def test_the_next_start_puts_the_pool_back_after_a_kill(before):
    starts = [
        [PAGELAB, "run", "--", "true"],
        [PAGELAB, "mosalloc", "-d", "-bps", "1GB", "true"],
        [PAGELAB, "workload", "--help"],
        python("import logging, pagelab; logging.basicConfig(level='INFO'); pagelab.run(['true'])"),
    ]
    with alone():  # Another test's pagelab would be the next start.
        for command in starts:
            with waiting_run("--huge=mmap:0-20M", "--huge=brk") as process:
                os.killpg(process.pid, signal.SIGKILL)
            assert settings() > before
            done = subprocess.run(command, capture_output=True, text=True, check=True)
            assert "Put back" in done.stderr
            assert settings() == before


def test_overlapping_runs_each_get_and_return_their_own(before):
    with waiting_run("--huge=mmap:0-20M") as first, waiting_run("--huge=mmap:0-20M") as second:
        assert settings()[0] >= before[0] + 17
        first.communicate(b"\n")
        assert settings()[0] >= before[0] + 7
        second.communicate(b"\n")


def test_a_user_who_may_not_reserve_is_told_the_numbers_and_the_remedy(unprivileged):
    with hugetlb_pages(2 * MIB, 3):
        message = error_of("run", "--reserve", "--huge=mmap:0-20M", "true", **unprivileged[1])
    assert re.search(
        "needs 10 hugetlb pages of 2M and 3 are free; run as root.*nr_hugepages", message
    )


@pytest.fixture
def two_nodes(tmp_path, monkeypatch):
    """A stand-in for sysfs and /proc/self. Node 0 has our CPUs, and node 1 has 5 free pages."""
    files = {
        "node/has_memory": "0-1",
        "node/node0/cpulist": "0-4095",
        "node/node1/cpulist": "5000",
        "self/status": "Mems_allowed_list:\t0-1\n",
        "self/numa_maps": "400000 default file=/bin/sh\n",
        "self/cgroup": "0::/jobs/ours\n",
        "self/mountinfo": f"1 0 0:1 / {tmp_path}/cgroup rw - cgroup2 none rw\n",
    }
    for pool, free in {"pools": 5, "node/node0/hugepages": 0, "node/node1/hugepages": 5}.items():
        for name, count in {"nr": free, "free": free, "surplus": 0}.items():
            files[f"{pool}/hugepages-2048kB/{name}_hugepages"] = str(count)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(numa, "NODES", tmp_path / "node")
    monkeypatch.setattr(numa, "_SELF", tmp_path / "self")
    monkeypatch.setattr(limits, "_SELF", tmp_path / "self")
    monkeypatch.setattr(hugepages, "_HUGETLB", tmp_path / "pools")
    monkeypatch.setattr(reservation, "LEDGERS", tmp_path / "ledgers")
    return tmp_path


@pytest.mark.parametrize(
    ("policy", "pages"),
    [
        ("default", [12, 5]),
        ("bind:0", [12, 5]),
        ("bind:1", [0, 12]),
        ("prefer:1", [0, 12]),
        ("interleave:0-1", [4, 8]),
    ],
)
def test_pages_are_reserved_where_the_program_will_ask_for_them(two_nodes, policy, pages):
    def counts():
        pools = (hugepages.hugetlb_pool(2 * MIB, node) for node in (0, 1))
        return [int((pool / "nr_hugepages").read_text()) for pool in pools]

    (two_nodes / "self/numa_maps").write_text(f"400000 {policy} file=/bin/sh\n")
    with reservation.reserved({2 * MIB: reservation.Need(12, is_open_ended=False)}):
        assert counts() == pages
    assert counts() == [0, 5]


def test_a_study_seeks_pages_beside_the_cores_of_its_program(two_nodes):
    ours = sorted(os.sched_getaffinity(0))
    if len(ours) < 2:
        pytest.skip("needs two CPUs, to stand for two nodes")
    for node, cpu in enumerate(ours[:2]):
        (two_nodes / f"node/node{node}/cpulist").write_text(str(cpu))
    need = {2 * MIB: reservation.Need(4, is_open_ended=False)}
    subject = Subject.model_construct(pinning=Pinning(cpus=ours[:1]), backing="hugetlb")
    with subject.pages_for(need, reserve=True), subject._reserving(need[2 * MIB]):
        # The other node has enough free pages, which the program would not get first.
        assert (hugepages.hugetlb_pool(2 * MIB, 0) / "nr_hugepages").read_text() == "4"
        assert sorted(os.sched_getaffinity(0)) == ours


def test_a_process_sweeps_for_abandoned_ledgers_once(two_nodes):
    reservation.undo_abandoned_reservations.cache_clear()
    reservation.LEDGERS.mkdir()
    for is_first in (True, False):
        (ledger := reservation.LEDGERS / "hugetlb-left.jsonl").touch()
        with reservation.reserved({}):
            assert ledger.exists() != is_first


def test_a_shortfall_names_the_node_or_the_cgroup_in_the_way(two_nodes):
    need = reservation.Need(4, is_open_ended=False)
    assert hugetlb_shortfall(2 * MIB, need) is None
    (two_nodes / "cgroup/jobs").mkdir(parents=True)
    (two_nodes / "cgroup/jobs/hugetlb.2MB.max").write_text(str(8 * MIB))
    (two_nodes / "cgroup/jobs/hugetlb.2MB.current").write_text(str(2 * MIB))
    assert re.search("may take 3; raise .*jobs/hugetlb.2MB.max", hugetlb_shortfall(2 * MIB, need))
    (two_nodes / "self/numa_maps").write_text("400000 bind:0\n")
    assert re.search("0 are free.*echo 4 .*node0", hugetlb_shortfall(2 * MIB, need))


BOTH_WRITE_AFTER_A_FORK = """
    memory = mmap.mmap(-1, 40 << 20, flags=PRIVATE)
    memory[: 30 << 20] = b"p" * (30 << 20)
    ready, go = os.pipe()
    if child := os.fork():
        memory[::4096] = b"P" * 10240
        os.write(go, b".")
        print(os.waitpid(child, 0)[1], set(memory[::4096]))
    else:
        os.read(ready, 1)
        print(sorted(set(memory[::4096])), flush=True)
        memory[::4096] = b"c" * 10240
        os._exit(0)
"""


@pytest.mark.parametrize(("pages", "is_copied"), [(20, True), (25, True), (40, False)])
def test_a_fork_survives_with_any_number_of_spare_pages(pages, is_copied):
    options = ["--backing=hugetlb", "--huge=mmap:0-40M"]
    with hugetlb_pages(2 * MIB, pages):
        result, done = pagelab_json("run", *options, "--", *python(BOTH_WRITE_AFTER_A_FORK))
    assert done.stdout == "[0, 112]\n0 {80}\n"
    assert (result["copied_at_fork"] > 30 * MIB) == ("SIGBUS" in done.stderr) == is_copied


def test_a_fork_out_of_a_1g_page_survives():
    with hugetlb_pages(GIB, 1):
        done = pagelab("run", "--huge=mmap:0-1G:1G", "--", *python(BOTH_WRITE_AFTER_A_FORK))
    assert done.stdout == "[0, 112]\n0 {80}\n"


def test_the_arenas_of_threads_share_a_1g_page():
    program = python("""
        together = threading.Barrier(4)
        def work():
            call("malloc", 5000), together.wait()
        for thread in [threading.Thread(target=work) for _ in range(4)]:
            thread.start()
    """)
    with hugetlb_pages(GIB, 1):
        assert pagelab_json("run", "--huge=mmap:0-1G:1G", "--", *program)[0]["huge_share"] == 1


def test_opening_a_reservation_makes_no_guard_of_its_neighbour():
    """Threads of V8 and of glibc reserve side by side, and open in any order."""
    program = python("""
        for _ in range(64):
            starts = [call("mmap", 0, 256 << 10, 0, PRIVATE, -1, 0) for _ in range(3)]
            for start in reversed(starts):
                call("mprotect", start, 256 << 10, 3)
                ctypes.memset(start, 1, 256 << 10)
    """)
    with hugetlb_pages(2 * MIB, 50):
        result, _ = pagelab_json("run", *ON_HUGETLB, "--", *program)
    assert (result["huge_share"], result["left_hugetlb_bytes"]) == (1, 0)


def test_a_child_that_loses_the_race_for_spare_pages_is_explained():
    program = python("""
        memory = mmap.mmap(-1, 40 << 20, flags=PRIVATE)
        memory[::4096] = b"p" * 10240
        ready, go = os.pipe()
        if not os.fork():
            os.read(ready, 1)
            memory[::4096] = b"c" * 10240
            os._exit(0)
        spare = []
        while (start := call("mmap", 0, 2 << 20, 3, PRIVATE | 0x40000, -1, 0)) != -1:
            spare.append(start)
        os.write(go, b".")
        print(os.wait()[1] & 127)
    """)
    with hugetlb_pages(2 * MIB, 40):
        done = pagelab("run", "--backing=hugetlb", "--huge=mmap:0-40M", "--", *program)
    assert int(done.stdout) == signal.SIGBUS
    assert "if SIGBUS killed them, hugetlb had no spare page" in done.stderr


@pytest.mark.parametrize(("mib", "pages", "is_copied"), [(20, 24, True), (80, 84, False)])
def test_children_that_each_find_the_same_spare_pages_all_survive(mib, pages, is_copied):
    program = python(f"""
        memory = mmap.mmap(-1, {mib} << 20, flags=PRIVATE)
        memory[::4096] = b"p" * ({mib} << 8)
        ready, go = os.pipe()
        done, written = os.pipe()
        for _ in range(3):
            if not os.fork():
                os.close(go)
                os.read(ready, 1)
                memory[::4096] = b"c" * ({mib} << 8)
                os.close(written)
                os._exit(len(os.read(done, 1)))
        os.close(go), os.close(written)
        print([os.wait()[1] for _ in range(3)], set(memory[::4096]))
    """)
    with hugetlb_pages(2 * MIB, pages):
        options = ["--backing=hugetlb", f"--huge=mmap:0-{mib}M"]
        result, done = pagelab_json("run", *options, "--", *program)
    assert done.stdout == "[0, 0, 0] {112}\n"
    # A large parent moves to pages that can be shared, rather than have each child copy it.
    assert (result["copied_at_fork"] > 0, result["left_hugetlb_bytes"] == 0) == (is_copied,) * 2


@pytest.mark.parametrize("options", [[], ["--strict"]])
def test_a_protection_on_part_of_a_hugetlb_page_is_enforced(options):
    program = python("""
        start = call("mmap", 0, 16 << 20, 3, PRIVATE, -1, 0) + (8 << 20)
        ctypes.memset(start, 42, 8192)
        call("mprotect", start, 4096, 1)
        ctypes.memset(start + 4096, 43, 1)
        print(ctypes.string_at(start + 4095, 2), flush=True)
        ctypes.memset(start, 0, 1)
    """)
    with hugetlb_pages(2 * MIB, 30):
        done = pagelab("run", *options, *ON_HUGETLB, "--", *program, status=-11)
    assert done.stdout == "b'*+'\n"


def test_strict_makes_freed_hugetlb_memory_fault_and_keeps_the_rest():
    program = python("""
        start = call("mmap", 0, 16 << 20, 3, PRIVATE, -1, 0) + (8 << 20)
        ctypes.memset(start, 42, 8192)
        call("munmap", start + 4096, 4096)
        print(ctypes.string_at(start, 1), flush=True)
        ctypes.string_at(start + 4096, 1)
    """)
    with hugetlb_pages(2 * MIB, 30):
        assert (
            pagelab("run", "--strict", *ON_HUGETLB, "--", *program, status=-11).stdout == "b'*'\n"
        )


def test_strict_moves_a_growing_heap_to_hugetlb_page_by_page(c_program):
    with hugetlb_pages(2 * MIB, 30):
        result, _ = pagelab_json("run", "--strict", *ON_HUGETLB, c_program("own_smaps"), 2, 32, 256)
    assert result["huge_share"] == 1


def test_splitting_a_page_under_a_writing_thread_loses_no_write(c_program):
    program = c_program("split_under_threads")
    with hugetlb_pages(2 * MIB, 80):
        assert pagelab("run", *ON_HUGETLB, "--", program).stdout == "50 mapped, 0 writes lost\n"
        prefix = [c_program("refusing"), "userfaultfd"]
        stopped = pagelab("run", *ON_HUGETLB, program, prefix=prefix, status=2)
    assert stopped.stdout == ""
    assert "a write during the copy could have been lost" in stopped.stderr


@pytest.mark.parametrize(
    ("reader", "status"),
    [
        ("pass", 0),
        ("threading.Thread(target=threading.Event().wait, daemon=True).start()", 2),
        ("call('syscall', 206, 1, ctypes.addressof(context := ctypes.c_long()))  # io_setup", 2),
    ],
    ids=["none", "thread", "queue"],
)
def test_no_page_is_copied_while_a_direct_read_may_be_filling_it(reader, status):
    program = python(f"""
        os.pipe2(os.O_DIRECT)
        {reader}
        start = call("mmap", 0, 16 << 20, 3, PRIVATE, -1, 0) + (8 << 20)
        call("mprotect", start, 4096, 1)
    """)
    with hugetlb_pages(2 * MIB, 60):
        done = pagelab("run", *ON_HUGETLB, "--", *program, status=status)
    assert ("O_DIRECT" in done.stderr) == bool(status)
