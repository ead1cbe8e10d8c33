"""`--above`: huge pages by the size of an allocation, going by the kernel's pagemap of each."""

import pytest

from support import GIB, MIB, error_of, hugetlb_pages, pagelab_json, python

pytestmark = pytest.mark.usefixtures("thp")

HELPERS = """
    import re
    libc.malloc.restype = libc.realloc.restype = ctypes.c_long
    def filled(start, size):
        ctypes.memset(start, 1, size)
        return start, size
    def allocate(mib):
        return filled(call("malloc", mib << 20), mib << 20)
    def huge_mib(start, size):
        pattern = r"^(\\w+)-(\\w+) .*\\n((?:\\w+:.*\\n)+)"
        return sum(
            int(kib) >> 10
            for low, high, fields in re.findall(pattern, open("/proc/self/smaps").read(), re.M)
            if int(low, 16) < start + size - 4096 and start < int(high, 16)
            for kib in re.findall(r"(?:AnonHugePages|_Hugetlb): +(\\d+)", fields)
        )
"""


def printed(options, source):
    result, done = pagelab_json("run", *options, "--", *python(HELPERS, source))
    assert (result["missed_layout"], result["stray_huge_bytes"]) == (None, 0)
    return [int(number) for number in done.stdout.split()]


SIZES = "for mib in (3, 7, 9, 40, 1, 21): print(huge_mib(*allocate(mib)))"


def test_only_large_allocations_get_huge_pages_and_only_so_many():
    assert printed(["--above=8M", "--max-pages=5"], SIZES) == [0, 0, 8, 10, 0, 10]


def test_a_cleared_environment_keeps_the_rule():
    source = "call('free', allocate(20)[0]); print(huge_mib(*allocate(12)))"
    _, done = pagelab_json("run", "--above=8M", "env", "-i", *python(HELPERS, source))
    assert int(done.stdout) == 12


def test_hugetlb_serves_the_rule_too():
    with hugetlb_pages(2 * MIB, 14):
        options = ["--above=8M", "--max-pages=5", "--backing=hugetlb"]
        assert printed(options, SIZES) == [0, 0, 8, 10, 0, 10]


def test_a_1g_page_starts_an_allocation():
    source = "start = call('malloc', 2100 << 20); print(huge_mib(*filled(start, 1100 << 20)))"
    with hugetlb_pages(GIB, 1):
        assert printed(["--above=1G", "--max-pages=1", "--page-size=1G"], source) == [1024]


def test_freed_huge_pages_pass_to_no_small_allocation_and_large_ones_keep_coming():
    source = """
        for _ in range(3):
            start, size = allocate(12)
            print(huge_mib(start, size))
            call("free", start)
        print(huge_mib(*filled(call("mmap", 0, 6 << 20, 3, PRIVATE, -1, 0), 6 << 20)))
    """
    assert printed(["--above=8M"], source) == [12, 12, 12, 0]


def test_an_allocation_that_grows_gets_its_pages():
    source = """
        start = 0
        for mib in (5, 11, 31):
            start = call("realloc", start, mib << 20)
            print(huge_mib(*filled(start, mib << 20)))
    """
    small, grown, capped = printed(["--above=8M", "--max-pages=7"], source)
    assert (small, capped) == (0, 14)
    assert grown in (8, 10)  # Growing in place, it keeps its alignment.


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--max-pages=3"], "need --above"),
        (["--above=1M", "--huge=all"], "leave out the layout"),
        (["--above=1M", "--page-size=4M"], "2M or 1G"),
        (["--above=1M", "--max-pages=-1"], "0 or more"),
        (["--above=lots"], "not a size"),
    ],
)
def test_a_bad_rule_is_named(options, cause):
    assert cause in error_of("run", *options, "--", "true")
