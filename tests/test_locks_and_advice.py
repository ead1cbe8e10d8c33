"""What a program asks of the kernel for its memory takes effect inside huge pages too."""

import contextlib
import resource

import pytest

from support import MIB, hugetlb_pages, kernel_setting, output_of, pagelab, pagelab_json, python

pytestmark = pytest.mark.usefixtures("thp")

FLAGS_AT = """
    import re
    def flags_at(address):
        smaps = open("/proc/self/smaps").read()
        for start, end, flags in re.findall(r"(?ms)^(\\w+)-(\\w+) .*?VmFlags:(.*?)$", smaps):
            if int(start, 16) <= address < int(end, 16):
                return flags.split()
"""
LOCKED_64M = """
    assert call("mlockall", 3) == 0
    ctypes.memset(call("mmap", (48 << 40) + (1 << 30), 64 << 20, 3, PRIVATE, -1, 0), 1, 64 << 20)
"""


@pytest.fixture
def may_lock():
    if pagelab("run", "--", *python("print(call('mlockall', 3))")).stdout != "0\n":
        pytest.skip("needs the privilege to lock more than 8 MiB")


@pytest.mark.parametrize("backing", ["thp", "hugetlb"])
def test_a_secret_stays_out_of_core_dumps_and_the_rest_stays_huge(backing):
    program = python(
        FLAGS_AT,
        """
        start = call("mmap", 0, 200 << 20, 0, PRIVATE, -1, 0) + (3 << 20) + 4096
        call("madvise", start, 190 << 20, 16)
        call("mprotect", start - (3 << 20) - 4096, 200 << 20, 3)
        ctypes.memset(start, 1, 190 << 20)
        print(["dd" in flags_at(start + it) for it in (-1, 0, 9 << 20, (190 << 20) - 1, 190 << 20)])
        """,
    )
    with hugetlb_pages(2 * MIB, 110) if backing == "hugetlb" else contextlib.nullcontext():
        result, done = pagelab_json("run", "--huge=all", "--backing", backing, "--", *program)
    assert done.stdout == "[False, True, True, True, False]\n"
    assert result["missed_layout"] is None


@pytest.mark.usefixtures("may_lock")
def test_locked_memory_gets_its_layout():
    result, _ = pagelab_json("run", "--huge=mmap:1G-2G", "--", *python(LOCKED_64M))
    assert result["huge_share"] == 1
    with kernel_setting("/sys/kernel/mm/transparent_hugepage/enabled", "always"):
        assert pagelab_json("run", "--", *python(LOCKED_64M))[0]["stray_huge_bytes"] == 0


def test_a_limit_on_locked_memory_is_named(unprivileged):
    program = python("""
        assert call("mlockall", 2) == 0
        ctypes.memset(call("mmap", (48 << 40) + (1 << 30), 8192, 3, PRIVATE, -1, 0), 1, 8192)
        call("munlockall")
    """)

    def limit():
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (MIB, MIB))

    done = pagelab("run", "--huge=mmap:1G-2G", "--", *program, preexec_fn=limit, **unprivileged[1])
    assert "mlockall, whole huge pages exceed `ulimit -l`" in done.stderr


def test_freed_memory_is_unmapped_to_mincore_and_mlock():
    program = python("""
        start = call("mmap", 0, 3 * 4096, 3, PRIVATE, -1, 0)
        call("munmap", start + 4096, 4096)
        for name in ("mincore", "mlock"):
            print(call(name, start + 4096, 4096, start), ctypes.get_errno())
    """)
    assert pagelab("run", "--huge=all", "--", *program).stdout == output_of(program)


@pytest.mark.usefixtures("paging")
def test_userfaultfd_finds_untouched_pages_of_a_huge_page_absent():
    program = python("""
        import fcntl, struct
        start = call("mmap", 0, 3 * 4096, 3, PRIVATE, -1, 0)
        ctypes.memset(start, 7, 1)
        faults = call("syscall", 323, 0)
        fcntl.ioctl(faults, 0xC018AA3F, struct.pack("3Q", 0xAA, 0, 0))
        fcntl.ioctl(faults, 0xC020AA00, struct.pack("4Q", start, 3 * 4096, 1, 0))
        page = ctypes.create_string_buffer(b"*", 4096)
        copy = struct.pack("5Q", start + 4096, ctypes.addressof(page), 4096, 0, 0)
        fcntl.ioctl(faults, 0xC028AA03, copy)
        print(ctypes.string_at(start, 1), ctypes.string_at(start + 4096, 1))
    """)
    assert pagelab("run", "--huge=all", "--", *program).stdout == "b'\\x07' b'*'\n"
