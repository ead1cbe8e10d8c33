"""Shared memory on the layout's pages, as the program's own smaps show it."""

import os
import shutil

import pytest

from other_memory import HUGE, SIZE, SMALL, in_tmpfs, mounted, regions, sums
from support import GIB, MIB, hugetlb_pages, output_of, pagelab, pagelab_json, python

pytestmark = pytest.mark.usefixtures("thp")

STRIPES, STRIPED = ["--huge=shared:2M-6M", "--huge=shared:10M-14M"], ".HH..HH."
KINDS = ["anonymous", "zero", "opened", "sysv", "memfd", "grown", "allocated", "posix", "extended"]
#: The sum of the bytes that the program writes.
WRITTEN = str(sum(page % 101 * pow(31, 4095 - page, 2**32) for page in range(4096)) % 2**32)
SHARED = "mmap.MAP_SHARED | mmap.MAP_ANONYMOUS"


def expect_stripes(program, kind, *options, **how):
    with in_tmpfs() as folder:
        folder.chmod(0o777)
        path = [folder / "memory"] if kind in ("posix", "extended") else []
        done = pagelab("run", *STRIPES, *options, "--", program, kind, *path, **how)
    assert (sums(done.stdout), regions(done.stdout)) == ([WRITTEN] * 2, [STRIPED] * 2)
    assert "shared memory 16.0 MiB (varied, 50% huge)" in done.stderr
    assert "warning: the run missed" not in done.stderr


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_huge_where_the_layout_says_and_counts_once(c_program, kind):
    expect_stripes(c_program("other_memory"), kind)


@pytest.mark.parametrize(
    ("flag", "compiler", "kind"),
    [("-static", "cc", "sysv"), ("-static", "cc", "grown"), ("-O1", "musl-gcc", "anonymous")],
)
def test_an_injected_program_gets_the_same(c_program, flag, compiler, kind):
    expect_stripes(c_program("other_memory", flag, compiler=compiler), kind)


@pytest.mark.parametrize("kind", ["anonymous", "sysv", "posix"])
def test_it_needs_no_privilege(c_program, unprivileged, kind):
    folder, options = unprivileged
    expect_stripes(shutil.copy(c_program("other_memory"), folder), kind, **options)


@pytest.mark.parametrize("kind", ["anonymous", "sysv", "memfd"])
def test_all_takes_in_the_whole_of_it(c_program, kind):
    assert (
        regions(pagelab("run", "--huge=all", c_program("other_memory"), kind).stdout) == [HUGE] * 2
    )


def test_hugetlb_needs_no_collapse(c_program):
    program, old_kernel = c_program("other_memory"), [c_program("refusing"), "MADV_COLLAPSE"]
    with hugetlb_pages(2 * MIB, 8):
        expect_stripes(program, "anonymous", "--backing=hugetlb", prefix=old_kernel)
        done = pagelab("run", "--huge=shared", "--backing=hugetlb", program, "sysv")
    assert regions(done.stdout) == [HUGE] * 2


def test_smaps_gives_the_same_proof(c_program):
    old_kernel = [c_program("refusing"), "PAGEMAP_SCAN"]
    expect_stripes(c_program("other_memory"), "memfd", prefix=old_kernel)


@pytest.mark.parametrize("advice", ["MADV_COLLAPSE", "MADV_POPULATE_READ"])
def test_what_the_kernel_lacks_is_named(c_program, advice):
    program, old_kernel = c_program("other_memory"), [c_program("refusing"), advice]
    result, done = pagelab_json("run", "--huge=shared", program, "memfd", prefix=old_kernel)
    assert (sums(done.stdout), regions(done.stdout)) == ([WRITTEN] * 2, [SMALL] * 2)
    assert advice in result["missed_layout"]
    assert result["varied"] == []


def test_memory_that_only_children_touch_counts_once():
    program = python(f"""
        memory = mmap.mmap(-1, 64 << 20, {SHARED})
        for first in range(0, 48, 16):
            if not os.fork():
                memory[first << 20 : first + 32 << 20] = bytes(32 << 20)
                os._exit(0)
            os.wait()
    """)
    result, _ = pagelab_json("run", "--", *program)
    assert result["memory"]["shared"] == {"resident": 64 * MIB, "huge": 0}


def touch_sparsely(size, flags=SHARED, file=-1):
    return python(f"""
        memory = mmap.mmap({file}, {size}, {flags})
        for at in range(0, {size}, {size} // 8):
            memory[at] = 1
        os._exit(0)
    """)


def expect_left_sparse(program, **options):
    result, _ = pagelab_json("run", "--huge=shared", "--", *program, **options)
    assert result["memory"]["shared"]["resident"] < MIB
    assert "would fill all of it at once" in result["missed_layout"]


@pytest.mark.parametrize("size", [2 * GIB, 1024 * GIB])
def test_a_mapping_that_says_it_is_sparse_is_not_filled(size):
    expect_left_sparse(touch_sparsely(size, f"{SHARED} | 0x4000"))


def test_a_memfd_that_exceeds_the_memory_is_not_filled():
    file = "(file := os.memfd_create('sparse'), os.ftruncate(file, 1 << 42))[0]"
    expect_left_sparse(touch_sparsely(1 << 42, "mmap.MAP_SHARED", file))


def test_a_small_tmpfs_is_not_filled(tmp_path):
    with mounted(tmp_path / "small", "tmpfs", "-o", "size=20M") as folder:
        (folder / "memory").touch()
        os.truncate(folder / "memory", SIZE)
        file = f"os.open('{folder}/memory', os.O_RDWR)"
        expect_left_sparse(touch_sparsely(SIZE, "mmap.MAP_SHARED", file))
        assert shutil.disk_usage(folder).used < MIB


def test_a_sandbox_sees_no_calls_but_the_programs_own():
    program = python(f"""
        import struct
        file = os.memfd_create("memory")
        os.ftruncate(file, 4 << 20)
        # It kills for fstatfs and madvise.
        rules = [(0x20, 0, 0, 0), (0x15, 1, 0, 138), (0x15, 0, 1, 28), (6, 0, 0, 1 << 31),
                 (6, 0, 0, 0x7fff0000)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *it) for it in rules))
        header = ctypes.create_string_buffer(struct.pack("HP", 5, ctypes.addressof(code)))
        assert call("prctl", 38, 1, 0, 0, 0) == call("prctl", 22, 2, ctypes.addressof(header)) == 0
        mmap.mmap(file, 4 << 20)[0] = mmap.mmap(-1, 4 << 20, {SHARED})[0] = 1
    """)
    assert "seccomp" in pagelab("run", "--huge=shared", "--", *program).stderr


@pytest.mark.parametrize(
    "calls",
    [
        # A guard in memory that a child has too.
        f"""at = call("mmap", 0, 4 << 20, 3, {SHARED}, -1, 0)
        os.fork() or os._exit(0)
        assert call("mprotect", at, 4096, 0) == 0""",
        # A move of hugetlb pages together with the small ones after them.
        f"""at = call("mmap", 0, 5 << 20, 3, {SHARED}, -1, 0)
        assert call("mremap", at, 5 << 20, 9 << 20, 1) != -1""",
        # A segment at an address that is not aligned.
        """segment = call("shmget", 0, 4 << 20, 0o600)
        call("shmat", segment, 0, 0), call("shmctl", segment, 0, 0)
        assert call("shmat", segment, (96 << 40) + 4096, 0) != -1""",
    ],
    ids=["guard", "move", "segment"],
)
def test_what_hugetlb_cannot_do_stops_the_run_and_never_just_fails(calls):
    program = python("        " + calls)
    output_of(program)
    with hugetlb_pages(2 * MIB, 8):
        done = pagelab("run", "--huge=shared", "--backing=hugetlb", "--", *program, status=2)
    assert "Use --backing thp" in done.stderr


def test_a_server_that_forks_for_each_client_is_told_the_cost():
    program = python(f"""
        memory = mmap.mmap(-1, 32 << 20, {SHARED})
        own = bytearray(b"1") * (64 << 20)
        for client in range(2):
            if not os.fork():
                own[::4096] = bytes(len(own) // 4096)
                memory[::4096]
                os._exit(0)
            os.wait()
    """)
    result, done = pagelab_json("run", "--huge=all", "--", *program)
    assert result["missed_layout"] is None
    assert 128 * MIB <= result["split_by_forks_bytes"] <= 170 * MIB
    assert f"split {result['split_by_forks_bytes'] / MIB:.0f} MiB of THPs" in done.stderr
    # The clients never lived at the same time.
    assert 128 * MIB <= result["memory"]["heap"]["resident"] <= 170 * MIB
    assert result["memory"]["shared"] == {"resident": 32 * MIB, "huge": 32 * MIB}


def test_a_page_that_is_unmapped_twice_takes_nothing_of_ours():
    """stress-ng does so, which is harmless while nothing else is put there."""
    program = python("""
        flags = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS
        holes = [call("mmap", 0, 4096, 3, flags, -1, 0) for _ in range(32)]
        for hole in holes:
            call("munmap", hole, 4096)
        shared = call("mmap", 0, 4 << 20, 3, flags, -1, 0)
        for hole in holes:
            call("munmap", hole, 4096)
        call("munmap", shared, 4 << 20)
        print("done")
    """)
    assert pagelab("run", "--huge=shared", "--", *program).stdout == "done\n"
