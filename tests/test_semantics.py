"""Inside the pools, a program sees the kernel's behaviour."""

import os
import sys
import textwrap

import pytest

from support import GIB, MIB, hugetlb_pages, output_of, pagelab, pagelab_json

pytestmark = pytest.mark.usefixtures("thp")

STRIPES = [
    f"--huge={pool}:{start}M-{start + 4}M" for pool in ("brk", "mmap") for start in range(2, 60, 6)
]
LAYOUTS = {"4k": [], "2m": ["--huge=all"], "striped": STRIPES}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("seed", "threads"), [(1, 1), (2, 1), (3, 4)])
def test_random_mapping_calls_behave_as_natively(c_program, layout, seed, threads):
    program = [c_program("mapping_calls"), str(seed), str(threads), "1500", "1"]
    assert pagelab("run", *LAYOUTS[layout], "--", *program).stdout == output_of(program)


@pytest.mark.parametrize("layout", ["2m", "striped"])
@pytest.mark.parametrize("threads", [1, 4])
def test_random_mapping_calls_keep_their_data_on_hugetlb(c_program, layout, threads):
    program = [c_program("mapping_calls"), "4", str(threads), "1500", "0"]
    environment = os.environ | ({"NO_SHARED": "1"} if threads > 1 else {})
    with hugetlb_pages(2 * MIB, 200):
        done = pagelab(
            "run", "--backing=hugetlb", *LAYOUTS[layout], "--", *program, env=environment
        )
    assert done.stdout == output_of(program, env=environment)
    assert "finer than a hugetlb page and were not enforced" in done.stderr


def test_random_mapping_calls_keep_their_data_in_a_1g_page(c_program):
    program = [c_program("mapping_calls"), "5", "1", "1500", "0"]
    environment = os.environ | {"NO_SHARED": "1"}
    with hugetlb_pages(GIB, 1):
        done = pagelab("run", "--huge=mmap:0-1G:1G", "--", *program, env=environment)
    assert done.stdout == output_of(program, env=environment)


def test_random_mapping_calls_survive_a_full_pool(c_program, tmp_path):
    (tmp_path / "small.csv").write_text("type,pageSize,startOffset,endOffset\nmmap,-1,0,4M\n")
    program = [c_program("mapping_calls"), "6", "1", "1500", "1"]
    done = pagelab("run", "--layout", tmp_path / "small.csv", "--huge=all", "--", *program)
    assert done.stdout == output_of(program)
    assert "the mmap pool was full" in done.stderr


@pytest.mark.parametrize("layout", ["4k", "2m"])
def test_forks_and_signal_handlers_do_not_deadlock(c_program, layout):
    assert pagelab("run", *LAYOUTS[layout], "--", c_program("forks_and_signals")).stdout == "done\n"


def python(source):
    preamble = """
        import ctypes, mmap, os, threading
        libc = ctypes.CDLL(None, use_errno=True)
        libc.mmap.restype = ctypes.c_long
        def call(name, *arguments):
            return getattr(libc, name)(*map(ctypes.c_long, arguments))
        PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    """
    return [sys.executable, "-c", textwrap.dedent(preamble) + textwrap.dedent(source)]


def test_a_guard_reservation_faults_right_behind_its_open_part():
    program = python("""
        start = call("mmap", 0, 10 << 30, 0, PRIVATE, -1, 0)
        call("mprotect", start, 3 << 20, 3)
        print(ctypes.string_at(start + (3 << 20) - 1, 1), flush=True)
        ctypes.string_at(start + (3 << 20), 1)
    """)
    assert pagelab("run", "--huge=all", "--", *program, status=-11).stdout == "b'\\x00'\n"


def test_a_reservation_that_opens_piece_by_piece_is_huge():
    program = python("""
        start = call("mmap", 0, 64 << 20, 0, PRIVATE, -1, 0)
        for offset in range(0, 64 << 20, 64 << 10):
            call("mprotect", start + offset, 64 << 10, 3)
            ctypes.memset(start + offset, 1, 64 << 10)
    """)
    result, _ = pagelab_json("run", "--huge=all", "--", *program)
    assert result["huge_share"] > 0.99
    assert result["left_accessible"] > 0


@pytest.mark.parametrize("afterwards", ["stay", "grow", "move"])
def test_wipe_on_fork_wipes_its_own_pages_wherever_they_go(afterwards):
    program = python(f"""
        before, memory = (mmap.mmap(-1, 8 << 20, flags=PRIVATE) for _ in range(2))
        before[-1] = memory[0] = 7
        memory.madvise(18)
        blocker = {afterwards == "move"} and mmap.mmap(-1, 8 << 20, flags=PRIVATE)
        if {afterwards != "stay"}:
            memory.resize(16 << 20)
        memory[-1] = 7
        if os.fork() == 0:
            print(before[-1], memory[0], memory[-1], flush=True)
            os._exit(0)
        os.wait()
        print(before[-1], memory[0], memory[-1])
    """)
    assert pagelab("run", "--huge=all", "--", *program).stdout == "7 0 0\n7 7 7\n"


def test_a_page_opened_with_pkey_mprotect_keeps_its_data():
    program = python("""
        start = call("mmap", 0, 16 << 20, 0, PRIVATE, -1, 0) + (8 << 20) & -(2 << 20)
        call("syscall", 329, start, 4096, 3, -1)
        ctypes.memset(start, 42, 1)
        call("mprotect", start + 4096, 4096, 3)
        print(ctypes.string_at(start, 1))
    """)
    assert pagelab("run", "--huge=all", "--", *program).stdout == "b'*'\n"


def test_splitting_a_hugetlb_page_under_threads_is_refused_aloud():
    program = python("""
        threading.Thread(target=int).start()
        start = call("mmap", 0, 8192, 3, PRIVATE, -1, 0)
        print(call("mmap", start, 4096, 3, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS | 0x10, -1, 0))
    """)
    with hugetlb_pages(2 * MIB, 20):
        done = pagelab("run", "--backing=hugetlb", "--huge=all", "--", *program)
    assert done.stdout == "-1\n"
    assert "would have split a hugetlb page" in done.stderr


def test_freed_huge_pages_go_back_to_the_kernel():
    program = python("""
        blocks = [mmap.mmap(-1, 1 << 20, flags=PRIVATE) for _ in range(200)]
        for block in blocks:
            block[0] = 1
        del blocks, block
        print(int(open("/proc/self/statm").read().split()[1]) >> 8)
    """)
    result, done = pagelab_json("run", "--huge=all", "--", *program)
    assert int(done.stdout) < 40
    # The proof was taken before they went.
    assert result["anonymous_bytes"] > 190 * MIB


def test_placement_is_first_fit_on_every_layout():
    program = python("""
        first, second, third = (call("mmap", 0, 40 << 20, 3, PRIVATE, -1, 0) for _ in range(3))
        call("munmap", second, 40 << 20)
        large, small = (call("mmap", 0, size << 20, 3, PRIVATE, -1, 0) for size in (41, 39))
        print(first, [(address - first) >> 20 for address in (second, third, large, small)])
    """)
    outputs = {pagelab("run", *flags, "--", *program).stdout for flags in LAYOUTS.values()}
    assert len(outputs) == 1
    assert outputs.pop().endswith("[40, 80, 120, 40]\n")
