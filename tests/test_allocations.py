"""The tracer's record of who allocated the memory that misses."""

import os
import re
from pathlib import Path

import pytest

from marked_lines import PROGRAMS, line_marked
from pagelab import Layout
from pagelab.run.launch import Unattended
from pagelab.sim.allocations import record_allocations
from pagelab.sim.tool import Untraceable
from support import MIB, output_of


def sites_of(command, folder, **options):
    streams = Unattended(Path(os.devnull), folder / "stdout", folder / "stderr", 100)
    return record_allocations(list(map(str, command)), Layout(), streams, **options).sites


def lines_of(site, source):
    return [frame.line for frame in site.stack if frame.file and Path(frame.file).name == source]


def share(site, sites):
    return sum(site.misses.values()) / sum(sum(each.misses.values()) for each in sites)


@pytest.mark.parametrize(
    ("way", "flags"),
    [
        ("mixed", ()),
        ("reused", ()),
        ("realloc", ("-O2",)),
        ("aligned", ("-no-pie",)),
        ("mmap", ()),
        ("thread", ()),
        ("fork", ()),
        ("small", ("-static",)),
    ],
)
def test_the_hottest_site_is_the_line_that_allocated_the_hot_memory(
    way, flags, c_program, tmp_path
):
    sites = sites_of([c_program("hot_region", "-g", *flags), way, 24, 16, 0.5], tmp_path)
    hottest = sites[0]
    assert line_marked("hot_region.c", way) in lines_of(hottest, "hot_region.c")[:2]
    assert hottest.kind == ("mapping" if way == "mmap" else "block")
    assert share(hottest, sites) > 0.9
    # The program itself says where that memory lay.
    first, last = (int(it, 16) for it in re.findall(r"0x\w+", (tmp_path / "stderr").read_text()))
    assert (min(hottest.misses), max(hottest.misses)) == tuple(
        address - address % (2 * MIB) for address in (first, last)
    )


def test_a_static_array_is_named_as_a_variable(c_program, tmp_path):
    hottest = sites_of([c_program("hot_region", "-g"), "static", 24, 16, 0.5], tmp_path)[0]
    assert (hottest.kind, hottest.variable) == ("static", "static_table")


def test_a_stripped_program_gets_addresses_that_its_unstripped_copy_resolves(c_program, tmp_path):
    program, stripped = c_program("hot_region", "-g"), tmp_path / "with space"
    output_of(["strip", "-o", stripped, program])
    caller = sites_of([stripped, "large", 24, 16, 0.5], tmp_path)[0].stack[1]
    assert str(caller) == f"with space+{caller.address:#x}"
    place = output_of(["addr2line", "-e", program, hex(caller.address)]).split()[0]
    assert place.endswith(f":{line_marked('hot_region.c', 'large')}")


def test_containers_lead_to_the_lines_that_use_them_also_after_an_exception(tmp_path):
    source, program = "hot_containers.cc", tmp_path / "containers"
    output_of(["c++", "-O1", "-g", "-o", program, PROGRAMS / source])
    sites = sites_of([program], tmp_path)
    assert {lines_of(site, source)[0] for site in sites[:2]} == {
        line_marked(source, word) for word in ("vector", "map")
    }


def test_a_program_that_fails_is_reported(tmp_path):
    with pytest.raises(Untraceable, match="exited with status 1"):
        sites_of(["false"], tmp_path)
