"""Inside the pools, a program sees the kernel's behaviour."""

import functools
import os

import pytest

from support import (
    GIB,
    MIB,
    STRIPES,
    hugetlb_pages,
    kernel_setting,
    output_of,
    pagelab,
    pagelab_json,
    python,
)

pytestmark = pytest.mark.usefixtures("thp")

LAYOUTS = {"4k": [], "2m": ["--huge=all"], "striped": STRIPES}


@functools.cache
def native_output(*program, **variables):
    """It is the same for every layout."""
    return output_of(program, env=os.environ | variables)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("seed", "threads"), [(1, 1), (2, 1), (3, 4)])
def test_random_mapping_calls_behave_as_natively(c_program, layout, seed, threads):
    program = [c_program("mapping_calls"), str(seed), str(threads), "1500", "1"]
    assert pagelab("run", *LAYOUTS[layout], "--", *program).stdout == native_output(*program)


@pytest.mark.parametrize("layout", ["2m", "striped"])
@pytest.mark.parametrize("threads", [1, 4])
def test_random_mapping_calls_behave_as_natively_on_hugetlb(c_program, layout, threads):
    program = [c_program("mapping_calls"), "4", str(threads), "1500", "1"]
    variables = {"NO_SHARED": "1"} if threads > 1 else {}
    environment = os.environ | variables
    with hugetlb_pages(2 * MIB, 200):
        done = pagelab(
            "run", "--backing=hugetlb", *LAYOUTS[layout], "--", *program, env=environment
        )
    assert done.stdout == native_output(*program, **variables)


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


@pytest.mark.parametrize("tebibytes", [8, 11])
def test_a_reservation_too_large_for_the_pool_gets_the_layout_at_its_start(tebibytes):
    program = python(f"""
        size, FIXED = {tebibytes} << 40, 0x10
        start = call("mmap", 0, size, 0, PRIVATE, -1, 0)
        for at in (start, start + (4 << 40) - (32 << 20), start + size - (64 << 20)):
            assert call("mmap", at, 64 << 20, 3, PRIVATE | FIXED, -1, 0) == at
            assert ctypes.string_at(at, 64 << 20) == bytes(64 << 20)
            ctypes.memset(at, 1, 64 << 20)
        entry = open("/proc/self/smaps").read().split(f"\\n{{start:x}}-")[1]
        print(entry.split("AnonHugePages:")[1].split()[0])
        assert call("mmap", start, size, 0, PRIVATE | FIXED, -1, 0) == start
        assert call("mprotect", at, 4096, 1) == 0 and ctypes.string_at(at, 1) == bytes(1)
        assert call("munmap", start, size) == 0
        assert call("mprotect", at, 4096, 1) == call("mprotect", start, 4096, 1) == -1
    """)
    result, done = pagelab_json("run", "--huge=all", "--", *program)
    assert (done.stdout, result["missed_layout"]) == ("65536\n", None)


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


@pytest.mark.parametrize(
    "release",
    [
        "call('munmap', start, size); assert call('mmap', 0, size, 3, PRIVATE, -1, 0) == start",
        "call('mmap', start, size, 3, PRIVATE | 0x10, -1, 0)",
        "call('madvise', start, size, 4)",
    ],
)
def test_zeroing_faults_in_no_memory_that_was_never_dirtied(release):
    program = python(f"""
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) >> 8
        size, starts = 1 << 20, [call("mmap", 0, 1 << 20, 3, PRIVATE, -1, 0) for _ in range(200)]
        before = resident()
        for start in starts[::2]:
            {release}
        print(resident() - before)
    """)
    assert int(pagelab("run", "--huge=all", "--", *program).stdout) <= 4


def test_an_out_of_bounds_webassembly_load_traps_in_node():
    script = """
        const module = new WebAssembly.Module(new Uint8Array([
            0, 97, 115, 109, 1, 0, 0, 0, 1, 6, 1, 96, 1, 127, 1, 127, 3, 2, 1, 0, 5, 3, 1, 0, 1,
            7, 9, 2, 1, 109, 2, 0, 1, 102, 0, 0, 10, 9, 1, 7, 0, 32, 0, 45, 0, 0, 11]));
        const { m: memory, f: load } = new WebAssembly.Instance(module).exports;
        for (const pages of [0, 40, 1]) {
            memory.grow(pages);
            const size = new Uint8Array(memory.buffer).fill(7).length;
            console.log(load(size - 1));
            try { load(size); } catch (error) { console.log(error.message); }
        }
    """
    printed = pagelab("run", "--huge=all", "--", "node", "-e", script).stdout
    assert printed == 3 * "7\nmemory access out of bounds\n"


@pytest.mark.parametrize(
    "guard",
    [
        "guard = call('mmap', 0, 4096, 0, PRIVATE, -1, 0)",
        "call('mprotect', guard := start + (3 << 20), 4096, 0)",
        "call('mmap', guard := start + (3 << 20), 4096, 0, PRIVATE | 0x10, -1, 0)",
        "guard = call('mmap', 0, 1 << 20, 0, PRIVATE, -1, 0); call('mprotect', guard, 4096, 0)",
    ],
)
def test_a_guard_page_faults_on_thp(guard):
    program = python(f"""
        ctypes.memset(start := call("mmap", 0, 8 << 20, 3, PRIVATE, -1, 0), 1, 8 << 20)
        {guard}
        print("guarded", flush=True)
        ctypes.string_at(guard, 1)
    """)
    assert pagelab("run", "--huge=all", "--", *program, status=-11).stdout == "guarded\n"


@pytest.mark.parametrize("options", [[], ["--strict"]])
def test_a_page_that_protections_split_is_huge_again_once_they_agree(options):
    program = python("""
        start = call("mmap", 0, 8 << 30, 0, PRIVATE, -1, 0)
        for offset in range(0, 256 << 20, 512 << 10):
            call("mprotect", start + offset, 512 << 10, 3)
            ctypes.memset(start + offset, 1, 512 << 10)
    """)
    assert pagelab_json("run", "--huge=all", *options, "--", *program)[0]["huge_share"] > 0.97


def test_a_file_and_shared_memory_can_be_fixed_over_a_reservation():
    program = python("""
        start = call("mmap", 0, 64 << 20, 0, PRIVATE, -1, 0)
        ctypes.memset(call("mmap", start, 3 << 20, 3, PRIVATE | 0x10, -1, 0), 1, 3 << 20)
        file = call("mmap", start + (3 << 20), 4096, 1, 0x12, os.open("/bin/sh", 0), 0)
        shared = call("mmap", file + 4096, 4096, 3, mmap.MAP_ANONYMOUS | 0x11, -1, 0)
        if not os.fork():
            ctypes.memset(shared, 42, 1)
            os._exit(0)
        os.wait()
        print(ctypes.string_at(file - 1, 5), ctypes.string_at(shared, 1))
    """)
    assert pagelab("run", "--huge=all", "--", *program).stdout == "b'\\x01\\x7fELF' b'*'\n"


def test_special_mappings_stay_outside():
    program = python("""
        stack, shared, low = PRIVATE | 0x20000, 0x21, PRIVATE | 0x40
        for flags in (PRIVATE, stack, shared, low):
            print(call("mmap", 0, 1 << 20, 3, flags, -1, 0) >> 30 == 48 << 10)
    """)
    assert pagelab("run", "--", *program).stdout.split() == ["True", "False", "False", "False"]


def test_hints_are_followed_except_for_a_heap_that_takes_any_address():
    program = python("""
        def follows(hint, size, prot, flags=0):
            start = call("mmap", hint, size, prot, PRIVATE | flags, -1, 0)
            call("munmap", start, size)
            return start == hint
        print(follows(0x123400000000, 1 << 20, 3), follows(0x300100000000, 1 << 20, 0))
        freed = call("mmap", 0, 256 << 20, 0, PRIVATE, -1, 0)
        call("munmap", freed, 256 << 20)
        print(follows(freed + (64 << 20), 64 << 20, 0, 0x4000))
        # Go tries 128 addresses and then takes any. ZGC goes on.
        tries = [follows((1 << 42) + (it << 30), 64 << 20, 0, 0x4000) for it in range(300)]
        print(any(tries[:128]), tries[-1])
    """)
    assert pagelab("run", "--huge=all", "--", *program).stdout == "True True\nTrue\nFalse True\n"


def test_a_jvm_starts_with_zgc():
    pagelab("run", "--huge=all", "--", "java", "-XX:+UseZGC", "-Xmx64m", "-version")


def test_memory_that_is_kept_from_children_stays_huge():
    program = python("""
        for _ in range(400):
            start = call("mmap", 0, 256 << 10, 3, PRIVATE, -1, 0)
            call("madvise", start, 256 << 10, 10)
            ctypes.memset(start, 1, 256 << 10)
    """)
    assert pagelab_json("run", "--huge=all", "--", *program)[0]["huge_share"] > 0.99


def test_a_program_that_guards_against_unasked_thp_still_gets_its_layout():
    program = python("call('prctl', 41, 1, 0, 0, 0); kept = b'x' * (64 << 20)")
    with kernel_setting("/sys/kernel/mm/transparent_hugepage/enabled", "always"):
        assert pagelab_json("run", "--huge=all", "--", *program)[0]["huge_share"] > 0.99


def test_a_large_mapping_moves_without_being_copied():
    program = python("""
        memory, blockers = mmap.mmap(-1, (64 << 20) + 4096, flags=PRIVATE), []
        memory[::4096] = b"x" * (16384 + 1)
        for size in (70, 90, 140):
            blockers.append(mmap.mmap(-1, (200 << 20) + 8192, flags=PRIVATE))
            memory.resize(size << 20)
        print(memory[::4096].count(b"x"))
    """)
    result, done = pagelab_json("run", "--huge=all", "--", *program)
    assert int(done.stdout) == 16385
    assert 0 < result["copied_bytes"] <= 12 * MIB
    assert result["huge_share"] > 0.99


def test_writes_after_a_fork_are_reported_apart_from_the_layout():
    program = python("""
        memory = mmap.mmap(-1, 64 << 20, flags=PRIVATE)
        memory[::4096] = bytes(16384)
        ready, go = os.pipe()
        if not os.fork():
            os._exit(len(os.read(ready, 1)))
        memory[::4096] = bytes(16384)
        os.write(go, b".")
        os.wait()
    """)
    result, done = pagelab_json("run", "--huge=all", "--", *program)
    assert result["huge_share"] < 0.95 < result["huge_share_before_fork"]
    assert result["missed_layout"] is None
    assert "after a fork split the THPs" in done.stderr


@pytest.mark.parametrize("options", [[], ["--huge=mmap:128M-"]])
def test_a_heap_that_opened_page_by_page_moves_with_its_data(options):
    program = python("""
        libc.mremap.restype = ctypes.c_long
        start = call("mmap", 0, 8 << 20, 0, PRIVATE, -1, 0)
        for page in range(700):
            call("mprotect", start + page * 4096, 4096, 3)
            ctypes.memset(start + page * 4096, 1, 1)
        moved = call("mremap", start, 700 * 4096, 800 * 4096, 3, (48 << 40) + (1 << 30))
        print(sum(ctypes.string_at(moved, 800 * 4096)))
    """)
    assert pagelab("run", *options, "--", *program).stdout == "700\n"
