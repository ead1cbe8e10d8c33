"""Huge pages are where the layout put them, going by the kernel's own smaps."""

import contextlib
import re

import pytest

from pagelab import run
from pagelab.run import on_layout
from support import (
    GIB,
    MIB,
    disable_thp,
    error_of,
    hugetlb_pages,
    kernel_setting,
    pagelab_json,
    python,
)

BASES = {"brk": 32 << 40, "mmap": 48 << 40, "file": 64 << 40}
THP_SETTING = "/sys/kernel/mm/transparent_hugepage/enabled"
MOSAIC = [
    "--huge",
    "brk:2M-6M",
    "--huge",
    "mmap:0-2M",
    "--huge",
    "mmap:8M-20M",
    "--huge",
    "mmap:24M-26M",
]
MOSAIC_MIB = {"brk": [(2, 6)], "mmap": [(0, 2), (8, 20), (24, 26)]}


def huge_ranges(output):
    """The program's pool addresses, and each range on huge pages with its kind."""
    first_line, smaps = output.split("\n", 1)
    pools = dict(zip(BASES, (int(address, 16) for address in first_line.split()), strict=True))
    ranges = []
    for start, end, fields in re.findall(r"^(\w+)-(\w+) .*\n((?:\w+:.*\n)+)", smaps, re.MULTILINE):
        start, end = int(start, 16), int(end, 16)
        sizes = {name: int(kib) << 10 for name, kib in re.findall(r"(\w+): +(\d+) kB", fields)}
        # The kernel now and then lists a private hugetlb page as shared.
        huge = sizes["AnonHugePages"] + sizes["Private_Hugetlb"] + sizes["Shared_Hugetlb"]
        if huge and BASES["brk"] <= start < BASES["file"]:
            assert huge == end - start, "a mapping is only partly on huge pages"
            kind = "thp" if sizes["AnonHugePages"] else sizes["KernelPageSize"]
            # The kernel never merges hugetlb mappings.
            if ranges and ranges[-1][1:] == (start, kind):
                start = ranges.pop()[0]
            ranges.append((start, end, kind))
    return pools, ranges


def expect_mosaic(c_program, kind, *arguments, pieces=1, **options):
    program = [c_program("own_smaps"), 8, 32, pieces]
    result, done = pagelab_json("run", *MOSAIC, *arguments, "--", *program, **options)
    pools, ranges = huge_ranges(done.stdout)
    assert pools == BASES
    assert ranges == [
        (pools[pool] + start * MIB, pools[pool] + end * MIB, kind)
        for pool, windows in MOSAIC_MIB.items()
        for start, end in windows
    ]
    backed = [(window["touched_bytes"], window["huge_share"]) for window in result["windows"]]
    assert backed == [(size * MIB, 1.0) for size in (4, 2, 12, 2)]
    assert result["pool_share"] > 0.98
    assert result["anonymous_bytes"] == pytest.approx(40 * MIB, abs=MIB)
    assert (result["missed_layout"], result["stray_huge_bytes"]) == (None, 0)
    return result


@pytest.mark.parametrize("pieces", [1, 256])
@pytest.mark.usefixtures("thp")
def test_thp_lies_exactly_in_the_windows(c_program, pieces):
    expect_mosaic(c_program, "thp", pieces=pieces)


@pytest.mark.parametrize("pieces", [1, 256])
def test_hugetlb_lies_exactly_in_the_windows(c_program, pieces):
    with hugetlb_pages(2 * MIB, 10):
        expect_mosaic(c_program, 2 * MIB, "--backing", "hugetlb", pieces=pieces)


def test_4k_stays_4k_where_thp_is_always(c_program):
    with kernel_setting(THP_SETTING, "always"):
        expect_mosaic(c_program, "thp")


@pytest.mark.usefixtures("thp")
def test_an_older_kernel_is_asked_through_smaps(c_program):
    prefix = [c_program("refusing"), "PAGEMAP_SCAN"]
    assert expect_mosaic(c_program, "thp", prefix=prefix)["method"] == "smaps"


@pytest.mark.usefixtures("thp")
def test_all_three_sizes_share_a_pool(c_program, tmp_path):
    layout = tmp_path / "layout.csv"
    layout.write_text(
        "type,pageSize,startOffset,endOffset\nmmap,2M,4K,4100K\nmmap,1G,6148K,1054724K\n"
    )
    with hugetlb_pages(GIB, 1):
        _, done = pagelab_json("run", "--layout", layout, "--", c_program("own_smaps"), 1, 1040)
    pools, ranges = huge_ranges(done.stdout)
    offsets = [(start - pools["mmap"], end - pools["mmap"], kind) for start, end, kind in ranges]
    assert offsets == [(4 << 10, 4100 << 10, "thp"), (6148 << 10, 1054724 << 10, GIB)]


def test_a_hugetlb_shortfall_names_the_pages_and_the_remedy():
    with hugetlb_pages(2 * MIB, 3):
        message = error_of("run", "--backing", "hugetlb", "--huge", "mmap:0-20M", "--", "true")
    assert re.search("needs 10 hugetlb pages of 2M and 3 are free.*nr_hugepages", message)


def test_running_out_of_hugetlb_pages_is_reported(c_program):
    arguments = ["--backing", "hugetlb", "--huge", "mmap", "--", c_program("own_smaps"), 1, 32]
    with hugetlb_pages(2 * MIB, 4):
        result, done = pagelab_json("run", *arguments)
    assert result["huge_share"] == 0.25
    assert "hugetlb ran out of pages" in done.stderr


#: 64 MiB that are far from the interpreter's own memory, and begin a huge page.
UNTOUCHED_64M = """
    start = call("mmap", (48 << 40) + (1 << 30), 64 << 20, 3, PRIVATE | 0x10, -1, 0)
"""
FOUR_GUARDS = """
    for guard in range(start + (1 << 20), start + (64 << 20), 16 << 20):
        call("mprotect", guard, 4096, 5)
"""
A_FILE = """
    file = os.memfd_create("data")
    os.truncate(file, 8 << 20)
    call("mmap", start + (4 << 20), 8 << 20, 3, mmap.MAP_PRIVATE | 0x10, file, 0)
"""
FILL = """
    for page in range(start, start + (64 << 20), 4096):
        if page % (16 << 20) != 1 << 20:
            ctypes.memset(page, 1, 1)
"""


@pytest.mark.parametrize("refused", [None, "PAGEMAP_SCAN"])
@pytest.mark.parametrize(
    ("obstacle", "file_mib", "divided_mib"),
    [(FOUR_GUARDS, 0, 8), (A_FILE, 8, 0)],
    ids=["guards", "file"],
)
@pytest.mark.usefixtures("thp")
def test_mappings_that_bar_huge_pages_are_measured_and_named(
    c_program, obstacle, file_mib, divided_mib, refused
):
    program = python(UNTOUCHED_64M, obstacle, FILL)
    prefix = [c_program("refusing"), refused] if refused else []
    result, _ = pagelab_json("run", "--huge=mmap:1G-2G", "--", *program, prefix=prefix)
    measured = [result["beside_file_bytes"] / MIB, result["divided_bytes"] / MIB]
    assert measured == pytest.approx([file_mib, divided_mib], abs=0.1)
    assert re.search("own mappings keep .*8.0 MiB.*least 1(59|60)", result["missed_layout"])
    assert ("-Xshare:off" in result["missed_layout"]) == bool(file_mib)


@pytest.mark.usefixtures("thp")
def test_mappings_are_not_blamed_for_more_than_they_explain():
    program = python(UNTOUCHED_64M, FOUR_GUARDS, "set_thp_disabled(1)", FILL, "set_thp_disabled(0)")
    result, _ = pagelab_json("run", "--huge=mmap:1G-2G", "--", *program)
    assert result["divided_bytes"] > 0
    assert "own mappings" not in result["missed_layout"]


@pytest.mark.parametrize(("fallbacks", "is_blamed"), [(0, False), (1, False), (30, True)])
@pytest.mark.usefixtures("thp")
def test_fragmentation_is_blamed_only_if_the_kernel_lacked_the_pages(
    monkeypatch, fallbacks, is_blamed
):
    monkeypatch.setattr(on_layout, "thp_fallbacks", iter([5, 5 + fallbacks]).__next__)
    program = python(UNTOUCHED_64M, "set_thp_disabled(1)", FILL, "set_thp_disabled(0)")
    assert ("fragmented" in run(program, huge="mmap:1G-2G").proof.miss) == is_blamed


def test_thp_has_no_1g_pages():
    assert "THP has no 1G" in error_of("run", "--backing", "thp", "--huge", "all:1G", "--", "true")


@pytest.mark.usefixtures("thp")
def test_thp_switched_off_for_the_process_is_named():
    arguments = ["run", "--backing", "thp", "--huge", "all", "--", "true"]
    assert "switched off for this process" in error_of(*arguments, preexec_fn=disable_thp)


def test_without_thp_auto_takes_hugetlb_or_names_both_remedies(c_program):
    with kernel_setting(THP_SETTING, "never"):
        with hugetlb_pages(2 * MIB, 0):
            message = error_of("run", "--huge", "all", "--", "true")
        with hugetlb_pages(2 * MIB, 10):
            expect_mosaic(c_program, 2 * MIB)
    assert re.search(f"switched off.*echo madvise.*{THP_SETTING}.*nr_hugepages", message)


@pytest.mark.parametrize("linking", ["-pie", "-no-pie", "-static", "-static-pie"])
@pytest.mark.parametrize("backing", ["thp", "hugetlb"])
@pytest.mark.usefixtures("thp")
def test_a_static_array_is_huge_just_in_its_windows(c_program, linking, backing):
    options = ["--huge=bss:4M-10M", "--huge=bss:20M-22M", "--backing", backing]
    with hugetlb_pages(2 * MIB, 4) if backing == "hugetlb" else contextlib.nullcontext():
        result, done = pagelab_json("run", *options, c_program("static_array", linking))
    assert done.stdout.split() == ["4", "6", "8", "20"]
    assert [window["touched_bytes"] for window in result["windows"]] == [6 * MIB, 2 * MIB]
    assert result["pool_share"] > 0.9
